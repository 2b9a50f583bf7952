"""A count that a tool wrote for want of a real one is unknown."""

import peer_files as files
import pytest

ZERO_COUNTS = {
    "vllm summary": files.vllm_summary(total_input_tokens=0, total_output_tokens=0),
    "vllm detailed": files.vllm_detailed(input_lens=[0, 0, 0], output_lens=[0, 0, 0]),
    "sglang summary": files.sglang_summary(total_input_tokens=0, total_output_tokens=0),
    "sglang detailed": files.sglang_detailed(input_lens=[0, 0, 0], output_lens=[0, 0, 0]),
    "guidellm": files.guidellm_report(
        files.guidellm_benchmark([files.guidellm_request(tokens=0) | {"input_metrics": {"total_tokens": 0}}])
    ),
    "ray": [files.ray_responses()[0] | {"number_input_tokens": 0, "number_output_tokens": 0}],
    "inference-perf summary": files.inference_perf_summary(prompt_len={"mean": 0}, output_len={"mean": 0}),
    "inference-perf requests": [files.inference_perf_request({"input_tokens": 0, "output_tokens": 0})],
}


@pytest.mark.parametrize("form", ZERO_COUNTS)
def test_zero_is_unknown(opened, form):
    summary = opened(ZERO_COUNTS[form]).summary
    assert summary.succeeded
    assert summary.prompt_tokens.mean is summary.output_tokens.mean is None
    assert summary.prompt_tokens_per_second is summary.output_tokens_per_second is None


def test_aiperf_counts_stand_in_for_a_usage_of_zero(opened):
    line = files.aiperf_record()
    line["metrics"]["usage_completion_tokens"] = {"value": 0}
    [record] = opened(line).records
    assert (record.output_tokens, record.output_counted_by) == (3, "tokenizer")
    some_zeros = files.aiperf_summary() | {"usage_completion_tokens": files.stats(15, "tokens", min=0)}
    assert opened(some_zeros).summary.output_tokens.mean == 30


def test_vllm_without_usage_or_a_tokenizer_counts_one(opened):
    detailed = files.vllm_detailed(output_lens=[1, 0, 1], itls=[[], [], [0.1] * 6])
    assert [record.output_tokens for record in opened(detailed).records] == [1, None, None]
    summary = opened(files.vllm_summary(total_output_tokens=2, mean_itl_ms=20.0)).summary
    assert summary.output_tokens_per_second is None
