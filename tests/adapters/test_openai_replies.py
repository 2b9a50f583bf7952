"""The Responses API, token detail and server timings."""

import json

import pytest
from openai_helpers import record_of
from scripted import DONE, chat, delta, sse

import llmperf_sdk as lp

SERVERS = ["llamacpp", "ollama", "transformers", "vllm"]
DETAIL = lp.Request("hi", token_detail=True)
USAGE = {
    "input_tokens": 5,
    "output_tokens": 4,
    "input_tokens_details": {"cached_tokens": 3},
    "output_tokens_details": {"reasoning_tokens": 1},
}


def recorded(path):
    body = path.read_bytes().partition(b"\r\n\r\n")[2]
    lines = [line[5:] for line in body.split(b"\n") if line.startswith(b"data:")] or [body]
    return body, [json.loads(line.decode(errors="replace")) for line in lines if b"{" in line]


def event(kind, **fields):
    return sse({"type": f"response.{kind}", **fields})


def detail(tokens):
    return [(token.id, token.text, token.logprob) for token in tokens or ()]


@pytest.mark.parametrize("case", ["stream", "nonstream"])
@pytest.mark.parametrize("server", SERVERS)
def test_recorded_responses(shared, server, case):
    body, events = recorded(shared / f"wire/{server}/responses_{case}.txt")
    final = events[-1].get("response", events[-1])
    counts = final["usage"]
    record = record_of(body, lp.Request("hi", output_tokens=16), api="responses", stream=case == "stream")
    assert (record.status, record.text) == ("ok", final["output"][0]["content"][0]["text"])
    assert (record.prompt_tokens, record.output_tokens) == (counts["input_tokens"], counts["output_tokens"])
    assert record.cached_tokens == counts["input_tokens_details"]["cached_tokens"]
    assert record.finish_reason == ("length" if counts["output_tokens"] == 16 else "stop")
    assert record.response_id == final["id"]


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize("server", SERVERS)
def test_recorded_logprobs(shared, server, api):
    body, events = recorded(shared / f"wire/{server}/{api}_logprobs.txt")
    expected = []
    for given in (choice.get("logprobs") or {} for event in events for choice in event["choices"]):
        expected += [
            (entry.get("id"), entry["token"], entry["logprob"]) for entry in given.get("content", ())
        ]
        expected += [(None, t, given["token_logprobs"][at]) for at, t in enumerate(given.get("tokens", ()))]
    record = record_of(body, DETAIL, api=api)
    assert detail(record.output_detail) == expected
    assert not expected or "".join(text for _, text, _ in expected).startswith(record.text)
    assert not record_of(body, api=api).output_detail


def test_recorded_token_ids(shared):
    body, events = recorded(shared / "wire/vllm/completions_return_token_ids.txt")
    choices = [choice for event in events for choice in event["choices"]]
    record = record_of(body, DETAIL, api="completions", server="vllm")
    assert [token.id for token in record.prompt_detail] == choices[0]["prompt_token_ids"]
    assert [token.id for token in record.output_detail] == [id for c in choices for id in c["token_ids"]]


def times(record):
    return record.server_queue_time, record.server_prefill_time, record.server_decode_time


def test_recorded_timings(shared):
    paths = [p for api in ("chat", "completions") for p in shared.glob(f"wire/llamacpp/{api}_*.txt")]
    timed = [p for p in paths if b'"timings"' in p.read_bytes() and "_n2_" not in p.name]
    assert timed
    for path in timed:
        body, events = recorded(path)
        last = [event["timings"] for event in events if "timings" in event][-1]
        record = record_of(body, api=path.name.partition("_")[0])
        assert times(record) == (None, last["prompt_ms"] / 1000, last["predicted_ms"] / 1000), path.name
    body, events = recorded(shared / "wire/vllm/flag_per_request_metrics_chat_stream.txt")
    names = ("queue_time_ms", "time_to_first_token_ms", "generation_time_ms")
    assert times(record_of(body)) == tuple(events[-1]["metrics"][name] / 1000 for name in names)


def test_timings_of_a_strange_form_are_ignored():
    record = record_of(sse({"metrics": [1]}) + sse({"timings": {"prompt_ms": -1}}) + b"".join(chat("a")))
    assert (record.status, times(record)) == ("ok", (None, None, None))


def test_the_processing_header_is_a_total_only_without_streaming():
    headers = {"openai-processing-ms": "250"}
    body = {"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]}
    assert record_of(body, stream=False, reply_headers=headers).server_total_time == 0.25
    assert record_of(b"".join(chat("a")), reply_headers=headers).server_total_time is None


def test_ids_join_their_logprobs_and_a_stand_in_logprob_is_unknown():
    logprobs = {"content": [{"token": "a", "logprob": -1}, {"token": "b", "logprob": -9999}]}
    choice = {"delta": {"content": "ab"}, "logprobs": logprobs, "token_ids": [7, 8]}
    opening = sse({"choices": [{"delta": {"role": "assistant"}}], "prompt_token_ids": [1]})
    record = record_of(opening + sse({"choices": [choice]}) + DONE, DETAIL)
    assert detail(record.output_detail) == [(7, "a", -1), (8, "b", None)]
    assert detail(record.prompt_detail) == [(1, None, None)]


def test_thinking_parts_are_reasoning():
    thinking = delta([{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}])
    record = record_of(thinking + b"".join(chat([{"type": "text", "text": "a"}], "b")))
    assert (record.reasoning, record.text, len(record.chunk_times)) == ("hm", "ab", 3)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("status", "why", "reason"),
    [
        ("completed", None, "tool_calls"),
        ("incomplete", "max_output_tokens", "length"),
        ("incomplete", "content_filter", "content_filter"),
    ],
)
def test_a_response_with_every_kind_of_output(stream, status, why, reason):
    logprobs = [{"token": "a", "logprob": -0.5}]
    call = {"type": "function_call", "name": "f", "arguments": "{}"}
    output = [
        {"type": "reasoning", "content": [{"text": "hm"}]},
        {"type": "message", "content": [{"text": "a", "logprobs": logprobs}]},
        call,
    ]
    final = {"status": status, "incomplete_details": {"reason": why}, "output": output, "usage": USAGE}
    events = [
        event("reasoning_text.delta", delta="hm"),
        event("output_text.delta", delta="a", logprobs=logprobs),
        event("output_text.done", text="a", logprobs=logprobs),
        event("output_item.added", output_index=2, item=call | {"arguments": ""}),
        event("function_call_arguments.delta", output_index=2, delta="{}"),
        event("output_item.done", output_index=2, item=call),
        event(status, response=final),
    ]
    r = record_of(b"".join(events) if stream else final, DETAIL, api="responses", stream=stream)
    assert (r.status, r.reasoning, r.text, r.finish_reason) == ("ok", "hm", "a", reason)
    assert [(call.name, call.arguments) for call in r.tool_calls] == [("f", "{}")]
    assert (r.prompt_tokens, r.output_tokens, r.cached_tokens, r.reasoning_tokens) == (5, 4, 3, 1)
    assert detail(r.output_detail) == [(None, "a", -0.5)]


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (event("failed", response={"status": "failed", "error": {"message": "no memory"}}), "server"),
        (sse({"type": "error", "message": "no memory"}), "server"),
        (sse({"error": {"message": "no memory"}}), "server"),
        (event("output_text.delta", delta=1), "protocol"),
        (event("output_text.done", text="a"), "truncated"),
        (DONE, "truncated"),
    ],
)
def test_a_response_that_does_not_end_properly_fails(ending, kind):
    record = record_of(event("output_text.delta", delta="a") + ending, api="responses")
    assert (record.status, record.error_kind) == ("failed", kind)
    assert kind != "server" or record.error == "no memory"


@pytest.mark.parametrize("body", [{"error": {"message": "no"}}, {"status": "queued", "output": []}, {}])
def test_a_whole_response_that_is_not_complete_fails(body):
    assert record_of(body, api="responses", stream=False).error_kind == "server"
