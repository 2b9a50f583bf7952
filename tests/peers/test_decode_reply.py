"""A kept reply gives the record that the same events give live."""

import json

import pytest
from fakes import Words
from peer_files import DONE, delta, genai_export, genai_request, sse, usage
from scripted import Listed, Server, stream

import llmperf_sdk as lp
from llmperf_sdk import readers

BACKEND = lp.get_backend("openai", url="http://127.0.0.1:1", model="m", api_key="sk-dummy-5f0c1e7a9b3d")
UNTIMED = """status error error_kind text reasoning tool_calls finish_reason response_id prompt_tokens
output_tokens reasoning_tokens chunk_chars chunk_tokens rate_limited""".split()


def counted(text, so_far, finish=None):
    choice = {"delta": {"content": text}, "finish_reason": finish}
    return sse({"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": so_far}})


REPLIES = {
    "running totals": [counted("a", 4), counted("a long word", 5), counted("b", 6, "length"), DONE],
    "an end token": [delta("a"), delta(" b"), delta(finish="stop") + usage(3, 3), DONE],
    "blank tokens": [delta("a"), delta("b"), delta(""), delta(finish="length") + usage(3, 3), DONE],
    "parts": [delta([{"thinking": "hm"}]), delta([{"text": "a"}], "stop"), DONE],
    "interrupted": [delta("a"), delta(finish="server_interrupted"), DONE],
    "half a character": [delta("\ud83d"), delta("b", "length"), DONE],
    "nothing": [DONE],
    "overload": [delta("a"), sse({"error": {"message": "overloaded"}})],
    "cut": [delta("a"), delta("b")[:30]],
}


@pytest.mark.parametrize("name", REPLIES)
def test_live_decoded_and_imported_records_agree(opened, name):
    events = REPLIES[name]
    with Server(stream(*map(str.encode, events))) as server:
        backend = lp.get_backend("openai", url=server.url, model="m")
        [live] = lp.run(backend, Listed(lp.Request("p")), lp.Concurrency(1)).records
    decoded = readers.decode_reply(BACKEND, [(n / 100, event) for n, event in enumerate(events, 1)])
    reads = {10 * n: event for n, event in enumerate(events, 1)}
    [imported] = opened(genai_export(genai_request(reads))).records
    for record in (decoded, imported):
        assert [getattr(record, field) for field in UNTIMED] == [getattr(live, field) for field in UNTIMED]
    assert (imported.ttft, imported.tpot) == pytest.approx((decoded.ttft, decoded.tpot))


def test_times_follow_the_reads():
    record = readers.decode_reply(
        BACKEND, zip([0.1, 0.11, 0.12, 0.2], REPLIES["running totals"], strict=True)
    )
    assert (record.ttft, record.tpot, record.latency, record.ended_at) == pytest.approx(
        (0.1, 0.01, 0.12, 0.2)
    )
    assert record.prompt is None


def test_a_request_and_a_tokenizer_supply_the_counts():
    reads = [(0.1, delta("a b").encode()), (0.4, delta(" c d e", "length").encode())]
    record = readers.decode_reply(BACKEND, reads, request=lp.Request("one two"), tokenizer=Words())
    assert (record.prompt_tokens, record.output_tokens, record.tpot) == (2, 5, pytest.approx(0.1))


def test_a_refusal_is_read_with_its_status_and_without_the_key():
    body = json.dumps({"error": "slow down, sk-dummy-5f0c1e7a9b3d"})
    record = readers.decode_reply(BACKEND, [(0.1, body)], status=429, headers={"Retry-After": "2"})
    assert (record.error, record.rate_limited, record.retry_after) == ("HTTP 429: slow down, ***", True, 2)


@pytest.mark.parametrize(
    ("backend", "reads", "cause"),
    [
        (object(), [], "HTTP backend"),
        (BACKEND, [(0.2, b"a"), (0.1, b"b")], "backwards"),
        (BACKEND, [(float("nan"), b"a")], "not finite"),
        (BACKEND, [(b"a", 0.1)], "pair of seconds and bytes"),
    ],
)
def test_bad_input_is_refused(backend, reads, cause):
    with pytest.raises(lp.ConfigError, match=cause):
        readers.decode_reply(backend, reads)
