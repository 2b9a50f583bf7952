"""The metrics that are compared, and each one's estimate for a side."""

from collections.abc import Sequence
from statistics import fmean, geometric_mean

import numpy as np
from attrs import evolve, frozen

from llmperf_sdk._compare import inference
from llmperf_sdk._compare.inference import BLOCKS, FEWEST_REQUESTS, Estimate
from llmperf_sdk._core.results.arrays import FloatArray
from llmperf_sdk._core.results.columns import Columns, not_nan
from llmperf_sdk._core.results.distribution import PERCENTILES
from llmperf_sdk._core.results.metrics import RATE_METRICS, REQUEST_METRICS, TOKEN_FIGURES, values_of
from llmperf_sdk._core.results.objective import ERROR_RATE, as_objective, without_floors
from llmperf_sdk._core.results.rates import at_their_ends, totals_by_step
from llmperf_sdk._result import Result, data_of

_COMPARED = {name: metric.unit for name, metric in REQUEST_METRICS.items() if metric.compared}
TIMES = tuple(name for name, unit in _COMPARED.items() if unit == "seconds")
LENGTHS = tuple(f"{name}.mean" for name, unit in _COMPARED.items() if unit == "tokens")
RATES = tuple(name for name, metric in RATE_METRICS.items() if metric.compared)
METRICS = (
    *(f"{time}.{statistic}" for time in TIMES for statistic in ("mean", *PERCENTILES)),
    *RATES,
    *LENGTHS,
)
_MOST_GAPS = 2**23


def is_in_tokens(metric: str) -> bool:
    return metric.partition(".")[0] in TOKEN_FIGURES


def goodput_limits(run: Result) -> dict[str, float]:
    """Return the limit on each time that a request must keep to count in goodput, whatever the statistic."""
    limits: dict[str, float] = {}
    for goal in map(as_objective, without_floors(run.settings.objectives)):
        if (name := goal.metric.partition(".")[0]) != ERROR_RATE:
            limits[name] = min(goal.limit, limits.get(name, goal.limit))
    return limits


@frozen
class Figure:
    """One metric of one side."""

    value: float | None
    estimate: Estimate | None = None
    lower_bound: bool = False
    requests: int = 0


class Side:
    """One run, or repeats of it."""

    def __init__(self, name: str, runs: Sequence[Result]) -> None:
        self.name, self.runs = name, tuple(runs)
        self._figures: dict[str, Figure] = {}
        self._series: tuple[str, FloatArray, FloatArray] | None = None

    def figure(self, metric: str) -> Figure:
        if metric not in self._figures:
            self._figures[metric] = self._measure(metric)
        return self._figures[metric]

    def values(self, name: str) -> FloatArray:
        """Return a metric's value for each measured request of every repeat that has one."""
        values = np.concatenate([values_of(name, data_of(run).measured) for run in self.runs])
        return values[not_nan(values)]

    def _measure(self, metric: str) -> Figure:
        name, _, statistic = metric.partition(".")
        parts = [getattr(run.summary, name) for run in self.runs]
        values = [getattr(part, statistic) for part in parts] if statistic else parts
        if None in values:
            return Figure(None)
        bound = bool(statistic) and any(statistic in part.lower_bounds for part in parts)
        requests = sum(run.summary.succeeded for run in self.runs)
        if min(values) <= 0:
            return Figure(fmean(values), None, bound, requests)
        estimate = None
        if metric not in LENGTHS and all(run.records for run in self.runs):
            estimate = (
                inference.of_repeats(values)
                if len(values) > 1
                else self._estimate_within_run(name, statistic, *values)
            )
        return Figure(geometric_mean(values) if len(values) > 1 else values[0], estimate, bound, requests)

    def _estimate_within_run(self, name: str, statistic: str, value: float) -> Estimate | None:
        (run,) = self.runs
        ok = data_of(run).measured
        if len(ok) < FEWEST_REQUESTS:
            return None
        if name in RATES:
            return inference.of_rate(value, _done_by_block(run, name))
        if self._series is None or self._series[0] != name:  # a metric's statistics come one after another
            values = _gaps_in_order(ok) if REQUEST_METRICS[name].over == "chunks" else values_of(name, ok)
            values = values[not_nan(values)]
            self._series = name, values, np.sort(values)
        _, values, ordered = self._series
        if len(values) < FEWEST_REQUESTS:
            return None
        if statistic == "mean":
            return Estimate(value, inference.of_mean(values).half_widths)
        return Estimate(value, inference.of_percentile(values, ordered, PERCENTILES[statistic]).half_widths)


def _gaps_in_order(ok: Columns) -> FloatArray:
    """Return the gaps between chunks, in the order of sending.

    A very long run gives only those of every nth request. That can only widen an interval.
    """
    some = ok[:: int(ok.chunks.sum() // _MOST_GAPS) + 1]
    rows, gaps = (np.concatenate(batches) for batches in zip(*some.each_gap(), strict=True))
    return np.asarray(gaps if (rows[1:] >= rows[:-1]).all() else gaps[np.argsort(rows, kind="stable")])


def _done_by_block(run: Result, rate: str) -> FloatArray:
    """Return the amount done in each of the window's equal blocks."""
    data = data_of(run)
    assert data.window  # or there would be no rate
    window = data.window.for_rates
    # Work that was spread over neighbouring blocks would hide the variance between them.
    traffic = data.traffic(evolve(window, is_closed_loop=False, rate_began_at=None))
    work = at_their_ends(RATE_METRICS[rate].work(traffic))
    return totals_by_step(work, window, window.length / BLOCKS * (1 + 1e-9))[:BLOCKS]
