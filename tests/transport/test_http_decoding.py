"""Framing, recorded exchanges, and dialects other than OpenAI's."""

import json
from pathlib import Path

import httpx
import pytest
from replay import record_of, replay
from scripted import DONE, chat, delta, sse, usage

from llmperf_sdk.http import HTTPBackend

WIRE = Path(__file__).parents[3] / "shared" / "wire"
RECORDED = sorted([*WIRE.glob("*/chat_*.txt"), *WIRE.glob("*/completions_*.txt")])
TEXTS = ["日本", "🙂", "\u2028\u2029\u0085", "\r\n"]


def outcome(record):
    counts = record.server_prompt_tokens, record.server_output_tokens
    return record.status, record.text, record.finish_reason, *counts


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_where_a_stream_is_cut_never_matters(line_end):
    first, second, third, fourth = map(delta, TEXTS)
    body = b"\xef\xbb\xbf" + first + b":\n: ping\n\nid: 1\nevent: message\n" + second.replace(b" ", b"", 1)
    body += third.replace(b"[", b"[\ndata: ") + fourth + usage(4) + DONE.strip()
    body = body.replace(b"\n", line_end)
    records = replay(*([body[:cut], body[cut:]] for cut in range(len(body)))).records
    assert len(records) == len(body)
    assert set(map(outcome, records)) == {("ok", "".join(TEXTS), None, 5, 4)}
    assert {tuple(record.chunk_chars) for record in records} == {(2, 1, 3, 2)}


def naive_outcome(status, body):
    if status != 200:
        return "failed", "", None, None, None
    lines = [line[5:].strip() for line in body.split(b"\n") if line.startswith(b"data:")] or [body]
    events = [json.loads(line.decode(errors="replace")) for line in lines if line.strip(b"[DONE]\r\n")]
    text, reason, counts = "", None, {}
    for event in events:
        for choice in event.get("choices") or []:
            if choice.get("index", 0) == 0:
                message = choice.get("delta") or choice.get("message") or {}
                text += choice.get("text") or message.get("content") or ""
                reason = choice.get("finish_reason") or reason
        if (event.get("usage") or {}).get("total_tokens"):
            counts = event["usage"]
    ended = reason == "length" or (text and (reason or b"[DONE]" in lines))
    ok = ended and not any("error" in event for event in events)
    return (
        "ok" if ok else "failed",
        text,
        reason,
        counts.get("prompt_tokens"),
        counts.get("completion_tokens"),
    )


@pytest.mark.skipif(not RECORDED, reason="the recorded exchanges in ../shared/wire are absent")
@pytest.mark.parametrize("path", RECORDED or [WIRE], ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_recorded_exchanges_decode_however_they_are_cut(path):
    head, _, body = path.read_bytes().partition(b"\r\n\r\n")
    status = int(head.split()[1])
    cuts = ([body[at : at + size] for at in range(0, len(body), size)] for size in (len(body) + 1, 1, 97))
    api = path.name.partition("_")[0]
    records = replay(*cuts, status=status, api=api, stream=not body.startswith(b"{")).records
    assert set(map(outcome, records)) == {naive_outcome(status, body)}
    assert {record.http_status for record in records} == {status}
    assert len({(tuple(record.chunk_chars), record.error) for record in records}) == 1


@pytest.mark.parametrize("tokens", [0, 3])
@pytest.mark.parametrize(
    "error",
    [
        sse({"error": {"message": "no memory"}}),
        sse({"error": "no memory"}),
        sse({"object": "error", "message": "no memory"}),
        b'error: {"message": "no memory"}\n\n',
        b"event: error\ndata: no memory\n\n",
    ],
)
def test_an_error_event_fails_the_request(tokens, error):
    result = replay([*[delta("a")] * tokens, error, DONE])
    assert (result.records[0].error_kind, result.records[0].error) == ("server", "no memory")
    assert (result.summary.succeeded, result.summary.ttft.count) == (0, 0)


@pytest.mark.parametrize(
    ("events", "kind"),
    [
        ([DONE], "protocol"),
        ([], "protocol"),
        ([delta("a"), delta(finish="abort"), DONE], "server"),
        ([delta("a"), delta(finish="stop"), sse({"error": "late"})], "server"),
        ([delta("a"), usage(-1), DONE], "protocol"),
        ([delta("a"), delta("b")[:20]], "truncated"),
        ([b'{"error": {"message": "no memory"}}'], "server"),
        ([b'{"choices": []}'], "server"),
        ([b'{"choices": [{"message": {"content": "a'], "protocol"),
    ],
)
def test_status_200_proves_nothing(events, kind):
    record = record_of(*events)
    assert (record.status, record.error_kind) == ("failed", kind)


def test_a_client_that_does_not_tell_of_reuse_gets_no_retry():
    first, second = replay(httpx.ReadError("reset"), chat("a")).records
    assert (first.error_kind, first.reconnected, second.status) == ("connection", False, "ok")


class Bare(HTTPBackend):
    name = "bare"
    framing = "ndjson"
    ends_with_body = True

    def path(self):
        return "/generate"

    def body(self, request):
        return {"prompt": request.prompt}

    def read_event(self, data, reply):
        reply.text(json.loads(data)["text"])


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ([b'{"text": "b"}'], None),
        ([b'{"text": "b'], "truncated"),
        ([httpx.ReadError("reset")], "truncated"),
        ([b"nonsense\n"], "protocol"),
        ([b"{}\n"], "adapter"),
    ],
)
def test_a_dialect_with_no_end_marker_needs_a_whole_body(ending, kind):
    record = record_of(b'{"text": "a"}\n', *ending, make=Bare)
    assert (record.error_kind, record.text) == (kind, "a" if kind else "ab")
