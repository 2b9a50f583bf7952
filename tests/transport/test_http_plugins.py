"""An HTTP plugin's own framing and body, and backends that wrap ours."""

import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import Listed, Server, chat, stream, whole

import llmperf_sdk as lp
from llmperf_sdk import readers
from llmperf_sdk.http import HTTPBackend


class LengthPrefixed:
    def __init__(self):
        self.rest = b""

    def feed(self, data):
        self.rest += data
        while self.rest and len(self.rest) > (size := self.rest[0]):
            event, self.rest = self.rest[1 : size + 1], self.rest[size + 1 :]
            yield event

    def close(self):
        if self.rest:
            raise ValueError("half a frame")


class Binary(HTTPBackend):
    name, framing = "binary", LengthPrefixed

    def path(self):
        return "/b"

    def body(self, request):
        return b"\x00" + request.prompt.encode()

    def read_event(self, data, reply):
        reply.text(data.decode()) if data else reply.finish("stop")


def frames(*texts):
    return b"".join(struct.pack("B", len(text)) + text.encode() for text in texts)


# Their lengths are a line feed, a space and a brace, which text framings would strip or take for JSON.
TEXTS = ["x" * 10, "y" * 32, "z" * 123]


@pytest.mark.parametrize("transport", ["tuned", "httpx"])
def test_a_binary_framing_and_body_work_on_both_transports(transport):
    with Server(stream(frames(*TEXTS, "")), whole({"error": "no"}, 400)) as server:
        result = lp.run(Binary(url=server.url, transport=transport), Listed(count=2), lp.Concurrency(1))
    assert [(r.text, r.error) for r in result.records] == [("".join(TEXTS), None), ("", "HTTP 400: no")]
    assert server.requests[0].body == b"\x00prompt 0"


@given(st.permutations(TEXTS), st.sets(st.integers(1, 168)), st.integers(1, 169))
def test_it_is_read_alike_wherever_it_is_cut_and_only_a_whole_reply_is_ok(texts, cuts, end):
    body = frames(*texts, "")[:end]
    edges = [0, *sorted(cut for cut in cuts if cut < end), end]
    reads = [(0.1, body[start:stop]) for start, stop in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    record = readers.decode_reply(Binary(url="http://127.0.0.1:1"), reads)
    assert (record.error_kind, record.text == "".join(texts)) == (
        None if end == 169 else "truncated",
        end >= 168,
    )


@pytest.mark.parametrize(("error", "kind"), [(ValueError, "protocol"), (KeyError, "adapter")])
def test_a_framing_that_raises_blames_the_right_side(error, kind):
    class Raising:
        def feed(self, data):
            raise error("bad checksum")

    backend = type("B", (Binary,), {"framing": Raising})(url="http://127.0.0.1:1")
    assert readers.decode_reply(backend, [(0.1, b"a")]).error_kind == kind


@pytest.mark.parametrize("framing", ["eventstream", None, int, LengthPrefixed()])
def test_an_unknown_framing_is_refused(framing):
    with pytest.raises(lp.ConfigError, match="unknown framing"):
        type("B", (Binary,), {"framing": framing})(url="http://127.0.0.1:1")


def test_a_dialects_own_field_n_is_sent_and_extra_choices_are_refused():
    class Terse(Binary):
        def body(self, request):
            return {"n": request.output_tokens}

    assert json.loads(Terse(url="http://127.0.0.1:1").prepare(lp.Request("a", output_tokens=8))) == {"n": 8}
    with pytest.raises(lp.ConfigError, match="n must be 1"):
        lp.get_backend("openai", url="http://127.0.0.1:1", extra_body={"n": 2}).prepare(lp.Request("a"))
    with pytest.raises(lp.ConfigError, match="extra_body"):
        Binary(url="http://127.0.0.1:1", extra_body={"a": 1}).prepare(lp.Request("a"))


def listing_or(script):
    return lambda request: whole({"data": [{"id": "m"}]}) if request.method == "GET" else script


class Wrapper:
    def __init__(self, inner, before=lambda inner, request: None, times=1):
        self.inner, self.before, self.times = inner, before, times

    async def generate(self, request, reply):
        self.before(self.inner, request)
        for _ in range(self.times):
            await self.inner.generate(request, reply)


@pytest.mark.parametrize("transport", ["tuned", "httpx"])
def test_wrapping_keeps_the_session_the_pool_and_the_mask(transport, tmp_path):
    key = "sk-made-up-0123456789abcdef"
    with Server(listing_or(stream(*chat(f"hello {key}"))), lists_models=True) as server:
        wrapper = Wrapper(lp.get_backend("openai", url=server.url, api_key=key, transport=transport))
        result = lp.run(wrapper, Listed(count=12), lp.Concurrency(3, ramp=0), out=tmp_path / "a.jsonl")
    assert [record.text for record in result.records] == ["hello ***"] * 12
    assert [seen.method for seen in server.requests].count("GET") == 1 and server.connections <= 4
    assert result.settings.setup_requests == ("GET /models",)
    assert lp.load_result(tmp_path / "a.jsonl") == result


def test_what_a_wrapper_sets_on_its_backend_reaches_the_session():
    class Ticketed(Binary):
        def request_headers(self, request):
            return {"x-ticket": self.ticket}

    with Server(stream(frames("a", ""))) as server:
        wrapper = Wrapper(Ticketed(url=server.url), lambda inner, r: setattr(inner, "ticket", r.prompt))
        lp.run(wrapper, Listed(count=2), lp.Concurrency(1))
    assert [seen.headers["x-ticket"] for seen in server.requests] == ["prompt 0", "prompt 1"]


def test_a_wrapper_that_sends_twice_is_timed_from_the_first():
    with Server(stream(frames("a", ""), 0.05)) as server:
        record = lp.run(Wrapper(Binary(url=server.url), times=2), Listed(), lp.Concurrency(1)).records[0]
    assert record.text == "aa" and record.ttft > 0 and record.latency > 0.05


def test_a_wrapped_backend_that_cannot_be_set_up_tries_again_at_the_next_request():
    with Server(whole({}, 500), listing_or(stream(*chat("a"))), lists_models=True) as server:
        result = lp.run(Wrapper(lp.get_backend("openai", url=server.url)), Listed(count=2), lp.Concurrency(1))
    assert [record.status for record in result.records] == ["failed", "ok"]
    assert "no model was named" in result.records[0].error
