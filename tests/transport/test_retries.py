import pytest
from fakes import codes
from scripted import CLOSE, Listed, chat, delta, stream, whole

import llmperf_sdk as lp

GOOD = stream(*chat("a", "b"))
BUSY = whole({"error": "busy"}, 503, retry_after=0)


def run(plain, *scripts, load=None, **options):
    plain.serve(*scripts)
    return lp.run(plain.backend(), Listed(), load or lp.Concurrency(1), **options)


def test_nothing_is_retried_unless_asked(plain):
    record = run(plain, BUSY, GOOD).records[0]
    assert (record.status, record.attempts, len(plain.server.requests)) == ("failed", 1, 1)


def test_attempts_show_and_only_the_last_is_timed(plain, tmp_path):
    result = run(plain, BUSY, stream(delta("lost"), CLOSE), GOOD, retries=5, out=tmp_path / "out")
    (record,) = result.records
    assert (record.status, record.text, record.attempts, result.summary.retries) == ("ok", "ab", 3, 2)
    assert record.earlier_errors[0] == "HTTP 503: busy"
    assert 0.5 <= record.retry_time <= record.sent_at  # the second backoff is half a second or more
    assert "retried" in codes(result)
    assert lp.load_result(tmp_path / "out") == result


@pytest.mark.parametrize(
    ("status", "header"), [(429, {"retry_after": 0.6}), (503, {"retry_after_ms": 600})], ids=["429", "503"]
)
def test_retry_after_is_honoured_and_counts_from_due(plain, status, header):
    (record,) = run(plain, whole(b"", status, **header), GOOD, load=lp.Rate(100), retries=1).records
    refusal, reply = (seen.writes[0] for seen in plain.server.requests)
    assert reply[0] - refusal[0] >= 0.6
    assert record.ttft_from_due >= 0.6 + record.ttft
    assert record.send_lag <= record.ttft_from_due - 0.6


def test_a_wait_past_the_timeout_is_not_begun(plain):
    (record,) = run(plain, whole(b"", 429, retry_after=3600), GOOD, retries=3, timeout=1800).records
    assert (record.error_kind, record.attempts, record.retry_after) == ("http", 1, 3600)


def test_retries_run_out(plain):
    (record,) = run(plain, BUSY, retries=2).records
    assert (record.status, record.attempts, len(plain.server.requests)) == ("failed", 3, 3)


@pytest.mark.parametrize("status", [400, 401, 404])
def test_what_cannot_pass_is_not_retried(plain, status):
    assert run(plain, whole(b"", status), GOOD, retries=2).records[0].attempts == 1
