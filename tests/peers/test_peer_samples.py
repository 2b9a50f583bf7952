"""Files that the tools themselves wrote, judged by the tools' own summaries."""

import json

import pytest
from pytest import approx

import llmperf_sdk as lp

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STATISTICS = ("mean", "min", "max", "p50", "p90", "p95", "p99")
NVIDIA = {
    "ttft": "time_to_first_token",
    "latency": "request_latency",
    "tpot": "inter_token_latency",
    "prompt_tokens": "input_sequence_length",
    "output_tokens": "output_sequence_length",
}


def assert_matches(summary, theirs, metrics):
    for ours, name in metrics.items():
        scale = 1000 if theirs[name]["unit"] == "ms" else 1
        found = [getattr(getattr(summary, ours), statistic) * scale for statistic in STATISTICS]
        assert found == approx([theirs[name][key] for key in ("avg", *STATISTICS[1:])], rel=1e-6), ours


@pytest.mark.parametrize("streams", [1, 2])
def test_genai_perf_matches_its_summary_under_the_same_tokenizer(shared, from_hub, streams):
    folder = shared / f"data/genai-perf/concurrency{streams}"
    theirs = json.loads((folder / "profile_export_genai_perf.json").read_text())
    export = lp.load_result(folder / "profile_export.json")
    assert export.settings.tokenizer is None
    assert export.summary.tpot.mean is export.summary.output_tokens_per_second is None

    reported = lp.load_result(folder / "profile_export_genai_perf.json")
    assert reported.settings.tokenizer == {"name": SMOL}
    for result in export.recount(from_hub(SMOL)[0]), reported:
        summary = result.summary
        assert (summary.succeeded, summary.failed, result.settings.load) == (12, 0, {"concurrency": streams})
        assert_matches(summary, theirs, NVIDIA)
        assert summary.output_tokens_per_second == approx(theirs["output_token_throughput"]["avg"], rel=1e-5)
        assert summary.requests_per_second == approx(theirs["request_throughput"]["avg"], rel=1e-5)


@pytest.mark.parametrize("streams", [1, 2])
def test_genai_perf_changes_as_another_tokenizer_says(shared, from_hub, streams):
    path = shared / f"data/genai-perf/concurrency{streams}/profile_export.json"
    ours, judge = from_hub("google/flan-t5-small")
    result = lp.load_result(path).recount(ours)

    def count(text):
        return len(judge.encode(text, add_special_tokens=False))

    requests = sorted(
        json.loads(path.read_text())["experiments"][0]["requests"], key=lambda r: r["timestamp"]
    )
    for record, request in zip(result.records, requests, strict=True):
        chunks = [
            (stamp, text)
            for stamp, output in zip(request["response_timestamps"], request["response_outputs"], strict=True)
            for line in output["response"].splitlines()
            if line.startswith("data: {")
            and (text := json.loads(line[6:])["choices"][0]["delta"].get("content"))
        ]
        [message] = json.loads(request["request_inputs"]["payload"])["messages"]
        tokens = count("".join(text for _, text in chunks))
        assert (record.prompt_tokens, record.output_tokens) == (count(message["content"]), tokens)
        assert record.ttft == approx((chunks[0][0] - request["timestamp"]) / 1e9)
        later = tokens - count(chunks[0][1])
        assert record.tpot == approx((chunks[-1][0] - chunks[0][0]) / 1e9 / later, rel=1e-3)
    assert result.summary.prompt_tokens.mean != 96 and result.summary.output_tokens.mean != 32


@pytest.mark.parametrize("name", ["export.jsonl", "export_raw.jsonl", "export_aiperf.json"])
def test_aiperf_matches_its_summary(shared, name):
    theirs = json.loads((shared / "data/aiperf/profile_export_aiperf.json").read_text())
    summary = lp.load_result(shared / f"data/aiperf/profile_{name}").summary
    more = {"chunk_gap": "inter_chunk_latency", "time_to_answer": "time_to_first_output_token"}
    assert_matches(summary, theirs, NVIDIA | more)
    seconds = theirs["benchmark_duration"]["avg"]
    assert (summary.succeeded, summary.window) == (8, approx(seconds, rel=1e-5))
    assert summary.output_tokens_per_second == approx(theirs["total_osl"]["avg"] / seconds, rel=1e-5)


def test_guidellm_matches_its_summary(shared):
    path = shared / "data/guidellm/benchmarks.json"
    theirs = json.loads(path.read_text())["benchmarks"][0]["metrics"]
    result = lp.load_result(path)
    assert result.settings.load == {"concurrency": 4}
    assert result.settings.workload == {"prompt_tokens": 128, "output_tokens": 32}
    for ours, name, scale in [
        ("ttft", "time_to_first_token_ms", 1000),
        ("tpot", "inter_token_latency_ms", 1000),
        ("prompt_tokens", "prompt_token_count", 1),
        ("output_tokens", "output_token_count", 1),
    ]:
        for statistic in "mean", "min", "max":
            found = getattr(getattr(result.summary, ours), statistic) * scale
            assert found == approx(theirs[name]["successful"][statistic], rel=1e-6)
    for ours, name in [
        ("requests_per_second", "requests_per_second"),
        ("output_tokens_per_second", "output_tokens_per_second"),
        ("concurrency", "request_concurrency"),
    ]:
        assert getattr(result.summary, ours) == approx(theirs[name]["successful"]["mean"], rel=1e-5)
    to_the_end = sum(record.ended_at - record.sent_at for record in result.records) / 8
    assert result.summary.latency.mean < to_the_end == approx(theirs["request_latency"]["successful"]["mean"])


@pytest.mark.parametrize("provider", ["lepton", "together"])
@pytest.mark.parametrize("kind", ["individual", "summary"])
def test_ray_llmperf_matches_its_summary(shared, provider, kind):
    theirs = json.loads((shared / f"data/llmperf/{provider}_70b_summary.json").read_text())
    summary = lp.load_result(shared / f"data/llmperf/{provider}_70b_{kind}.json").summary
    assert summary.succeeded == theirs["results_num_completed_requests"]
    assert summary.failed == summary.rate_limited == theirs["results_number_errors"]
    assert summary.error_rate == approx(theirs["results_error_rate"])
    for ours, name in [
        ("ttft", "ttft_s"),
        ("latency", "end_to_end_latency_s"),
        ("prompt_tokens", "number_input_tokens"),
        ("output_tokens", "number_output_tokens"),
    ]:
        for statistic in STATISTICS:
            key = f"results_{name}_{'quantiles_' * statistic.startswith('p')}{statistic}"
            assert getattr(getattr(summary, ours), statistic) == approx(float(theirs[key]))
    if kind == "summary":
        assert summary.output_tokens_per_second == approx(
            theirs["results_mean_output_throughput_token_per_s"]
        )
    else:
        assert summary.tpot.mean < 0.85 * theirs["results_inter_token_latency_s_mean"]


def test_vllm_bench_matches_its_summary(shared):
    [path] = (shared / "data/vllm-bench").glob("*.json")
    theirs, result = json.loads(path.read_text()), lp.load_result(path)
    summary = result.summary
    assert result.settings.load == {"rate": 3.6}
    assert summary.output_tokens_per_second == approx(theirs["output_throughput"])
    assert summary.requests_per_second == approx(theirs["request_throughput"])
    found = summary.ttft.p50, summary.tpot.p95, summary.chunk_gap.p99
    assert found == approx([theirs[f"{key}_ms"] / 1000 for key in ("median_ttft", "p95_tpot", "p99_itl")])
    assert summary.latency.mean is summary.ttft.p90 is None


@pytest.mark.parametrize(
    "tool", ["genai-perf", "aiperf", "guidellm", "llmperf", "vllm-bench", "more-results"]
)
def test_samples_survive_saving(shared, tmp_path, tool):
    paths = list((shared / "data" / tool).rglob("*.json*"))
    assert paths
    for path in paths:
        result = lp.load_result(path)
        result.save(tmp_path / "ours.jsonl", overwrite=True)
        again = lp.load_result(tmp_path / "ours.jsonl")
        assert again == result
        assert (again.summary, again.findings) == (result.summary, result.findings)


def test_early_aiperf_matches_its_summary(shared):
    path = shared / "data/more-results/aiperf-0.3-summary.json"
    result, theirs = lp.load_result(path), json.loads(path.read_text())
    assert_matches(result.summary, theirs, NVIDIA | {"chunk_gap": "inter_chunk_latency"})
    assert result.summary.output_tokens_per_second == approx(theirs["output_token_throughput"]["avg"])
    assert (result.settings.load, result.settings.backend["model"]) == (
        {"concurrency": 24},
        "Qwen/Qwen3-0.6B",
    )
    assert result.settings.workload == {"prompt_tokens": 900, "output_tokens": 160}


def test_inferencex_matches_its_summary(shared):
    path = shared / "data/more-results/inferencex-variant.json"
    summary, theirs = lp.load_result(path).summary, json.loads(path.read_text())
    found = summary.ttft.p50, summary.tpot.p99, summary.latency.p50, summary.output_tokens_per_second
    assert found == approx(
        [theirs[k] for k in ("median_ttft", "p99_tpot", "median_e2el", "output_throughput")]
    )


def test_inference_perf_matches_its_summary_but_for_its_time_per_line(shared):
    path = shared / "data/more-results/inference-perf-stage.json"
    summary, theirs = lp.load_result(path).summary, json.loads(path.read_text())["successes"]
    assert summary.ttft.p50 == theirs["latency"]["time_to_first_token"]["median"]
    assert summary.latency.p99 == theirs["latency"]["request_latency"]["p99"]
    assert summary.output_tokens_per_second == approx(theirs["throughput"]["output_tokens_per_sec"])
    assert summary.prompt_tokens_per_second == approx(theirs["throughput"]["input_tokens_per_sec"])
    # It says 3.5 ms a token, where 63 tokens took 449 ms.
    assert summary.tpot.mean is summary.chunk_gap.mean is None
