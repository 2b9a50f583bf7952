import math

import numpy as np
import pytest
from fakes import Numbered, Steady, Words, codes, near, play, scripted, virtual_run

import llmperf_sdk as lp
from llmperf_sdk import types

ONE = lp.Concurrency(1)
FOUR = " a b c d"


def end(at, reason="length", **usage):
    return (at, "finish", reason, usage)


@pytest.mark.parametrize(("tokenizer", "count"), [(Words(), None), (Words(), 9)])
def test_tpot_counts_tokens_not_chunks(tokenizer, count):
    steps = [(50, "text", " a"), (90, "text", FOUR), (130, "text", FOUR), end(180, output_tokens=count)]
    (record,) = play(*steps, tokenizer=tokenizer).records
    assert (record.ttft, record.tpot, record.latency, record.ended_at) == near((0.05, 0.01, 0.13, 0.18))
    assert (record.output_tokens, record.output_counted_by) == (9, "server" if count else "tokenizer")


def test_running_totals_give_each_chunk_its_tokens():
    steps = [(10, "text", "a"), (10, "usage", None, {"output_tokens": 5}), (40, "text", "long text")]
    (record,) = play(*steps, (40, "usage", None, {"output_tokens": 8}), end(40)).records
    assert (list(record.chunk_tokens), record.tpot) == ([5, 3], near(0.01))


@pytest.mark.parametrize(("lengths", "tokens"), [((1, 1, 90), [1, 1, 2]), ((90, 1, 1), [2, 1, 1])])
def test_every_chunk_holds_a_token_however_short(lengths, tokens):
    result = play(*[(1, "text", "x" * length) for length in lengths], end(1, output_tokens=4))
    assert list(result.records[0].chunk_tokens) == tokens


def test_four_tokens_a_chunk():
    steps = [(40 * n, "text", FOUR) for n in range(1, 26)]
    summary = play(*steps, end(1000, output_tokens=100)).summary
    assert (summary.chunk_gap.count, summary.chunk_gap.max, summary.tpot.p50) == near((24, 0.04, 0.01))
    assert (summary.output_tokens_per_second, summary.peak_output_tokens_per_second) == near((100, 100))


@pytest.mark.parametrize(
    ("piece", "last", "tpot"),
    [
        (" a", end(30, "stop", output_tokens=4), 0.01),
        (" a", end(30, "stop", output_tokens=3), 0.01),
        (" a b", end(30, "stop", output_tokens=7), 0.005),
        (" a b", end(30, "stop", output_tokens=6), 0.005),
        (" a", end(30, output_tokens=93, reasoning_tokens=90), 0.01),
        (" a", end(30, "stop", output_tokens=94, reasoning_tokens=90), 0.01),
    ],
)
def test_tpot_leaves_out_the_end_token_and_hidden_reasoning(piece, last, tpot):
    result = play(*[(at, "text", piece) for at in (10, 20, 30)], last, tokenizer=Words())
    assert result.records[0].tpot == near(tpot)
    assert result.summary.output_tokens_per_second == near(last[3]["output_tokens"] / 0.03)


def test_first_output_may_be_reasoning_or_a_tool_call_but_not_empty():
    steps = [(5, "text", ""), (10, "reasoning", "so then"), (30, "tool_call", None, {"name": "f"})]
    (record,) = play(*steps, (40, "text", "hi"), end(40), tokenizer=Words()).records
    assert (record.ttft, record.time_to_answer) == near((0.01, 0.03))
    assert (record.output_tokens, record.reasoning_tokens, record.tool_calls[0].name) == (4, 2, "f")


def test_times_count_from_sent():
    (record,) = play((20, "sent", None), (30, "text", "a"), end(30, output_tokens=1)).records
    assert (record.sent_at, record.ttft, record.tpot) == (near(0.02), near(0.01), None)


def test_without_streaming_there_is_only_latency():
    result = play((10, "text", "a"), (10, "text", "b"), end(10, output_tokens=2), stream=False)
    (record,) = result.records
    assert (record.ttft, record.tpot, record.latency) == (None, None, near(0.01))
    assert "not_streamed" not in codes(result)


def test_a_character_split_between_chunks_is_whole():
    (record,) = play((1, "text", "\ud83d"), (2, "text", "\ude00\ud800"), end(2)).records
    assert record.text == "\U0001f600\ufffd"


def test_only_tokens_inside_the_window_count():
    # The first request's tokens come at 1, 2, ... 100 ms, and the second's at 101, 102, ...
    result = virtual_run(Steady(0.001, 0.001, 100), Numbered(), lp.Concurrency(1, ramp=0.09), duration=0.25)
    summary = result.summary
    assert (summary.window, summary.output_tokens_per_second) == near((0.25, (10 + 100 + 100 + 40) / 0.25))
    assert (summary.succeeded, summary.ttft.count) == (4, 3)


def test_failures_miss_goodput_and_their_tokens_stay_apart():
    # Requests end at 20, 60, 110 (timed out after one token) and 130 ms.
    backend = Steady(slow={1: 0.03, 2: 0.045}, prompt_tokens=7)
    summary = virtual_run(
        backend, Numbered(tokenizer=Words()), ONE, duration=0.13, timeout=0.05, objectives="ttft<=20ms"
    ).summary
    assert (summary.requests_per_second, summary.goodput) == near((3 / 0.13, 2 / 0.13))
    assert (summary.output_tokens_per_second, summary.prompt_tokens_per_second) == near((6 / 0.13, 21 / 0.13))
    assert summary.failed_output_tokens_per_second == near(1 / 0.13)
    assert summary.concurrency == near(1)


def test_a_short_window_falls_back_to_the_whole_run():
    result = virtual_run(Steady(), Numbered(4), lp.Concurrency(2))
    assert (result.summary.window, result.summary.output_tokens_per_second) == near((0.04, 200))
    assert "short_window" in codes(result)


def test_chunk_gaps_never_span_requests():
    gaps = virtual_run(Steady(0.05, 0.01, 3), Numbered(3), ONE).summary.chunk_gap
    assert (gaps.count, gaps.min, gaps.max) == near((6, 0.01, 0.01))


def test_a_run_of_failures_has_a_summary():
    result = virtual_run(scripted((1, "fail", "500")), Numbered(5), ONE)
    assert (result.summary.errors, result.summary.latency) == ({"server": 5}, lp.Distribution())
    assert "0 succeeded, 5 failed" in str(result)


def latency_of(values):
    records = (lp.RequestRecord(index=n, status="ok", latency=value) for n, value in enumerate(values))
    return lp.Result(settings=types.Settings(), records=tuple(records)).summary.latency


def test_statistics_match_numpy():
    values = np.random.default_rng(0).lognormal(size=137)
    got = latency_of(values)
    assert [got.min, got.p50, got.p90, got.p99, got.max] == near(np.percentile(values, [0, 50, 90, 99, 100]))
    assert (got.count, got.mean) == near((137, values.mean()))


@pytest.mark.parametrize("n", [1, 5, 6, 100, 700])
def test_intervals_are_the_binomial_order_statistics(n):
    intervals = latency_of(range(1, n + 1)).intervals
    for name, q in {"p50": 0.5, "p90": 0.9, "p99": 0.99}.items():
        below = np.cumsum([math.comb(n, k) * q**k * (1 - q) ** (n - k) for k in range(n + 1)])
        low, high = (below < 0.025).sum(), (below < 0.975).sum() + 1
        assert intervals[name] == (low or None, high if high <= n else None)


@pytest.mark.parametrize(("name", "needed"), [("p90", 64), ("p99", 662)])
def test_too_few_samples(name, needed):
    assert name in latency_of(range(needed - 1)).too_few
    assert name not in latency_of(range(needed)).too_few
