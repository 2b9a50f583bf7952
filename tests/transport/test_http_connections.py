"""What servers, gateways and networks do to a connection."""

import socket
import threading
import zlib

import pytest
from scripted import (
    CLOSE,
    DONE,
    HALF_CLOSE_THEN_CLOSE,
    HOLD,
    RESET,
    Listed,
    chat,
    delta,
    head,
    sse,
    stream,
    whole,
)

import llmperf_sdk as lp
from llmperf_sdk.http import HTTPBackend

EVENTS = b"".join(chat("a", "b"))
GOOD = stream(*chat("a", "b"))


def test_requests_share_a_connection(link, transport):
    result = link.run(GOOD, count=3)
    assert [(r.status, r.text, r.output_tokens) for r in result.records] == [("ok", "ab", 2)] * 3
    assert [r.connect_time is None for r in result.records] == [False, True, True]
    assert (link.server.connections, result.settings.backend["transport"]) == (1, transport)


def test_the_server_sees_the_whole_concurrency(plain):
    everyone = threading.Barrier(128, timeout=25)
    assert plain.run([everyone.wait, *GOOD], count=128, concurrency=128).summary.succeeded == 128


@pytest.mark.parametrize(
    "script",
    [
        pytest.param([head(), EVENTS.removesuffix(DONE), CLOSE], id="ends at close"),
        pytest.param([head(100), head(103, link="x"), 0.01, *GOOD], id="1xx"),
        pytest.param(stream(*chat("a", "b")[:3], CLOSE), id="finish reason alone"),
        pytest.param(stream(EVENTS, HOLD), id="stays open"),
        pytest.param([bytes([byte]) for byte in b"".join(GOOD)], id="a byte at a time"),
        pytest.param(stream(b":" + b"x" * 300_000 + b"\n", EVENTS), id="long line"),
    ],
)
def test_proper_replies(link, script):
    records = link.run(script, count=2, concurrency=2).records
    assert [(r.status, r.text, r.http_status) for r in records] == [("ok", "ab", 200)] * 2
    assert all(r.ended_at - r.sent_at < 20 for r in records)


def test_gzip(plain):
    packer = zlib.compressobj(wbits=31)
    pieces = [packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) for event in chat("a", "b")]
    record = plain.record(stream(*pieces, packer.flush(), content_encoding="gzip"))
    assert (record.status, record.text) == ("ok", "ab")


FAILURES = {
    "closed": (stream(delta("a"), CLOSE), "truncated", ""),
    "reset": (stream(delta("a"), 0.02, RESET), "truncated", ""),
    "no end marker": (stream(delta("a")), "truncated", ""),
    "short body": ([head(content_length=999), delta("a"), CLOSE], "truncated", ""),
    "bad chunk": ([*stream(delta("a"))[:-1], b"zz\r\n", HOLD], "truncated", ""),
    "no reply": ([CLOSE], "connection", "before any reply"),
    "not http": ([b"SSH-2.0\r\n\r\n", HOLD], "protocol", "not valid HTTP"),
    "error, stays open": (stream(sse({"error": "no memory"}), HOLD), "server", "no memory"),
    "refused": (whole({"error": {"message": "slow down"}}, 429), "http", "HTTP 429: slow down"),
    "gateway": (whole(b"<html>\nBad Gateway</html>", 502), "http", "Bad Gateway"),
    "login page": (whole(b"<html>Sign in</html>"), "protocol", "Sign in"),
    "redirect": (whole(b"", 307, location="/v2?key=1"), "http", "URL: /v2"),
    "empty": ([head(204)], "protocol", "empty body"),
    "bad gzip": (whole(EVENTS, content_encoding="gzip"), "protocol", "cannot be read"),
    "brotli": (stream(b"x", HOLD, content_encoding="br"), "protocol", "compressed with br"),
    "brotli, no body": (stream(HOLD, content_encoding="br"), "protocol", "compressed with br"),
}


@pytest.mark.parametrize(("script", "kind", "words"), FAILURES.values(), ids=FAILURES)
def test_a_failure_is_told_promptly_and_spoils_no_other_request(link, script, kind, words):
    failed, after = link.run(script, GOOD, count=2, timeout=10).records
    assert (failed.status, failed.error_kind, failed.latency) == ("failed", kind, None)
    assert words in failed.error
    assert after.sent_at < 9
    assert (after.status, after.text, len(link.server.requests)) == ("ok", "ab", 2)


def test_one_malformed_event_costs_one_request(plain):
    summary = plain.run(GOOD, stream(delta("a"), b"data: {oops\n\n", DONE), GOOD, count=10).summary
    assert (summary.succeeded, summary.errors) == (9, {"protocol": 1})


@pytest.mark.parametrize("ending", [CLOSE, HALF_CLOSE_THEN_CLOSE])
def test_a_request_that_the_server_never_read_is_sent_again(link, ending):
    """The server closes after its reply, when the next request has already arrived. llama.cpp does."""
    first, second = link.run([*GOOD, 0.05, ending], GOOD, count=2).records
    assert (first.reconnected, second.reconnected, second.status) == (False, True, "ok")
    assert second.sent_at - first.ended_at >= 0.04
    assert (link.server.connections, len(link.server.requests)) == (2, 2)


@pytest.mark.parametrize("ending", [[CLOSE], [0.3, CLOSE], [0.3, RESET]])
def test_a_request_that_the_server_took_and_dropped_fails(link, ending):
    second = link.run(GOOD, ending, GOOD, count=2).records[1]
    assert (second.error_kind, second.reconnected, len(link.server.requests)) == ("connection", False, 2)


def test_a_server_that_closes_after_each_reply(link):
    assert link.run([*GOOD, CLOSE], count=8).summary.succeeded == 8


def test_a_server_that_hangs_up_on_accepting(transport):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        thread = threading.Thread(target=lambda: [listener.accept()[0].close() for _ in range(64)])
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        backend = lp.get_backend("openai", url=url, model="m", server=None, transport=transport)
        result = lp.run(backend, Listed(count=64), lp.Concurrency(64), timeout=10)
        thread.join()
    assert result.summary.errors == {"connection": 64}


def test_nothing_listening(transport):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://localhost:{unused.getsockname()[1]}"
        backend = lp.get_backend("openai", url=url, model="m", transport=transport)
        record = lp.run(backend, Listed(), lp.Concurrency(1)).records[0]
    assert (record.error_kind, record.sent_at) == ("connection", None)
    assert "refused" in record.error


@pytest.mark.parametrize("script", [[HOLD], stream(delta("a"), HOLD)], ids=["silent", "stalled"])
def test_a_stall_times_out(link, script):
    record = link.record(script, timeout=0.2)
    assert (record.status, record.error_kind, record.latency) == ("failed", "timeout", None)


def test_a_large_request_arrives_whole(link):
    server, prompt = link.serve(GOOD), "word " * 1_500_000
    result = lp.run(link.backend(), Listed(lp.Request(prompt), lp.Request("small")), lp.Concurrency(1))
    assert result.summary.succeeded == 2
    assert [len(seen.json["messages"][0]["content"]) for seen in server.requests] == [len(prompt), 5]


def test_a_dialect_reads_the_same_headers_from_both_transports(serve, transport):
    class Tagged(HTTPBackend):
        name = "tagged"

        def path(self):
            return ""

        def body(self, request):
            return {}

        def read_headers(self, headers, reply):
            reply.response_id = headers["x-tag"]

        def read_event(self, data, reply):
            reply.finish("stop")

    server = serve(whole({}, X_Tag="a", x_tag="b"))
    result = lp.run(Tagged(url=server.url, transport=transport), Listed(), lp.Concurrency(1))
    assert result.records[0].response_id == "a, b"


@pytest.mark.parametrize("refuses", [False, True])
def test_kernel_timestamps_are_claimed_only_where_they_come(serve, monkeypatch, refuses):
    def without_stamps(sock, level, option, value, real=socket.socket.setsockopt):
        if (level, option) != (socket.SOL_SOCKET, 35):
            real(sock, level, option, value)
        elif refuses:
            raise OSError("Protocol not available")

    monkeypatch.setattr(socket.socket, "setsockopt", without_stamps)
    result = lp.run(lp.get_backend("openai", url=serve(GOOD).url, model="m"), Listed(), lp.Concurrency(1))
    assert (result.summary.succeeded, result.settings.backend["timestamps"]) == (1, "process")
