"""inference-perf's reports, on small files."""

import json

import peer_files as files
import pytest
from peer_files import inference_perf_request as request
from pytest import approx

TIMES = [500.1, 500.12, 500.16]


def stream(*deltas, ended=True):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    if ended:
        events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def test_early_summary_has_no_time_per_token(opened):
    result = opened(files.inference_perf_summary())
    summary = result.summary
    assert (summary.succeeded, summary.failed, summary.output_tokens_per_second) == (8, 2, 40)
    assert (summary.ttft.p50, summary.latency.max) == (0.1, 1.0)
    assert summary.tpot.mean is summary.chunk_gap.mean is None
    assert result.settings.load == {"rate": 2.5}
    assert any("every line" in finding.message for finding in result.findings)


def test_summary(opened):
    report = files.inference_perf_summary(token_count_mismatches=0, output_tokens={"total": 168, "mean": 21})
    report["load_summary"]["concurrency"] = 4
    report["failures"]["by_label"] = {"429 - Rate Limit": {"count": 1}, "timeouterror": {"count": 1}}
    result = opened(report)
    summary = result.summary
    assert (summary.tpot.p50, summary.chunk_gap.p50, summary.output_tokens_per_second) == (0.02, 0.021, 42)
    assert (summary.errors, summary.rate_limited) == ({"http": 1, "timeout": 1}, 1)
    assert result.settings.load == {"concurrency": 4}

    report["successes"]["latency"]["inter_token_latency"]["min"] = 0.0
    assert opened(report).summary.chunk_gap.p50 is None


@pytest.mark.parametrize(
    "info",
    [
        None,
        {"input_tokens": 11, "response_info": {"output_tokens": 3, "chunk_times": TIMES}},
        {"input_tokens": 11, "output_tokens": 3, "output_token_times": TIMES},
    ],
    ids=["0.7", "0.5", "0.4"],
)
def test_requests(opened, info):
    refused = request(error={"error_type": "HTTP Error 429", "error_msg": "slow down"}, end_time=501.0)
    result = opened([request(info), refused])
    good, failed = result.records
    assert (good.ttft, good.latency, good.tpot) == approx((0.1, 0.16, 0.03))
    assert (good.prompt_tokens, good.output_tokens, failed.http_status) == (11, 3, 429)
    assert result.summary.output_tokens_per_second == approx(3)


def test_the_servers_count_comes_first(opened):
    reply = {"output_tokens": 3, "chunk_times": TIMES, "server_usage": {"completion_tokens": 4}}
    [record] = opened([request({"response_metrics": reply})]).records
    assert (record.output_tokens, record.output_counted_by) == (4, "server")


def test_without_streaming(opened):
    [record] = opened([request({"response_metrics": {"output_tokens": 3}})]).records
    assert (record.ttft, record.tpot, record.latency) == (None, None, approx(0.2))


def test_the_kept_reply_shows_reasoning_and_broken_streams(opened):
    text, thought = {"content": "a b c"}, {"reasoning_content": "hm"}
    replies = stream(text), stream(thought, text), stream(text, ended=False)
    plain, reasoned, cut = opened([request(response=reply) for reply in replies]).records
    assert (plain.text, plain.ttft) == ("a b c", approx(0.1))
    assert (reasoned.ttft, reasoned.tpot, reasoned.output_tokens) == (None, None, None)
    assert (reasoned.time_to_answer, cut.error_kind) == (approx(0.1), "truncated")


def test_a_stream_without_text_has_no_times_and_no_count(opened):
    [record] = opened([request({"response_metrics": {"output_tokens": 0, "chunk_times": []}})]).records
    assert (record.status, record.ttft, record.latency, record.output_tokens) == ("ok", None, None, None)
