"""aiperf, guidellm, vLLM's bench and Ray's llmperf, on small files."""

import peer_files as files
import pytest
from peer_files import STREAM, Words, codes, guidellm_benchmark, guidellm_report, guidellm_request
from pytest import approx

import llmperf_sdk as lp


def test_aiperf_records(opened):
    warmup = files.aiperf_record(-900, benchmark_phase="warmup")
    result = opened(warmup, files.aiperf_record(800), files.aiperf_record())
    record = result.records[0]
    assert (record.ttft, record.latency, record.tpot) == approx((0.1, 0.16, 0.03))
    assert list(record.chunk_times) == approx([0.1, 0.12, 0.16])
    assert (record.prompt_tokens, record.prompt_counted_by, record.output_counted_by) == (
        11,
        "server",
        "tokenizer",
    )
    assert (result.summary.succeeded, result.summary.output_tokens_per_second) == (2, approx(6))
    assert result.settings.tokenizer is None
    assert result.recount(Words()).summary.output_tokens.mean is None


def test_aiperf_without_streaming(opened):
    streamed = ("time_to_first_token", "inter_chunk_latency", "inter_token_latency")
    result = opened(files.aiperf_record(without=streamed))
    assert (result.records[0].ttft, result.records[0].tpot, result.records[0].latency) == (None, None, 0.16)
    assert "not_streamed" not in codes(result)


def test_aiperf_failures(opened):
    errors = [{"code": 429, "message": "slow down"}, {"type": "TimeoutError", "message": ""}]
    failed = [{"metadata": files.aiperf_metadata(), "metrics": {}, "error": error} for error in errors]
    summary = opened(files.aiperf_record(), files.aiperf_record(was_cancelled=True), *failed).summary
    assert (summary.succeeded, summary.cancelled, summary.rate_limited) == (1, 1, 1)
    assert summary.errors == {"http": 1, "timeout": 1}


def test_aiperf_says_when_its_times_include_connecting(opened):
    line = files.aiperf_record()
    assert "other_definition" not in codes(opened(line))
    line["metrics"]["http_req_connection_overhead"] = {"value": 7, "unit": "ms"}
    assert "7.0 ms" in opened(line).findings[0].message


def test_aiperf_phases_are_runs(opened):
    lines = [files.aiperf_record(phase_name=name) for name in ("low", "high", "high")]
    result = opened(*lines, run=2)
    assert (result.summary.succeeded, result.settings.load) == (2, {"phase": "high"})


def test_aiperf_raw(opened):
    cut, refused = files.aiperf_raw({100: files.delta("a")}), files.aiperf_raw({}, status=503)
    whole = files.aiperf_raw(STREAM)
    whole["responses"][0]["packets"].insert(0, {"name": "comment", "value": "ping"})
    good, *bad = opened(whole, cut, refused).recount(Words()).records
    assert (good.ttft, good.latency, good.tpot, good.prompt_tokens) == approx((0.1, 0.16, 0.03, 3))
    assert [(record.error_kind, record.http_status) for record in bad] == [("truncated", None), ("http", 503)]


def test_aiperf_summary(opened):
    result = opened(files.aiperf_summary())
    summary = result.summary
    assert (summary.succeeded, summary.failed, summary.rate_limited, summary.errors) == (8, 2, 2, {"http": 2})
    assert (summary.requests_per_second, summary.output_tokens_per_second) == (2, 60)
    assert (summary.latency.p99, summary.ttft.mean) == (approx(0.45), None)
    assert (result.settings.load, result.settings.tokenizer) == ({"rate": 2}, {"name": "t"})

    by_server = opened(files.aiperf_summary() | {"usage_completion_tokens": files.stats(31, "tokens")})
    assert (by_server.summary.output_tokens.mean, by_server.settings.tokenizer) == (31, None)
    assert "interrupted" in codes(opened(files.aiperf_summary() | {"was_cancelled": True}))


def test_guidellm_benchmarks_are_runs(opened):
    timed = guidellm_benchmark(
        [guidellm_request()], [guidellm_request(1, "ReadTimeout('')")], [guidellm_request(2)], rate=2.0
    )
    report = guidellm_report(guidellm_benchmark([guidellm_request()]), timed)
    first, second = opened(report, run=1), opened(report, run=2)
    assert (first.settings.load, second.settings.load) == ({"concurrency": 1}, {"rate": 2})
    [record] = first.records
    assert (record.ttft, record.latency, record.tpot, record.ended_at) == approx(
        (0.1, 0.16, 0.03, 0.2), abs=1e-6
    )
    assert (record.send_lag, second.records[0].send_lag) == (None, approx(0.005, abs=1e-6))
    assert (second.summary.succeeded, second.summary.errors, second.summary.cancelled) == (
        1,
        {"timeout": 1},
        1,
    )
    assert (record.prompt_tokens, first.recount(Words()).records[0].prompt_tokens) == (11, 3)


def test_guidellm_warmup_is_left_out(opened):
    benchmark = guidellm_benchmark([guidellm_request(tokens=9), guidellm_request(2)], start=1)
    benchmark["metrics"]["request_totals"]["successful"] = 1
    assert opened(guidellm_report(benchmark)).summary.output_tokens.max == 3


def test_guidellm_counts_that_were_only_asked_for_are_unknown(opened):
    benchmark = guidellm_benchmark([guidellm_request()])
    benchmark["config"]["prefer_response_metrics"] = False
    assert opened(guidellm_report(benchmark)).records[0].output_tokens is None


def test_guidellm_sample_does_not_pass_for_the_run(opened):
    benchmark = guidellm_benchmark([guidellm_request()])
    benchmark["metrics"]["request_totals"]["successful"] = 50
    for name in "time_to_first_token_ms", "inter_token_latency_ms", "output_token_count":
        benchmark["metrics"][name] = {"successful": {"mean": 20, "min": 10, "max": 30, "median": 21}}
    result = opened(guidellm_report(benchmark))
    summary = result.summary
    assert (summary.succeeded, summary.ttft.mean, summary.output_tokens_per_second) == (50, 0.02, 100)
    assert summary.ttft.p50 is summary.tpot.mean is None
    assert not result.records and codes(result)[:2] == ["summary_only", "other_definition"]


def test_guidellm_early_reports_are_named(opened):
    with pytest.raises(lp.LLMPerfError, match=r"version 0\.3 or earlier"):
        opened({"benchmarks": [{"args": {"strategy_index": 0}, "run_stats": {}}]})


def test_vllm_summary(opened):
    result = opened(files.vllm_summary(mean_tpot_ms=0.0))
    summary = result.summary
    assert (summary.succeeded, summary.failed, summary.output_tokens_per_second) == (2, 1, 5)
    assert (summary.ttft.p50, summary.ttft.p99) == approx((0.15, 0.199))
    assert summary.ttft.p90 is summary.tpot.mean is summary.latency.mean is None
    assert result.settings.load == {"concurrency": 2}
    assert "other_definition" in codes(opened(files.vllm_summary(backend="openai-chat")))


def test_vllm_detailed(opened):
    result = opened(files.vllm_detailed())
    first, failed, last = result.records
    assert (first.ttft, first.latency, first.tpot, first.ended_at) == approx((0.1, 0.16, 0.03, 0.17))
    assert (last.latency, last.tpot) == approx((0.8, 0.1))
    assert (failed.http_status, failed.rate_limited, failed.ttft, failed.output_tokens) == (
        429,
        True,
        None,
        None,
    )
    assert result.summary.output_tokens_per_second == approx(5)
    counted = result.recount(Words()).records[2]
    assert (counted.prompt_tokens, counted.output_tokens, counted.tpot) == (None, 7, approx(0.1))


def test_vllm_without_start_times_has_no_rates(opened):
    result = opened(files.vllm_detailed(start_times=None, latencies=None))
    assert (result.summary.latency.max, result.summary.requests_per_second) == (approx(0.8), None)
    assert "no_start_times" in codes(result)


def test_vllm_appended_runs(opened):
    runs = files.vllm_summary(max_concurrency=None), files.vllm_detailed(request_rate=4.0)
    assert opened(*runs, run=1).settings.load == {"concurrency": 3}
    assert opened(*runs, run=2).settings.load == {"rate": 4, "max_concurrency": 2}


def test_errors_lose_the_secrets_in_their_urls(opened):
    trace = "Traceback:\n  File x\nClientConnectorError: https://user:hunter2@host/v1?key=hunter2 refused\n"
    failed = opened(files.vllm_detailed(errors=["", trace, ""])).records[1]
    assert (failed.error, failed.error_kind) == (
        "ClientConnectorError: https://host/v1 refused",
        "connection",
    )


def test_ray_responses(opened):
    result = opened(files.ray_responses())
    good, failed = result.records
    assert (good.ttft, good.latency, good.tpot) == approx((0.6, 1.1, 0.05))
    assert (failed.http_status, failed.ttft, failed.latency, failed.output_tokens) == (429, None, None, None)
    assert result.summary.output_tokens_per_second is result.settings.tokenizer is None


def test_ray_summary(opened):
    result = opened(files.ray_summary())
    summary = result.summary
    assert (summary.errors, summary.rate_limited, summary.error_rate) == ({"http": 2, "unknown": 1}, 2, 0.75)
    assert (summary.ttft.p50, summary.output_tokens.min, summary.output_tokens_per_second) == (0.6, 11, 5.5)
    assert summary.tpot.mean is None
    assert any("includes the time to the first token" in finding.message for finding in result.findings)


def test_early_aiperf_summaries(opened):
    metrics = {
        "request_count": files.stats(8, "requests"),
        "benchmark_duration": files.stats(4, "sec"),
        "request_latency": files.stats(400.0),
    }
    config = {"input_config": {"endpoint": {"model_names": ["m"]}, "loadgen": {"request_rate": 2.0}}}
    flat = opened(metrics | {"time_to_first_token": files.stats(50.0)} | config)
    assert (flat.summary.ttft.mean, flat.summary.requests_per_second) == (0.05, 2)
    assert (flat.settings.load, flat.settings.backend) == ({"rate": 2}, {"model": "m"})
    assert opened({"records": metrics | {"ttft": files.stats(50.0)}} | config) == flat


def test_guidellm_rates_leave_out_requests_that_end_after_the_window(opened):
    benchmark = guidellm_benchmark([])
    benchmark["metrics"]["request_totals"]["successful"] = 4
    for name, value in ("requests_per_second", 0.3), ("output_token_count", 100):
        benchmark["metrics"][name] = {"successful": {"mean": value, "min": value, "max": value}}
    summary = opened(guidellm_report(benchmark)).summary
    assert (summary.requests_per_second, summary.output_tokens_per_second) == approx((0.3, 30))


def test_vllm_keys_without_a_unit_are_seconds(opened):
    run = {key: value for key, value in files.vllm_summary().items() if not key.endswith("_ms")}
    summary = opened(run | {"median_ttft": 0.15, "p99_e2el": 0.9, "p50_tpot_s": 0.05}).summary
    assert (summary.ttft.p50, summary.latency.p99, summary.tpot.p50) == (0.15, 0.9, 0.05)


def test_vllm_sweep(opened):
    runs = [files.vllm_summary(run_number=n, duration=seconds) for n, seconds in enumerate([2.0, 4.0])]
    assert [opened(runs, run=n).summary.output_tokens_per_second for n in (1, 2)] == [5, 2.5]


def test_vllm_ramp_is_no_fixed_load(opened):
    ramp = files.vllm_summary(ramp_up_strategy="linear", ramp_up_start_rps=1, ramp_up_end_rps=9)
    expected = {"strategy": "linear ramp", "first_rate": 1, "last_rate": 9, "max_concurrency": 2}
    assert opened(ramp).settings.load == expected


@pytest.mark.parametrize(("completed", "status"), [(3, "ok"), (2, "failed")])
def test_vllm_reply_without_output_or_error(opened, completed, status):
    result = opened(files.vllm_detailed(errors=["", "", ""], completed=completed))
    assert (result.records[1].status, result.records[1].ttft) == (status, None)
    assert (result.summary.ttft.mean, result.summary.output_tokens_per_second) == approx((0.15, 5))


@pytest.mark.parametrize(("tokens", "is_doubted"), [(3, False), (2, True), (7, True)])
def test_vllm_chat_is_trusted_with_one_event_for_each_token(opened, tokens, is_doubted):
    result = opened(files.vllm_detailed(backend="openai-chat", output_lens=[tokens, 0, tokens]))
    assert ("other_definition" in codes(result)) == is_doubted
