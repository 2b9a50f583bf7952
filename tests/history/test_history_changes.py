import runpy
from pathlib import Path

import numpy as np
import pytest
from histories import history_at, run_at, runs_at

import llmperf_sdk as lp


def found(past, metric="ttft.p90"):
    return [(change.tags["commit"], round(change.ratio, 2)) for change in past.changes(metric)]


@pytest.mark.parametrize(
    ("levels", "changes"),
    [
        ([1] * 8 + [1.1] * 8, [("c8", 1.1)]),
        ([1, 1, 2, 2], [("c2", 2)]),
        ([1] * 6 + [1.2] * 6 + [1.8] * 6, [("c6", 1.2), ("c12", 1.5)]),
        ([1] * 6 + [1.2] + [1.8] * 6, [("c6", 1.2), ("c7", 1.5)]),
        ([1] * 6 + [1.25] * 2 + [1] * 6, [("c6", 1.25), ("c8", 0.8)]),
        ([1] * 6 + [3] + [1.5] * 6, [("c6", 1.5)]),
        ([1, 1, 9, 1, 1, 1, 1.2, 1.2, 0.1, 1.2, 1.2, 1.2], [("c6", 1.2)]),
        ([1] * 40 + [1.008] * 40, []),
        ([1], []),
        ([1, 2], []),
    ],
)
def test_steps_are_found_where_they_were_put(levels, changes):
    assert found(history_at(levels)) == changes


@pytest.mark.parametrize("place", [0, 1, 6, 10, 11])
@pytest.mark.parametrize("scale", [0.2, 1.1, 50])
def test_one_outlying_run_is_no_change(place, scale):
    levels = np.ones(12)
    levels[place] = scale
    assert found(history_at(levels, noise=0.01)) == []


def test_a_change_has_its_levels_and_its_direction():
    past = history_at([1] * 10 + [1.25] * 10, noise=0.02)
    (latency,), (rate,) = past.changes("latency.p50"), past.changes("requests_per_second")
    assert (latency.index, latency.name, latency.verdict) == (10, "run 11 (commit=c10)", "worse")
    assert (latency.before, latency.after) == pytest.approx((1, 1.25), rel=0.02)
    assert 1.2 < latency.interval[0] < 1.25 < latency.interval[1] < 1.3
    assert (rate.ratio, rate.verdict) == (pytest.approx(0.8, rel=0.02), "worse")
    assert [change.verdict for change in history_at([2] * 4 + [1] * 4).changes("ttft.p50")] == ["better"]


def test_runs_that_failed_requests_make_no_change_and_keep_their_places():
    runs = runs_at([1] * 10 + [1.3] * 4)
    runs[3:6] = [run_at(day, 0.5, failed=10) for day in (3, 4, 5)]
    past = lp.history(runs)
    assert [change.index for change in past.changes("ttft.p90")] == [10]
    assert past.values("latency.p50")[2:7] == [pytest.approx(1), None, None, None, pytest.approx(1)]
    assert list(past.left_out("ttft.p90")) == [3, 4, 5]


def test_a_figure_that_no_run_shows_is_an_error_and_not_an_empty_list():
    past = history_at([1] * 4)
    with pytest.raises(lp.LLMPerfError, match="prompt_tokens was not measured"):
        past.changes("prompt_tokens.mean")
    with pytest.raises(lp.ConfigError, match=r"did you mean 'ttft\.p90'"):
        past.changes("ttft.p900")


def test_runs_that_are_all_too_short_for_a_percentile_show_a_step_but_pass_no_gate():
    past = history_at([1] * 5 + [1.5] * 5, size=5)
    assert found(past) == [("c5", 1.5)]
    assert [part.gate("ttft.p90 > 10%").decision for part in (past[:5], past)] == ["inconclusive", "worse"]


@pytest.mark.heavy
def test_the_promised_error_rates_hold():
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/history.py"))
    random = np.random.default_rng(2026)
    assert np.mean([benchmark["step"](random)["within one run"] for _ in range(100)]) >= 0.9
    assert np.mean([benchmark["flat"](random)["any alarm"] for _ in range(200)]) <= 0.05
