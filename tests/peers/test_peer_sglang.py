"""SGLang's bench_serving, on small files."""

import peer_files as files
import pytest
from pytest import approx


def test_summary(opened):
    result = opened(files.sglang_summary())
    summary = result.summary
    assert (summary.ttft.p50, summary.tpot.p50, summary.latency.p50) == approx((0.15, 0.065, 0.48))
    assert (summary.succeeded, summary.output_tokens_per_second, summary.error_rate) == (2, 5, None)
    assert result.settings.backend == {"name": "sglang", "model": "m"}


@pytest.mark.parametrize(
    ("rate", "limit", "load"),
    [
        (float("inf"), 2, {"concurrency": 2}),
        (1.7976931348623157e308, 2, {"concurrency": 2}),
        (None, None, {"strategy": "all at once"}),
        (4.0, 2, {"rate": 4, "max_concurrency": 2}),
        ("4", None, {"rate": 4}),
        ("trace", None, {"strategy": "trace"}),
    ],
)
def test_load(opened, rate, limit, load):
    assert opened(files.sglang_summary(request_rate=rate, max_concurrency=limit)).settings.load == load


def test_found_behind_long_server_settings(opened):
    assert opened(files.sglang_summary(server_info={"graphs": [1] * 40_000})).summary.succeeded == 2


def test_gaps_divided_among_speculated_tokens_are_no_chunk_gaps(opened):
    assert opened(files.sglang_summary()).summary.chunk_gap.p50 == 0.04
    assert opened(files.sglang_summary(accept_length=2.5)).summary.chunk_gap.p50 is None


def test_details(opened):
    result = opened(files.sglang_detailed())
    first, failed, last = result.records
    assert (first.ttft, first.latency, first.tpot) == approx((0.1, 0.16, 0.03))
    assert (failed.http_status, failed.rate_limited) == (429, True)
    assert (last.chunk_times, last.chunk_tokens) == (approx((0.2, 0.5, 0.8)), (2, 3, 2))
    assert last.tpot == approx(0.6 / 5)
    [finding] = [finding for finding in result.findings if finding.code == "no_start_times"]
    assert "1 requests and 5 output tokens a second" in finding.remedy


def test_the_backends_name_in_capitals(opened):
    assert opened(files.sglang_detailed(backend="SGLang ")) == opened(files.sglang_detailed())


def test_details_of_an_openai_backend_have_a_gap_for_each_chunk(opened):
    last = opened(files.sglang_detailed(backend="vllm")).records[2]
    assert (len(last.chunk_times), last.tpot) == (6, approx(0.6 / 6))


@pytest.mark.parametrize("form", [files.sglang_summary, files.sglang_detailed])
def test_lengths_that_were_only_asked_for_are_unknown(opened, form):
    summary = opened(form(backend="vllm-chat", total_output_tokens_retokenized=4)).summary
    assert summary.output_tokens.mean is summary.tpot.p50 is summary.output_tokens_per_second is None
    assert summary.ttft.p50 == approx(0.15)


def test_without_streaming_there_is_no_first_token(opened):
    summary = opened(files.sglang_summary(median_ttft_ms=479.9, median_itl_ms=0.0)).summary
    assert (summary.ttft.p50, summary.tpot.p50, summary.latency.p50) == (None, None, 0.48)
    record = opened(files.sglang_detailed(itls=[[], [], []])).records[0]
    assert (record.ttft, record.tpot, record.latency) == (None, None, 0.1)
