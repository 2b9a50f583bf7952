from itertools import count

import pytest
from fakes import codes
from scripted import Server, whole

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer


def page(text_at):
    reads = count()
    return Server(lambda request: whole(text_at(next(reads)).encode()))


def engine(read):
    return (
        f'vllm:num_preemptions_total{{engine="0"}} {100 + 2 * read}\n'
        f'vllm:num_preemptions_total{{engine="1"}} {read}\n'
        f"vllm:spec_decode_num_draft_tokens_total {5000 + 100 * read}\n"
        f"vllm:spec_decode_num_accepted_tokens_total {70 * read}\n"
        'my_offset{side="a"} -1.5\nmy_offset{side="b"} 4\nmy_offset_total 9\n'
    )


def exporter(read):
    return "".join(
        f'DCGM_FI_DEV_POWER_USAGE{{gpu="{gpu}",UUID="GPU-{gpu}",pod="{pod}"}} {watts + read / 1000}\n'
        for gpu, pod, watts in [(0, "a", 300), (0, "b", 300), (1, "a", 100)]
    )


def measure(simulated, *pages, duration=0.7, **options):
    backend = lp.get_backend("openai", url=simulated.url, metrics=[each.url for each in pages], **options)
    workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=16, output_tokens=8)
    return lp.run(backend, workload, lp.Concurrency(1), duration=duration)


def test_several_pages_give_series_preemptions_acceptance_and_energy(simulated, tmp_path):
    with page(engine) as own, page(exporter) as gpus:
        measure(simulated, own, gpus, metric_series=["my_offset", "absent"]).save(tmp_path / "a.jsonl")
    result = lp.load_result(tmp_path / "a.jsonl")
    summary = result.summary
    assert result.server_metrics[-1].series == {'my_offset{side="a"}': -1.5, 'my_offset{side="b"}': 4}
    assert (summary.preemptions, summary.speculative_acceptance) == (3 * (len(own.requests) - 1), 0.7)
    assert result.value("joules_per_token") == pytest.approx(400 / summary.output_tokens_per_second, rel=1e-4)
    assert "400.0 W on 2 GPUs" in str(result)
    assert "No page of metrics had absent." in str(result)
    assert result.filter(lambda record: record.index % 2).summary.joules_per_token is None


def test_power_can_be_limited_to_some_gpus_and_a_stale_reading_is_no_figure(simulated):
    with page(lambda read: exporter(0)) as gpus:
        result = measure(simulated, gpus, power_series='DCGM_FI_DEV_POWER_USAGE{gpu="1"}')
    assert (result.server_metrics[0].power, "power_stale" in codes(result)) == (100, True)
    with pytest.raises(lp.LLMPerfError, match="never changed"):
        result.value("joules_per_token")


def test_a_server_that_restarted_has_no_count(simulated):
    with page(lambda read: engine(0 if read else 50)) as own:
        assert measure(simulated, own, duration=0.1).summary.preemptions is None


def test_a_bad_name_is_refused():
    with pytest.raises(lp.ConfigError, match="metric_series takes names"):
        lp.get_backend("openai", url="http://127.0.0.1:9/v1", metric_series="rate(a[5m])")
