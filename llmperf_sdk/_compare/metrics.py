"""The metrics that are compared, and each one's estimate for a side."""

from collections.abc import Sequence
from statistics import fmean, geometric_mean

import numpy as np
from attrs import frozen

from llmperf_sdk._compare import inference
from llmperf_sdk._compare.inference import BLOCKS, FEWEST_REQUESTS, Estimate
from llmperf_sdk._results.columns import Columns, Values, known
from llmperf_sdk._results.distribution import PERCENTILES
from llmperf_sdk._results.objective import as_objective, meets_all
from llmperf_sdk._results.rates import tokens_by_second
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.window import measured

TIMES = ("ttft", "tpot", "latency", "chunk_gap", "time_to_answer", "ttft_from_due", "latency_from_due")
RATES = ("output_tokens_per_second", "requests_per_second", "goodput")
LENGTHS = ("prompt_tokens.mean", "output_tokens.mean")
METRICS = (
    *(f"{time}.{statistic}" for time in TIMES for statistic in ("mean", *PERCENTILES)),
    *RATES,
    *LENGTHS,
)
_MOST_GAPS = 2**23


def is_in_tokens(metric: str) -> bool:
    return "tokens" in metric or metric.startswith("tpot")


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
        self._series: tuple[str, Values, Values] | None = None

    def figure(self, metric: str) -> Figure:
        if metric not in self._figures:
            self._figures[metric] = self._measure(metric)
        return self._figures[metric]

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
                inference.of_repeats(values) if len(values) > 1 else self._within(name, statistic, *values)
            )
        return Figure(geometric_mean(values) if len(values) > 1 else values[0], estimate, bound, requests)

    def _within(self, name: str, statistic: str, value: float) -> Estimate | None:
        (run,) = self.runs
        ok = measured(run.records._columns, run._window).ok
        if len(ok) < FEWEST_REQUESTS:
            return None
        if name in RATES:
            return inference.of_rate(value, _done_by_block(run, name))
        if self._series is None or self._series[0] != name:  # a metric's statistics come one after another
            values = _gaps_in_order(ok) if name == "chunk_gap" else getattr(ok, name)
            self._series = name, values[known(values)], np.sort(values[known(values)])
        _, values, ordered = self._series
        if len(values) < FEWEST_REQUESTS:
            return None
        if statistic == "mean":
            return Estimate(value, inference.of_mean(values).reach)
        return Estimate(value, inference.of_percentile(values, ordered, PERCENTILES[statistic]).reach)


def _gaps_in_order(ok: Columns) -> Values:
    """Of a very long run, every so-manyth request's. That can only widen an interval."""
    some = ok[:: int(ok.chunks.sum() // _MOST_GAPS) + 1]
    rows, gaps = (np.concatenate(batches) for batches in zip(*some.each_gap(), strict=True))
    return np.asarray(gaps[np.argsort(rows, kind="stable")])


def _done_by_block(run: Result, rate: str) -> Values:
    window = run._window
    assert window  # or there would be no rate
    parts = [records._columns.ok for records in (run.warmup_records, run.records)]
    if rate == "output_tokens_per_second":
        return tokens_by_second(parts, window, window.length / BLOCKS * (1 + 1e-9))[:BLOCKS]
    objectives = [as_objective(text) for text in run.settings.objectives if rate == "goodput"]
    ends = np.concatenate([part.ended_at[meets_all(part, objectives)] for part in parts])
    inside = np.clip(ends[window.holds(ends)], window.start, window.end)
    return np.histogram(inside, BLOCKS, (window.start, window.end))[0].astype(float)
