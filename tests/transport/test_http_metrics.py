"""Counts and times, exactly."""

import json

import pytest
from pytest import approx
from replay import Words, record_of, replay
from scripted import DONE, delta, sse, usage

import llmperf_sdk as lp

END = delta(finish="length")


def test_without_usage_the_whole_text_is_counted_once_without_bos():
    record = record_of(delta("Hel"), delta("lo"), delta(" you"), END, DONE, tokenizer=Words())
    assert (record.output_tokens, record.output_counted_by) == (2, "tokenizer")
    assert record.server_output_tokens is None


def test_a_count_that_nobody_gave_is_unknown():
    record = record_of(delta("a"), 0.01, delta(" b"), END, DONE)
    assert (record.status, record.output_tokens, record.prompt_tokens, record.tpot) == (
        "ok",
        None,
        None,
        None,
    )


@pytest.mark.parametrize(
    "split", [{"completion_tokens_details": {"reasoning_tokens": 90}}, {"reasoning_tokens": 90}, {}]
)
def test_reasoning_is_a_part_of_the_total(split):
    events = delta(reasoning=" r" * 90), delta(" a" * 10), END, usage(100, **split), DONE
    record = record_of(*events, tokenizer=Words())
    assert (record.output_tokens, record.reasoning_tokens) == (100, 90)


def test_hidden_reasoning_is_left_out_of_tpot():
    counts = usage(93, completion_tokens_details={"reasoning_tokens": 90})
    assert record_of(delta("a"), 0.01, delta("b"), 0.01, delta("c"), END, counts, DONE).tpot == approx(0.01)


def test_a_short_output_is_recorded_and_warned_of():
    events = [delta(" w" * 39), delta(finish="stop"), usage(40), DONE]
    result = replay(events, request=lp.Request("p", output_tokens=256))
    record = result.records[0]
    assert (record.output_tokens, record.requested_output_tokens, record.finish_reason) == (40, 256, "stop")
    assert "short_outputs" in [finding.code for finding in result.findings]


@pytest.mark.parametrize("content", [{}, {"content": None}, {"content": ""}])
def test_the_role_and_comments_are_not_the_first_token(content):
    role = sse({"choices": [{"delta": {"role": "assistant", **content}}]})
    record = record_of(b":\n\n: ping\n\n", 0.005, role, 0.195, delta("a"), 0.1, delta("b"), END, DONE)
    assert record.ttft == approx(0.2)


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "hm"},
        {"reasoning_content": "hm"},
        {"reasoning_details": [{"type": "reasoning.text", "text": "hm"}]},
        {"reasoning": "hm", "reasoning_content": "hm"},
    ],
)
def test_reasoning_is_the_first_token(fields):
    record = record_of(0.1, delta(**fields), 1.9, delta("a"), END, DONE)
    assert (record.ttft, record.time_to_answer) == approx((0.1, 2))
    assert (record.reasoning, record.text) == ("hm", "a")


def test_a_tool_call_is_output():
    name, *parts = (
        delta(tool_calls=[{"index": 0, "function": function}])
        for function in ({"name": "add"}, {"arguments": '{"a":'}, {"arguments": " 1}"})
    )
    record = record_of(0.08, name, 0.01, *parts, delta(finish="tool_calls"), DONE, tokenizer=Words())
    assert (record.status, record.ttft, record.output_tokens) == ("ok", approx(0.08), 3)
    assert [(call.name, call.arguments) for call in record.tool_calls] == [("add", '{"a": 1}')]


def test_tpot_is_over_the_tokens_after_the_first_chunk():
    four = delta(" w" * 4)
    record = record_of(0.5, delta(" w"), 0.04, four, 0.04, four, END, usage(9), DONE, tokenizer=Words())
    assert record.tpot == approx(0.01)


def test_running_usage_tells_the_tokens_of_each_chunk():
    one, five = (
        sse({"choices": [{"delta": {"content": text}}], "usage": {"completion_tokens": total}})
        for text, total in (("lengthy", 1), ("abcd", 5))
    )
    record = record_of(one, 0.04, five, END, usage(5), DONE)
    assert (list(record.chunk_tokens), record.tpot) == ([1, 4], approx(0.01))


def test_a_chunk_is_not_a_token():
    summary = replay([0.04, delta(" w" * 4)] * 75 + [END, usage(300), DONE]).summary
    assert (summary.chunk_gap.p50, summary.tpot.p50) == approx((0.04, 0.01))
    assert summary.output_tokens_per_second == approx(100, rel=0.05)
    assert summary.peak_output_tokens_per_second == approx(100, rel=0.05)


@pytest.mark.parametrize("choices", [{"choices": []}, {"choices": None}, {}])
def test_late_usage_is_read_and_lengthens_nothing(choices):
    counts = {"prompt_tokens": 7, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 3}}
    record = record_of(0.1, delta("a"), 0.2, delta("b"), END, 0.5, sse({**choices, "usage": counts}), DONE)
    assert (record.prompt_tokens, record.cached_tokens, record.output_tokens) == (7, 3, 2)
    assert list(record.chunk_times) == approx([0.1, 0.3])
    assert (record.latency, record.ended_at - record.sent_at) == approx((0.3, 0.8))


def test_an_empty_delta_beside_the_usage_is_not_a_token():
    counts = sse({"choices": [{"delta": {"content": ""}}], "usage": {"completion_tokens": 5}})
    record = record_of(delta(" w"), 0.04, delta(" w" * 4), END, counts, DONE)
    assert list(record.chunk_tokens) == [1, 4]


def test_one_token_has_no_tpot():
    record = record_of(0.1, delta("a"), END, usage(1), DONE)
    assert (record.status, record.ttft, record.tpot) == ("ok", approx(0.1), None)


@pytest.mark.parametrize("stream", [False, True])
def test_a_whole_reply_has_only_latency_whatever_was_asked(stream):
    body = json.dumps({"choices": [{"message": {"content": "a b"}, "finish_reason": "stop"}]}).encode()
    record = record_of(b"\n", 0.1, body[:9], 0.2, body[9:], stream=stream)
    assert (record.text, record.ttft, record.tpot, record.latency) == ("a b", None, None, approx(0.3))
