"""A model makes one token each step. However its server disguises them, a figure is right or unknown."""

import math
from dataclasses import dataclass
from itertools import pairwise

import pytest
from fakes import codes
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytest import approx
from replay import Words, replay
from scripted import DONE, delta, sse, usage

import llmperf_sdk as lp

PREFILL, STEP = 0.2, 0.0097


@dataclass
class Disguise:
    shown: int = 250
    hidden_first: int = 0
    """Tokens before the first that shows: hidden reasoning, or special tokens."""
    reports_hidden: bool = False
    opens_with_newline: bool = False
    """One token shows before those."""
    markup: int = 0
    """Tokens that never show, in the middle."""
    blank_every: int = 0
    sends_blanks: bool = False
    per_chunk: int = 1
    per_flush: int = 1
    """Chunks that a proxy holds back, and passes on together."""
    held_first: int = 0
    """Chunks that it holds back at the start, and then passes on a millisecond apart."""
    flush_period: float = 0
    """Seconds between the writes of a proxy that has only a timer."""
    has_usage: bool = True
    running_count: bool = False
    end_token: bool = False
    has_tokenizer: bool = True


def tokens_of(it):
    words = ["" if it.blank_every and n % it.blank_every == 2 else " w" for n in range(it.shown)]
    half = it.shown // 2
    opening = [" n"] * it.opens_with_newline + [None] * it.hidden_first
    return opening + words[:half] + [None] * it.markup + words[half:]


def steps_of(it):
    tokens, steps, chunk, held = tokens_of(it), [PREFILL - STEP], [], []
    for made, token in enumerate(tokens, 1):
        steps.append(STEP)
        if token is not None:
            chunk.append(token)
        is_last = made == len(tokens)
        if chunk and (len(chunk) == it.per_chunk or is_last):
            text, chunk = "".join(chunk), []
            count = {"usage": {"prompt_tokens": 5, "completion_tokens": made}} if it.running_count else {}
            if text or it.sends_blanks:
                held.append(sse({"choices": [{"index": 0, "delta": {"content": text}}], **count}))
        if held and (len(held) == it.per_flush or is_last):
            steps.append(b"".join(held))
            held = []
    if it.held_first:
        steps = held_back(steps, it.held_first)
    if it.flush_period:
        steps = on_a_timer(steps, it.flush_period)
    details = (
        {"completion_tokens_details": {"reasoning_tokens": it.hidden_first}} if it.reports_hidden else {}
    )
    end = delta(finish="stop" if it.end_token else "length")
    end += usage(len(tokens) + it.end_token, **details) if it.has_usage else b""
    return [*steps, STEP * it.end_token, end, DONE]


def writes_of(steps):
    writes, now = [], 0.0
    for step in steps:
        if isinstance(step, bytes):
            writes.append((now, step))
        else:
            now += step
    return writes


def steps_for(writes):
    return [step for (before, _), (at, data) in pairwise([(0, b""), *writes]) for step in (at - before, data)]


def held_back(steps, count):
    writes = writes_of(steps)
    released_at = writes[:count][-1][0]
    return steps_for((max(at, released_at + number / 1000), data) for number, (at, data) in enumerate(writes))


def on_a_timer(steps, period):
    return steps_for((math.ceil(at / period) * period, data) for at, data in writes_of(steps))


def measured(it):
    request = lp.Request("hi", output_tokens=len(tokens_of(it)) + 100 * it.end_token)
    return replay(steps_of(it), request=request, tokenizer=Words() if it.has_tokenizer else None).summary


@settings(max_examples=100)
@given(
    st.builds(
        Disguise,
        shown=st.sampled_from([60, 121, 250]),
        hidden_first=st.sampled_from([0, 0, 1, 15, 150]),
        reports_hidden=st.booleans(),
        opens_with_newline=st.booleans(),
        markup=st.sampled_from([0, 0, 6, 40]),
        blank_every=st.sampled_from([0, 0, 5, 20]),
        sends_blanks=st.booleans(),
        per_chunk=st.sampled_from([1, 1, 3, 8]),
        per_flush=st.sampled_from([1, 1, 4, 16, 1000]),
        held_first=st.sampled_from([0, 0, 0, 5, 20, 1000]),
        running_count=st.booleans(),
        end_token=st.booleans(),
        has_tokenizer=st.booleans(),
    )
)
@example(Disguise(held_first=1000))
@example(Disguise(hidden_first=15, blank_every=5, sends_blanks=True, per_flush=4, has_tokenizer=False))
@example(Disguise(hidden_first=150, per_chunk=3, has_tokenizer=False))
def test_each_figure_is_within_three_percent_or_unknown(it):
    summary = measured(it)
    assert summary.tpot.p50 in (None, approx(STEP, rel=0.03))
    if it.shown > 200:  # so that a whole second is spent on output
        assert summary.peak_output_tokens_per_second in (None, approx(1 / STEP, rel=0.03))
    assert summary.output_tokens.max == len(tokens_of(it)) + it.end_token


@settings(max_examples=30)
@given(
    st.sampled_from(
        [
            Disguise(hidden_first=150),
            Disguise(hidden_first=150, reports_hidden=True, has_tokenizer=False),
            Disguise(hidden_first=150, reports_hidden=True, opens_with_newline=True),
            Disguise(held_first=30),
            Disguise(held_first=150, has_tokenizer=False),
            Disguise(markup=40),
            Disguise(blank_every=5),
            Disguise(blank_every=5, sends_blanks=True, has_tokenizer=False),
            Disguise(per_chunk=8),
            Disguise(per_chunk=8, running_count=True, has_tokenizer=False),
            Disguise(per_flush=16, has_tokenizer=False),
            Disguise(shown=60, flush_period=0.11),
            Disguise(shown=121, flush_period=0.25, has_tokenizer=False),
            Disguise(blank_every=5, sends_blanks=True, has_usage=False),
            Disguise(shown=5, end_token=True, has_tokenizer=False),
        ]
    )
)
def test_one_disguise_alone_is_seen_through(it):
    assert measured(it).tpot.p50 == approx(STEP, rel=0.03)


@settings(max_examples=30)
@given(st.integers(41, 120), st.sampled_from([0.03, 0.07, 0.11, 0.15]))
def test_the_wait_for_a_proxys_timer_is_no_time_per_token(shown, period):
    tpot = measured(Disguise(shown=shown, flush_period=period)).tpot.p50
    assert tpot in (None, approx(STEP, rel=max(0.03, 2 / shown)))


@pytest.mark.parametrize(
    "bunches",
    [
        [(0.02, 2)] * 30 + [(2.0, 2)],  # a stall before the last
        [(0.03, size) for size in (2, 5, 3, 5, 2, 4) * 3 + (1,)],  # speculative decoding
        [(0.16, 16)],
    ],
)
def test_a_late_last_bunch_counts_where_no_timer_shows(bunches):
    steps = [PREFILL, delta(" w"), *(step for gap, size in bunches for step in (gap, delta(" w") * size))]
    seconds, tokens = map(sum, zip(*bunches, strict=True))
    (record,) = replay([*steps, delta(finish="length"), usage(tokens + 1), DONE]).records
    assert record.tpot == approx(seconds / tokens)


def test_keep_alives_are_no_tokens():
    five_tokens = [STEP, delta(" w")] * 4 + [STEP / 2, delta(""), STEP / 2, delta(" w")]
    (record,) = replay([*five_tokens * 10, delta(finish="stop"), DONE], tokenizer=Words()).records
    assert (record.output_tokens, record.tpot) == (50, approx(STEP))


def test_blank_events_that_may_have_been_uncounted_tokens_give_no_tpot():
    summary = measured(Disguise(blank_every=5, sends_blanks=True, has_usage=False, end_token=True))
    assert (summary.output_tokens.max, summary.tpot.p50) == (200, None)


def test_a_first_token_with_no_text_is_output_if_the_running_count_shows_it():
    def event(text, count):
        return sse(
            {"choices": [{"index": 0, "delta": {"content": text}}], "usage": {"completion_tokens": count}}
        )

    steps = [0.1, event("", 1), 0.38, event(" w" * 19, 20), delta(finish="length"), DONE]
    (record,) = replay(steps).records
    assert (record.ttft, record.tpot) == approx((0.1, 0.02))


@pytest.mark.parametrize(("reasoning_chunks", "counted"), [(0, 25), (6, 76)])
def test_a_count_that_the_text_contradicts_gives_no_tpot(reasoning_chunks, counted):
    """Of 100 tokens, one gateway counts the chunks, and another leaves out the reasoning."""
    steps = [PREFILL]
    for number in range(25):
        field = "reasoning_content" if number < reasoning_chunks else "content"
        steps += [4 * STEP, sse({"choices": [{"index": 0, "delta": {field: " word" * 4}}]})]
    (record,) = replay([*steps, delta(finish="length"), usage(counted), DONE], tokenizer=Words()).records
    assert (record.status, record.tpot) == ("ok", None)


@pytest.mark.parametrize("count", [{}, {"usage": {"completion_tokens": 1}}])
def test_a_reply_that_stops_of_itself_with_no_output_fails(count):
    blank = sse({"choices": [{"index": 0, "delta": {"content": ""}}], **count})
    (record,) = replay([blank, STEP, delta(finish="stop"), usage(1), DONE]).records
    assert (record.status, record.error_kind) == ("failed", "server")


@pytest.mark.parametrize(
    "event",
    [
        {"choices": [{"index": 0, "delta": {"content": " w"}, "error": {"code": 502, "message": "it died"}}]},
        {"code": 500, "message": "it died"},
        {"detail": "it died"},
    ],
)
def test_an_error_in_the_stream_fails_the_reply_although_the_end_marker_follows(event):
    (record,) = replay([delta(" w"), STEP, delta(" w"), STEP, sse(event), STEP, DONE]).records
    assert (record.status, record.error_kind, record.error) == ("failed", "server", "it died")


def test_more_cached_tokens_than_the_prompt_has_reach_no_cost():
    counts = usage(1, 100, prompt_tokens_details={"cached_tokens": 900})
    result = replay([delta("a"), delta(finish="length"), counts, DONE])
    priced = result.reassess(prices={"input": 1e6, "cached": 0, "output": 0})
    assert result.records[0].cached_tokens is None
    assert priced.summary.cost_per_request in (None, 100)


@pytest.mark.parametrize(
    ("counts", "seconds", "billed"),
    [
        (usage(100_000), 1, 20),
        (usage(3_000), 10, 3_000),  # it had the time to think past the limit
        (usage(100_000, completion_tokens_details={"reasoning_tokens": 99_980}), 1, 100_000),
    ],
)
def test_a_count_that_limit_text_and_time_all_deny_reaches_no_cost(counts, seconds, billed):
    steps = [seconds, *[delta(" w"), STEP] * 20, delta(finish="length"), counts, DONE]
    result = replay(steps, request=lp.Request("hi", output_tokens=20), tokenizer=Words())
    priced = result.reassess(prices={"input": 0, "output": 1e6})
    assert (result.records[0].output_tokens, priced.summary.cost_per_request) == (billed, billed)
    assert ("impossible_count" in codes(result)) == (billed == 20)


def test_a_summary_that_came_during_hidden_reasoning_gives_no_tpot():
    thought = sse({"choices": [{"index": 0, "delta": {"reasoning_content": " t"}}]})
    steps = [*[3 * STEP, thought] * 30, *[STEP, delta(" w")] * 20, delta(finish="length"), usage(110), DONE]
    assert replay(steps, tokenizer=Words()).records[0].tpot is None


def test_a_reply_that_reached_its_limit_with_no_token_fails():
    (record,) = replay([delta(finish="length"), usage(0), DONE]).records
    assert (record.status, record.error_kind) == ("failed", "server")


@pytest.mark.parametrize(
    "counts", [{"prompt_tokens": 4_000_000_000}, {"prompt_tokens_details": {"cached_tokens": 60}}]
)
def test_an_impossible_count_of_the_prompt_reaches_no_cost(counts):
    end = sse({"choices": [], "usage": {"completion_tokens": 1, **counts}})
    result = replay(
        [delta("a"), delta(finish="length"), end, DONE], request=lp.Request("hi", prompt_tokens=32)
    )
    assert result.reassess(prices={"input": 1e6, "cached": 0, "output": 0}).summary.cost_per_request == 32
