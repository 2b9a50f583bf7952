"""Plotted values, against numbers that follow from how the subjects were made."""

import re

import numpy as np
import pytest
from attrs import evolve
from fakes import Numbered, Steady, virtual_run
from made_up import ideal, made_up
from pytest import approx
from report import subjects
from report.subjects import record, result

import llmperf_sdk as lp
from llmperf_sdk.report import figures


@pytest.fixture(scope="module")
def run():
    return figures(subjects.run())


def traces(figure, name):
    return [trace for trace in figure.data if trace.name == name]


def area(steps):
    return float(np.dot(np.diff(steps.x), steps.y[:-1]))


def bars(histogram):
    """The left edge, right edge and height of each that is not empty."""
    return [
        (x - width / 2, x + width / 2, y)
        for x, width, y in zip(histogram.x, histogram.width, histogram.y, strict=True)
    ]


def lines(figure, style, direction="x"):
    """Where its lines stand. An objective is a "dash", and a percentile a "dot"."""
    return [shape[f"{direction}0"] for shape in figure.layout.shapes if shape.line.dash == style]


def test_a_run_has_the_timeline_its_causes_and_six_plots_of_its_requests(run):
    assert list(run) == "timeline causes ttft latency tpot lengths ttft_by_prompt gap_by_position".split()


@pytest.mark.parametrize(
    ("metric", "shares"), [("ttft", {100: 75, 300: 25}), ("latency", {160: 75, 360: 25}), ("tpot", {20: 100})]
)
def test_distributions_are_shares_of_requests_by_milliseconds(run, metric, shares):
    found = bars(run[metric].data[0])
    assert sum(height for *_, height in found) == approx(100)
    for time, share in shares.items():
        assert sum(height for low, high, height in found if low <= time <= high) == approx(share)
    assert lines(run[metric], "dot") == approx([min(shares), max(shares), max(shares)])
    assert run[metric].layout.xaxis.title.text == "ms"


def test_a_runs_plots_have_its_objective(run):
    assert lines(run["ttft"], "dash") == lines(run["timeline"], "dash", "y") == [250]
    assert lines(run["ttft_by_prompt"], "dash", "y") == [250]
    assert lines(run["latency"], "dash") == []
    far = figures(made_up([0.1, 0.2], objectives=("latency <= 1",)))["latency"]
    assert far.layout.xaxis.range[0] < 100 < 1000 < far.layout.xaxis.range[1]


def test_the_wait_before_sending_is_drawn():
    drawn = figures(subjects.waiting())
    from_due, once_sent = drawn["ttft"].data
    assert (bars(from_due)[-1][1], bars(once_sent)[-1][0]) == approx((2020, 20), rel=0.01)
    assert lines(drawn["ttft"], "dot")[1] == approx(1820)
    assert (
        max(traces(drawn["timeline"], "ttft_from_due")[0].y) == max(drawn["ttft_by_prompt"].data[0].y) == 2020
    )
    assert area(traces(drawn["timeline"], "waiting to be sent")[0]) == approx(
        0.02 * sum(range(101)), rel=1e-4
    )


@pytest.mark.parametrize("kind", subjects.KINDS)
def test_every_hover_box_has_a_unit(kind):
    unit = re.compile(r"\} ?(ms|%|(output |prompt )?tokens|requests|times|streams|an hour)")
    for figure in figures(subjects.KINDS[kind]()).values():
        for trace in figure.data:
            assert trace.hoverinfo == "skip" or unit.search(trace.hovertemplate), trace.hovertemplate


def test_lengths_and_ttft_by_prompt(run):
    (bubbles,), (dots,) = run["lengths"].data, run["ttft_by_prompt"].data
    assert (bubbles.x, bubbles.y, bubbles.customdata) == ((100, 300), (4, 4), (60, 20))
    assert dots.x == dots.y == (100, 100, 100, 300) * 20


def test_gaps_stand_at_the_tokens_that_came_before(run):
    median = run["gap_by_position"].data[1]
    assert (median.x, median.y) == ((1, 2, 3), (10, 20, 30))
    chunked = result([record(n, n, [0.1, 0.15, 0.35], tokens=[2, 5, 1]) for n in range(3)])
    median = figures(chunked)["gap_by_position"].data[1]
    assert (median.x, median.y) == ((2, 7), (50, 200))


def test_the_timeline_accounts_for_every_token_and_every_second_in_flight(run):
    named = {trace.name: trace for trace in run["timeline"].data}
    assert area(named["output tokens/s"]) == approx(80 * 4)
    assert area(named["in flight"]) == approx(60 * 0.16 + 20 * 0.36, rel=1e-5)
    assert (named["latency"].x, named["latency"].y) == (tuple(range(80)), (160, 160, 160, 360) * 20)
    assert (named["server: waiting"].x, named["server: waiting"].y) == ((0, 40, 60), (0, 2, 3))
    assert named["server: KV cache in use"].y == (25, 25, 25)
    assert "server: running" not in named


def test_warm_up_is_shaded_and_left_out_of_the_distributions():
    backend = Steady(0.1, 0.1, slow={0: 5})
    drawn = figures(virtual_run(backend, Numbered(), lp.Concurrency(1), requests=20, warmup=1))
    assert max(drawn["ttft"].data[0].x) < 101
    shade = drawn["timeline"].layout.shapes[0]
    assert (shade.x0, shade.x1) == approx((0, 5.1), abs=1e-6)


def test_failures_are_on_the_timeline_and_timeouts_mark_the_tail():
    backend = Steady(0.1, 0.1, slow={3: 9, 5: 9})
    drawn = figures(virtual_run(backend, Numbered(), lp.Concurrency(1), requests=20, timeout=1))
    assert sum(traces(drawn["timeline"], "failed, cancelled or dropped")[0].y[:-1]) == 2
    assert "p90 ≥200" in drawn["latency"].layout.title.subtitle.text


def test_without_streaming_there_is_no_first_token_to_plot():
    whole = {"ttft": None, "chunk_times": (), "chunk_tokens": ()}
    drawn = figures(result([record(n, n, [0.5], tokens=[8], **whole) for n in range(20)]))
    assert list(drawn) == ["timeline", "causes", "latency", "lengths"]
    assert area(traces(drawn["timeline"], "output tokens/s")[0]) == approx(160)


def test_unknown_token_counts_are_not_plotted_as_zero():
    uncounted = {"output_tokens": None, "chunk_tokens": (), "prompt_tokens": None, "tpot": None}
    drawn = figures(result([record(n, n, [0.1, 0.2], **uncounted) for n in range(20)]))
    assert list(drawn) == ["timeline", "causes", "ttft", "latency", "gap_by_position"]
    assert traces(drawn["timeline"], "output tokens/s") == []
    assert drawn["gap_by_position"].layout.xaxis.title.text == "chunks before the gap"


def test_a_long_run_is_sampled_and_says_so_but_its_histogram_is_whole():
    drawn = figures(made_up([1.0] * 9999 + [2.0]))
    assert len(traces(drawn["timeline"], "latency")[0].x) == 3000
    assert "3,000 of 10,000" in drawn["timeline"].layout.title.subtitle.text
    assert bars(drawn["latency"].data[0])[-1][2] == approx(0.01)


def test_a_comparison_draws_ratios_with_their_intervals_and_both_sides():
    drawn = figures(comparison := subjects.comparison())
    rows = [text.strip() for text in drawn["ratios"].layout.yaxis.ticktext]
    (worse,) = traces(drawn["ratios"], "worse")
    ratios = {rows[int(row)]: ratio for ratio, row in zip(worse.x, worse.y, strict=True)}
    assert (ratios["ttft.p50"], ratios["requests_per_second"]) == approx((1.5, 1 / 1.5))
    ends = (worse.x[0] - worse.error_x.arrayminus[0], worse.x[0] + worse.error_x.array[0])
    assert ends == approx(comparison["ttft.p50"].interval)
    old, new = drawn["latency"].data
    assert (old.name, new.name, old.width[0]) == ("old", "new", new.width[0])
    means = [sum((low + high) / 2 * share / 100 for low, high, share in bars(side)) for side in (old, new)]
    assert means == approx([1000 * np.exp(0.25**2 / 2), 1500 * np.exp(0.25**2 / 2)], rel=0.01)


def test_a_ratio_with_no_interval_gets_no_bar():
    drawn = figures(lp.compare(made_up(ideal(40)), made_up(ideal(40, 2))))["ratios"]
    p99 = drawn.layout.yaxis.ticktext.index("ttft.p99 ")
    assert [trace.error_x.visible for trace in drawn.data if p99 in trace.y] == [False]
    assert "no interval" in drawn.layout.title.subtitle.text


def test_sweeps_are_compared_cell_by_cell_and_never_pooled():
    drawn = figures(lp.compare(subjects.sweep(), subjects.sweep()))
    assert list(drawn) == ["ratios"]
    assert {ratio for trace in drawn["ratios"].data for ratio in trace.x} == {1}


def test_a_sweep_has_its_curve_with_the_objective():
    curve = figures(subjects.sweep())["curve"]
    ttft, latency = traces(curve, "small, 100 in, 11 out")
    assert ttft.x == latency.x == approx((11 / 0.2, 22 / 0.3))
    assert (ttft.y, latency.y) == ((100, 200), (200, 300))
    assert (ttft.marker.symbol, ttft.text) == (("circle", "x"), ("1", "2"))
    assert [line.y0 for line in curve.layout.shapes] == [150]
    assert "ttft.p50 ≤ 150 ms" in curve.layout.title.subtitle.text


def test_a_sweep_has_a_grid_for_each_load_with_the_fitted_lines():
    drawn = figures(subjects.sweep())
    assert list(drawn) == ["frontier", "curve", "grid: small, concurrency 1", "grid: small, concurrency 2"]
    dots, line = traces(drawn["grid: small, concurrency 2"], "100 in")
    assert (dots.x, dots.y) == ((1, 11), (200, 300))
    assert line.y == approx([200 + 10 * (tokens - 1) for tokens in line.x], rel=1e-4)


def test_replies_that_stopped_short_stay_out_of_the_grid():
    one = subjects.sweep().select(concurrency=1)
    short = evolve(one[1], result=subjects.steady(1, 0.05, 3))
    dots = traces(figures(evolve(one, cells=(one[0], short, *one[2:])))["grid"], "50 in")[0]
    assert dots.x == (1,)


def test_a_search_shows_its_trials_and_the_run_at_capacity():
    drawn = figures(subjects.capacity())
    ttft = drawn["levels"].data[0]
    assert (ttft.x, ttft.y) == ((1, 2, 3, 4), (40, 80, 120, 160))
    assert ttft.marker.symbol == ("circle", "circle", "circle", "x")
    assert drawn["curve"].data[0].x == approx([5 * n / (0.04 * n + 0.04) for n in (1, 2, 3, 4)])
    assert set(drawn["ttft_by_prompt"].data[0].y) == {120}


def test_the_frontier_joins_the_unbeaten_cells_and_names_their_loads():
    figure = figures(subjects.rivals())["frontier"]
    (line,), (big,) = traces(figure, "frontier"), traces(figure, "big, chat")
    assert line.text == ("4", "2", "1") * 2
    assert line.x == approx([1000 / tpot for tpot in (13, 11, 10, 5, 3, 2)], rel=1e-6)
    assert big.y == approx([11 * n / (0.06 * n + 0.01) / 4 for n in (1, 2, 4)], rel=1e-6)
    assert big.marker.symbol == ("circle", "circle", "x")
    assert "frontier" not in figures(subjects.sweep().select(concurrency=1))


def test_a_sizing_has_capacities_costs_and_every_searchs_levels():
    drawn = figures(subjects.sizing())
    assert [(mark.name, mark.x, mark.error_x.array) for mark in drawn["capacities"].data] == [
        ("big", (3,), (1,)),
        ("small", (2,), (1,)),
    ]
    assert [(mark.name, mark.x) for mark in drawn["cost"].data] == [("big", (16,)), ("small", (12,))]
    assert traces(drawn["levels"], "slow")[0].y == (200, 400, 600, 800)
    assert list(figures(subjects.sizing(None))) == ["capacities", "levels"]


def test_a_trend_marks_the_run_where_a_change_began():
    drawn = figures(past := subjects.history())
    assert list(drawn) == [f"trend: {metric}" for metric in past.metrics]
    figure = drawn["trend: latency.p50"]
    assert figure.data[0].y == approx([1000] * 7 + [1200] * 5, rel=0.003)
    (mark,) = traces(figure, "worse")
    assert (mark.x, mark.hovertext, lines(figure, "dot")) == ((8,), ("commit=c7",), [8])
    assert lines(figures(past[:7])["trend: latency.p50"], "dot") == []
