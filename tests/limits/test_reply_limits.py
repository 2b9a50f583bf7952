"""A server that never stops fails its request, and does not fill the client's memory."""

import gzip
from contextlib import ExitStack
from itertools import chain, repeat

import pytest
from capped import needs_caps, outcomes
from scripted import Server, delta, head, stream, whole

pytestmark = needs_caps

SETUP = """
class One:
    def requests(self, context): return [lp.Request("a")]
def fate(url, transport):
    backend = lp.get_backend("openai", url=url, model="m", transport=transport)
    (record,) = lp.run(backend, One(), lp.Concurrency(1), requests=1, timeout=60).records
    return record.status, record.error_kind, record.error
"""
BLOCK = b"a" * 2**20


def endless(start, piece):
    return lambda request: chain([start], repeat(piece))


CASES = {
    "a line": (endless(head() + b"data: ", BLOCK), "limit of 32 MiB"),
    "an event of many lines": (endless(head(), b"data: %b\n" % BLOCK), "limit of 32 MiB"),
    "a body": (endless(head() + b'{"a":"', BLOCK), "limit of 32 MiB"),
    "a reply": (endless(head() + delta("a"), b": %b\n\n" % BLOCK[: 2**16]), "limit of 512 MiB"),
    "an error": (endless(head(500), BLOCK), "HTTP 500"),
    "headers": (endless(b"HTTP/1.1 200 OK\r\n", b"a: %b\r\n" % BLOCK[:1000]), "'failed'"),
    "a packed event": (lambda _: whole(gzip.compress(BLOCK * 70, 1), content_encoding="gzip"), "MiB"),
    "nesting": (stream(b'data: {"error":' + b"[" * 200_000 + b"\n\n"), "malformed"),
}


@pytest.fixture(scope="module", params=["tuned", "httpx"])
def fates(request):
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        servers = [stack.enter_context(Server(script)) for script, _ in CASES.values()]
        calls = [f"fate({server.url!r}, {request.param!r})" for server in servers]
        return dict(zip(CASES, outcomes(calls, SETUP, mebibytes=512), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_a_reply_past_a_limit_fails(fates, name):
    assert fates[name].startswith(("('failed', 'protocol'", "('failed', 'http'", "('failed', 'connection'"))
    assert CASES[name][1] in fates[name]
