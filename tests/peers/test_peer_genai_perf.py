import json

import pytest
from peer_files import (
    DONE,
    STREAM,
    Words,
    codes,
    delta,
    genai_export,
    genai_request,
    genai_summary,
    sse,
    usage,
)
from pytest import approx

import llmperf_sdk as lp


@pytest.fixture
def record_of(opened):
    """Return a function that opens one reply. It adds a good one, or the whole run would be refused."""
    return lambda reads: opened(genai_export(genai_request(reads), genai_request(STREAM, at=1000))).records[0]


def test_only_events_with_output_are_timed(opened):
    result = opened(genai_export(genai_request(STREAM, at=800), genai_request(STREAM), value=2))
    first, second = result.records
    assert (first.ttft, first.latency, first.ended_at, second.sent_at) == approx((0.1, 0.16, 0.2, 0.8))
    assert (first.text, first.finish_reason, first.response_id) == ("a b c", "length", "r1")
    assert first.output_tokens is first.prompt_tokens is first.tpot is result.settings.tokenizer is None
    assert result.settings.load == {"concurrency": 2}
    assert result.settings.backend == {
        "name": "openai",
        "api": "chat",
        "model": "m",
        "form": "chat",
        "stream": True,
    }

    counted = result.recount(Words())
    assert (counted.records[0].prompt_tokens, counted.records[0].tpot) == (3, approx(0.03))
    assert counted.summary.output_tokens_per_second == approx(6)


def test_events_merged_in_one_read_share_its_time(record_of):
    record = record_of({100: ": ping\n\n" + delta("a") + delta(" b"), 160: delta(" c", "length") + DONE})
    assert list(record.chunk_times) == approx([0.1, 0.1, 0.16])
    assert list(record.chunk_chars) == [1, 2, 2]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_event_split_anywhere_has_the_time_of_its_last_part(opened, line_end):
    event = delta("a}\u2028").replace("\\u2028", "\u2028").strip()
    splits = [{50: event[:at], 100: event[at:] + line_end * 2, 200: DONE} for at in range(1, len(event))]
    records = opened(genai_export(*map(genai_request, splits))).records
    assert {(record.status, record.ttft, record.text) for record in records} == {("ok", 0.1, "a}\u2028")}


def test_reads_without_line_ends(record_of):
    record = record_of({at: read.strip() for at, read in sorted((STREAM | {90: ": ping"}).items())})
    assert (record.status, record.text, record.latency) == ("ok", "a b c", approx(0.16))


@pytest.mark.parametrize(
    ("ending", "tokens"),
    [
        (delta(finish="length") + usage(11, 3), 3),
        (delta(finish="stop") + usage(11, 4), 4),
        (delta(finish="stop") + usage(11, 24, completion_tokens_details={"reasoning_tokens": 20}), 24),
    ],
)
def test_usage_counts_but_invisible_tokens_do_not_shorten_tpot(record_of, ending, tokens):
    record = record_of(STREAM | {170: ending})
    assert (record.prompt_tokens, record.output_tokens, record.output_counted_by) == (11, tokens, "server")
    assert (record.tpot, record.latency) == approx((0.03, 0.16))


def test_chunks_of_several_tokens_have_no_tpot_without_a_tokenizer(record_of):
    record = record_of({100: delta("aa bb "), 140: delta("cc dd ee ff ", "length") + usage(1, 6)})
    assert (record.output_tokens, record.tpot) == (6, None)


def test_reasoning_and_tool_calls_are_output(record_of):
    start = delta(tool_calls=[{"index": 0, "function": {"name": "f", "arguments": "{"}}])
    end = delta(finish="tool_calls", tool_calls=[{"index": 0, "function": {"arguments": "}"}}])
    record = record_of({50: delta(reasoning_content="hm"), 100: start, 150: end})
    assert (record.ttft, record.time_to_answer, record.latency) == approx((0.05, 0.1, 0.15))
    assert (record.reasoning, [(call.name, call.arguments) for call in record.tool_calls]) == (
        "hm",
        [("f", "{}")],
    )


@pytest.mark.parametrize(
    ("reads", "kind", "words"),
    [
        ({1: delta("a"), 2: sse({"error": {"message": "no memory"}}), 3: DONE}, "server", "no memory"),
        ({1: delta("a"), 2: 'error: {"message": "no slot"}\n\n', 3: DONE}, "server", "no slot"),
        ({1: delta("a"), 2: '{"error": "no slot"}'}, "server", "no slot"),
        ({1: delta("a", "abort"), 2: DONE}, "server", "abort"),
        ({1: '{"object": "error", "message": "too long", "code": 400}'}, "server", "too long"),
        ({1: '{"detail": "Not Found"}'}, "server", "Not Found"),
        ({1: delta("a"), 2: delta("b")}, "truncated", "was cut"),
        ({1: delta("a"), 2: delta("b")[:30]}, "truncated", "middle of an event"),
        ({1: delta("a"), 2: "data: {oops\n\n", 3: DONE}, "protocol", "oops"),
        ({1: delta("a"), 2: "event: error\n" + sse({"message": "lost"}), 3: DONE}, "server", "lost"),
        ({1: delta(7), 2: DONE}, "protocol", "malformed"),
        ({1: "<html>Bad Gateway</html>"}, "protocol", "Bad Gateway"),
        ({}, None, "no reply"),
    ],
)
def test_a_broken_reply_is_a_failure(record_of, reads, kind, words):
    record = record_of(reads)
    assert (record.status, record.error_kind, record.latency) == ("failed", kind, None)
    assert words in record.error


def test_a_stray_line_swallows_no_event(record_of):
    assert record_of({1: delta("a") + "junk", 2: delta("b"), 3: DONE}).text == "ab"


def test_a_whole_reply_has_no_first_token(opened):
    body = json.dumps({"choices": [{"text": "a b", "finish_reason": "length"}]}, indent=1)
    request = genai_request({90: body[:9], 100: body[9:]}, payload=json.dumps({"prompt": ["one two"]}))
    result = opened(genai_export(request)).recount(Words())
    [record] = result.records
    assert (record.ttft, record.tpot, record.latency, record.prompt_tokens) == (None, None, 0.1, 2)
    assert (result.settings.backend["api"], result.settings.backend["stream"]) == ("completions", False)


@pytest.mark.parametrize(
    "events",
    [
        [{"text_output": "a"}, {"text_output": " b"}, {"text_output": ""}],
        [
            {"token": {"text": "a"}},
            {"token": {"text": " b"}},
            {"token": {"text": "</s>", "special": True}, "generated_text": "a b"},
        ],
    ],
)
def test_generate_endpoints(record_of, events):
    record = record_of(dict(zip([100, 120, 130], map(sse, events), strict=True)))
    assert (record.status, record.text, record.latency) == ("ok", "a b", 0.12)


@pytest.mark.parametrize("kind", ["triton", None])
def test_triton_text(opened, kind):
    streamed = genai_request(
        {5: "", 100: "a", 160: [" b c"], 170: ""}, output="text_output", text_input=["one two"]
    )
    echoed = genai_request({90: "one two a"}, 200, "text_output", text_input="one two", stream=False)
    empty = genai_request({9: ""}, 400, "text_output", text_input="one two")
    first, second, third = opened(genai_export(streamed, echoed, empty, kind=kind)).recount(Words()).records
    assert (first.ttft, first.latency, first.tpot, first.prompt_tokens) == approx((0.1, 0.16, 0.03, 2))
    assert (second.ttft, second.latency, second.output_tokens) == (None, 0.09, 1)
    assert third.status == "failed"


@pytest.mark.parametrize("kind", ["triton_c_api", None])
def test_triton_ids_are_counted_without_a_tokenizer(opened, kind):
    request = genai_request(
        {100: [7, 8], 120: 0, 160: [1, 2], 170: ""}, output="output_ids", input_ids=[4, 5, 6]
    )
    [record] = opened(genai_export(request, kind=kind)).records
    assert (record.prompt_tokens, record.output_tokens, record.text) == (3, 5, None)
    assert (record.ttft, record.latency, record.tpot) == approx((0.1, 0.16, 0.02))


def test_early_exports(opened):
    request = genai_request(STREAM)
    del request["request_inputs"]
    [record] = opened(genai_export(request | {"response_outputs": list(STREAM.values())}, kind=None)).records
    assert (record.ttft, record.text, record.messages) == (0.1, "a b c", None)

    del request["response_outputs"]
    result = opened(genai_export(request, kind=None))
    assert (result.records[0].ttft, result.records[0].latency, result.records[0].text) == (0.01, 0.2, None)
    assert "other_definition" in codes(result)


def test_experiments_are_runs(opened):
    export = genai_export(genai_request(STREAM), mode="request_rate", value=0.5)
    export["experiments"] += genai_export(genai_request({70: delta("a", "stop")}), value=8)["experiments"]
    with pytest.raises(lp.ConfigError, match=r"rate 0\.5.*concurrency 8"):
        opened(export)
    assert opened(export, run=2).summary.ttft.mean == 0.07


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        (genai_export(genai_request(STREAM), kind="torchserve"), "torchserve"),
        (genai_export(genai_request({1: '{"data": [{"embedding": [0.1]}]}'})), "not in the chat"),
        (genai_export(genai_request({1: sse({"choices": [{"index": 1, "text": "a"}]})})), "several choices"),
        (genai_export(genai_request(STREAM) | {"response_timestamps": [1]}), "differ in length"),
        (genai_export(genai_request({-5: delta("a", "stop")})), "backwards"),
        (genai_export(genai_request(STREAM, payload="{")), "payload"),
        (genai_export(), "no requests"),
    ],
)
def test_what_cannot_be_measured_is_refused(opened, export, cause):
    with pytest.raises(lp.LLMPerfError, match=cause):
        opened(export)


def test_summary_does_not_count_replies_without_text_as_successes(opened):
    result = opened(genai_summary())
    summary = result.summary
    assert (summary.succeeded, summary.failed, summary.requests_per_second) == (8, 2, approx(1.6))
    assert (summary.latency.p50, summary.tpot.mean, summary.output_tokens_per_second) == approx(
        (0.39, 0.01, 48)
    )
    assert summary.latency.p99 is summary.prompt_tokens_per_second is None
    assert (result.settings.load, result.settings.tokenizer) == ({"rate": 2.5}, {"name": "t"})
