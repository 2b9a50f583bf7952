"""Finish reasons, usage and refusals mean what each service's documentation says."""

import json
import time

import pytest
from openai_helpers import TOOL, body_of, exchange, record_of
from scripted import DONE, Listed, Server, chat, delta, sse, stream, usage, whole

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer


def reply(*events):
    return b"".join([delta("a"), delta("b"), *events, DONE])


def error(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    "reason",
    [
        "abort",
        "aborted",
        "cancelled",
        "timeout",
        "error",
        "insufficient_system_resource",
        "MALFORMED_FUNCTION_CALL",
    ],
)
def test_a_server_that_gave_up_has_failed(reason):
    record = record_of(reply(delta(finish=reason), usage(2)))
    assert (record.status, record.error_kind) == ("failed", "server")
    assert reason in record.error


@pytest.mark.parametrize("reason", ["stop", "length", "content_filter", "tool_calls"])
def test_other_finish_reasons_are_kept(reason):
    record = record_of(reply(delta(finish=reason), usage(2)))
    assert (record.status, record.finish_reason) == ("ok", reason)


def test_groqs_own_error_field_fails_the_request():
    record = record_of(reply(sse({"choices": [], "x_groq": {"error": "over_capacity"}})))
    assert (record.status, record.rate_limited) == ("failed", True)


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (usage(2, 100, cached_tokens=64), (100, 64, 2, None)),
        (usage(2, 100, prompt_cache_hit_tokens=64), (100, 64, 2, None)),
        (sse({"x_groq": {"usage": {"prompt_tokens": 100, "completion_tokens": 2}}}), (100, None, 2, None)),
        (
            usage(32, 100, total_tokens=132, completion_tokens_details={"reasoning_tokens": 30}),
            (100, None, 32, 30),
        ),
        (
            usage(2, 100, total_tokens=132, completion_tokens_details={"reasoning_tokens": 30}),
            (100, None, 32, 30),
        ),
        (usage(2, 100, total_tokens=132), (100, None, 32, 30)),
        (usage(2, 36, total_tokens=102, prompt_tokens_details={"cached_tokens": 64}), (100, 64, 2, None)),
    ],
    ids=["together", "deepseek", "groq", "openai", "grok", "gemini", "cache beside the prompt"],
)
def test_usage_is_found_wherever_a_provider_puts_it(event, expected):
    record = record_of(reply(delta(finish="stop"), event))
    assert (
        record.prompt_tokens,
        record.cached_tokens,
        record.output_tokens,
        record.reasoning_tokens,
    ) == expected


TIMES = {"queue_time": 0.25, "prompt_time": 0.5, "completion_time": 1.0, "total_time": 1.5}


@pytest.mark.parametrize("event", [usage(2, **TIMES), sse({"choices": [], "time_info": TIMES})])
def test_a_providers_own_times_are_kept(event):
    record = record_of(reply(delta(finish="stop"), event))
    assert (record.server_queue_time, record.server_prefill_time, record.server_total_time) == (
        0.25,
        0.5,
        1.75,
    )


def test_calls_without_an_index_are_told_apart_by_id():
    calls = (delta(tool_calls=[{"id": name, "function": {"name": name, "arguments": "{}"}}]) for name in "fg")
    record = record_of(b"".join([*calls, delta(finish="stop"), DONE]))
    assert [(call.name, call.arguments) for call in record.tool_calls] == [("f", "{}"), ("g", "{}")]


@pytest.mark.parametrize(
    ("texts", "reasoning", "answer"),
    [
        (["<think>", "So", "</think>\n", "Yes"], "So", "Yes"),
        (["<th", "ink>So</th", "ink>", "Yes"], "So", "Yes"),
        (["So", "</think>", "Yes"], "So", "Yes"),
        (["<think>", "So"], "So", ""),
        (["Write ", "<think>", "x", "</think>"], None, "Write <think>x</think>"),
    ],
)
def test_thoughts_in_tags_are_reasoning(texts, reasoning, answer):
    record = record_of(b"".join(chat(*texts)))
    assert (record.reasoning, record.text) == (reasoning, answer)
    if reasoning:
        assert record.time_to_answer == (record.chunk_times[-1] if answer else None)


@pytest.mark.parametrize(
    ("name", "refusal", "is_load", "attempts"),
    [
        ("openai", whole(b"<html>", 409), False, 2),
        ("openai", whole(b"<html>", 524), False, 2),
        ("openai", whole(b"<html>", 501), False, 1),
        ("openai", whole(error("no"), 500, x_should_retry="false"), False, 1),
        ("openai", whole(error("yes"), 400, x_should_retry="true"), False, 2),
        ("openai", whole(error("You are out", code="insufficient_quota"), 429), False, 1),
        ("openai", whole(error("The request queue is full."), 503), True, 2),
        ("openai", whole(error("The engine is currently busy"), 503), True, 2),
        ("openai", whole(error("Loading model"), 503), False, 2),
        ("openai", stream(sse(error("The request queue is full.", code=503))), True, 2),
        ("openai", stream(delta("a"), sse(error("Provider disconnected", code=502))), False, 2),
        ("openai", stream(delta("a"), sse(error("Bad grammar", code=400))), False, 1),
        ("together", whole(error("Service unavailable"), 503), True, 2),
    ],
)
def test_which_errors_are_load_and_which_are_worth_a_retry(name, refusal, is_load, attempts):
    with Server(refusal) as server:
        backend = lp.get_backend(name, url=server.url, model="m")
        (record,) = lp.run(backend, Listed(), lp.Concurrency(1), retries=1).records
    assert (record.rate_limited, record.attempts) == (is_load, attempts)


@pytest.mark.parametrize(
    ("header", "spelled"),
    [
        ("retry-after", lambda moment: time.asctime(time.gmtime(moment))),
        ("x-ratelimit-reset", lambda moment: str(int(moment))),
        ("x-ratelimit-reset", lambda moment: str(int(moment * 1000))),
    ],
)
def test_a_wait_may_be_given_as_a_moment(header, spelled):
    record = record_of(error("slow"), status=429, reply_headers={header: spelled(time.time() + 600)})
    assert 540 < record.retry_after <= 600


@pytest.mark.parametrize(("server", "off"), [("sglang", -1), ("tensorrt-llm", 0)])
@pytest.mark.parametrize("top_k", [0, -1])
def test_top_k_is_turned_off_in_the_servers_own_way(server, off, top_k):
    assert body_of(lp.Request("hi", top_k=top_k), server=server)["top_k"] == off


def test_the_responses_api_gets_its_own_forms_of_parts_and_tools():
    parts = [{"type": "file", "file": {"file_id": "f"}}, {"type": "text", "text": "a", "mark": 1}]
    request = lp.Request(
        messages=[{"role": "user", "content": parts}], tools=[{"type": "custom", "custom": {"name": "t"}}]
    )
    body = body_of(request, api="responses")
    assert body["input"][0]["content"] == [
        {"type": "input_file", "file_id": "f"},
        {"type": "input_text", "text": "a", "mark": 1},
    ]
    assert body["tools"] == [{"type": "custom", "name": "t"}]


@pytest.mark.parametrize("base", ["", "/openai", "/openai/v1/"])
def test_azure_takes_each_form_of_its_base_url(base):
    _, sent = exchange(b"", name="azure", url=f"http://127.0.0.1{base}", api_key="k", api_version="")
    assert sent.url.path == "/openai/v1/chat/completions"


@pytest.mark.parametrize("name", ["openai", "anthropic", "ollama"])
def test_a_request_chooses_its_model(name):
    assert body_of(lp.Request("hi", output_tokens=4, model="adapter"), name)["model"] == "adapter"


def test_rows_choose_their_model_for_every_turn():
    rows = [
        lp.Request("Hi", model="a", follow_ups=[lp.Request("And?")]),
        {"prompt": "Bye", "model": "b"},
        "Oh",
    ]
    with Server(stream(*chat("x"))) as server:
        backend = lp.get_backend("openai", url=server.url, model="base")
        result = lp.run(backend, lp.Dataset(rows, output_tokens=1), lp.Concurrency(1))
    assert [seen.json["model"] for seen in server.requests] == ["a", "a", "b", "base"]
    assert [record.model for record in result.records] == ["a", "a", "b", None]


def second_turn(*events):
    first = lp.Request("Hi", tools=[TOOL], follow_ups=[lp.Request("And?")])
    with Server(stream(*events, DONE), stream(*chat("x"))) as server:
        backend = lp.get_backend("openai", url=server.url, model="m")
        result = lp.run(backend, Listed(first), lp.Concurrency(1))
    return server.requests[1].json["messages"], result.records[1]


def test_history_keeps_a_tool_call_and_answers_it():
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": '{"ok":true}'}}
    messages, _ = second_turn(delta(tool_calls=[{"index": 0, **call}], finish="tool_calls"))
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "user"]
    assert (messages[1]["tool_calls"], messages[2]["tool_call_id"]) == ([call], "c1")


def test_history_shares_only_what_was_sent_back():
    thoughts = [delta(reasoning_content=" so")] * 30
    messages, record = second_turn(*thoughts, delta(" a"), delta(" b", finish="stop"), usage(32, 10))
    assert (messages[1], record.intended_cached_tokens) == ({"role": "assistant", "content": " a b"}, 12)


def test_a_reply_that_was_all_reasoning_leaves_no_empty_message():
    messages, _ = second_turn(delta(reasoning_content="So", finish="length"))
    assert messages[1] == {"role": "assistant", "content": "So"}


@pytest.mark.parametrize(("context", "is_cut"), [(250, True), (1000, False)])
def test_a_later_turn_that_the_server_cut_is_noticed(context, is_cut):
    tokenizer = SimulatedTokenizer()

    def answer(request):
        seen = min(len(tokenizer.encode_chat(request.json["messages"])), context)
        return stream(delta(" a", finish="length"), usage(1, seen), DONE)

    workload = lp.Synthetic(tokenizer, prompt_tokens=200, output_tokens=1, turns=3, turn_tokens=100)
    with Server(answer) as server:
        result = lp.run(
            lp.get_backend("openai", url=server.url, model="m"), workload, lp.Concurrency(1), requests=3
        )
    assert any("prompt" in finding.code for finding in result.findings) == is_cut


def marked_blocks(request, **options):
    body = body_of(request, "anthropic", **options)
    contents = [body.get("system"), *(message["content"] for message in body["messages"])]
    return [
        b["text"]
        for content in contents
        if isinstance(content, list)
        for b in content
        if "cache_control" in b
    ]


def test_anthropic_gets_a_cache_mark_after_each_shared_part():
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Shared. Own"}]
    sharing = lp.Request(messages=messages, output_tokens=1, prefix_chars=7, intended_cached_tokens=9)
    assert marked_blocks(sharing) == ["Be brief.", "Shared."]
    assert marked_blocks(sharing, cache_marks=False) == []
    assert marked_blocks(lp.Request(messages=messages, output_tokens=1)) == []


def ollama_lines(*messages, **last):
    lines = [{"message": message, "done": False} for message in messages]
    return b"".join(
        json.dumps(line).encode() + b"\n" for line in [*lines, {"done": True, "done_reason": "stop", **last}]
    )


def test_ollamas_load_time_is_kept_as_a_wait():
    lines = ollama_lines({"content": "a"}, eval_count=1, load_duration=2 * 10**9)
    assert record_of(lines, name="ollama").server_queue_time == 2


def test_both_of_ollamas_passes_under_a_schema_are_counted():
    lines = ollama_lines(*[{"thinking": " so"}] * 9, {"content": "{"}, {"content": "}"}, eval_count=2)
    record = record_of(lines, lp.Request("hi", constraint=lp.Constraint(json_schema={})), name="ollama")
    assert (record.output_tokens, record.reasoning_tokens) == (11, 9)


@pytest.mark.parametrize("counts", [[1, 1, 1], [1, 2, 3]], ids=["for each event", "running"])
def test_tritons_ensemble_is_asked_for_its_counts(counts):
    events = b"".join(sse({"text_output": "a", "num_output_tokens": count}) for count in counts)
    record, sent = exchange(events, lp.Request("hi", output_tokens=3), name="triton", server="tensorrt-llm")
    assert (record.output_tokens, record.output_counted_by) == (3, "server")
    assert b'"return_num_output_tokens":true' in sent.content
