"""Computes a run's figures, as a pure function of its records."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from attrs import evolve

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.arrays import FloatArray, np
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan
from llmperf_sdk._core.results.distribution import (
    distribution,
    fewest_samples,
    in_order,
    of_ordered,
    statistic_of,
)
from llmperf_sdk._core.results.metrics import RATE_METRICS, REQUEST_METRICS, Outcome, Summary, values_of
from llmperf_sdk._core.results.objective import ERROR_RATE, Objective, as_objective, limited_values, meets_all
from llmperf_sdk._core.results.prices import costs
from llmperf_sdk._core.results.rates import Traffic, mean_concurrency, peak_per_second, totals_by_step
from llmperf_sdk._core.results.record import Settings
from llmperf_sdk._core.results.sessions import session_times
from llmperf_sdk._core.results.window import ROUNDING, Window, measured

NO_WINDOW = "the run has no window to measure over"
UNCOUNTED = "the tokens of some requests were not counted"
_MANY_GAPS = 2**23  # past this, single precision halves the memory and keeps seven digits


def summarize(
    records: Columns, others: Sequence[Columns], window: Window | None, settings: Settings
) -> Summary:
    """Return the summary. ``others`` are not measured, but their work inside the window counts in rates."""
    objectives = [as_objective(text) for text in settings.objectives]
    counted = measured(records, window)
    ok = counted.ok
    statuses, conformance = Counter(records.status), Counter(filter(None, records.conformance))
    errors = Counter(kind or "unknown" for kind in records[records.has("status", "failed")].error_kind)
    figures: dict[str, Any] = {
        name: of_ordered(*sample_of(name, records, counted, ok)) for name in REQUEST_METRICS
    }
    if window and window.length > 0:
        figures |= _rates(
            Traffic([*others, records], window.for_rates, partial(meets_all, objectives=objectives))
        )
        if window.is_stage:
            figures |= {"window": window.length, "window_start": window.start}
    summary = Summary(
        succeeded=statuses["ok"],
        failed=statuses["failed"],
        cancelled=statuses["cancelled"],
        dropped=statuses["dropped"],
        errors=dict(errors),
        error_rate=(len(records) - statuses["ok"]) / len(records) if records else None,
        rate_limited=int(records.rate_limited.sum()),
        retries=int(records.attempts.sum()) - len(records),
        conformance=dict(conformance),
        conforming_share=conformance["conforms"] / conformance.total() if conformance else None,
        extra={name: distribution(numbers) for name, numbers in noted_numbers(ok).items()},
        **figures,
    )
    tolerates_failures = any(objective.metric == ERROR_RATE for objective in objectives)
    has_ceilings = any(not objective.is_floor for objective in objectives)
    per_request, per_million = costs(
        settings.prices, ok, summary.requests_per_second, summary.output_tokens_per_second
    )
    return evolve(
        summary,
        objectives=tuple(
            _outcome(summary, objective, counted, tolerates_failures) for objective in objectives
        ),
        attainment=int(meets_all(ok, objectives).sum()) / len(counted) if has_ceilings and counted else None,
        cost_per_request=per_request,
        cost_per_million_tokens=per_million,
    )


def sample_of(name: str, every: Columns, counted: Columns, ok: Columns) -> tuple[FloatArray, FloatArray]:
    """Return a metric's values sorted, without and with those of the requests that did not finish."""
    metric = REQUEST_METRICS[name]
    unfinished = _unfinished(counted, metric.bounded_by)
    if metric.over == "chunks":
        return _chunk_gaps(ok, len(unfinished))
    if metric.over == "sessions":
        times, cut_off = session_times(every)
        return in_order(times, np.full(cut_off, np.inf))
    records = {"succeeded": ok, "measured": counted, "all": every}[metric.over]
    return in_order(values_of(name, records), fill_nan(values_of(name, unfinished), np.inf))


def _unfinished(records: Columns, kinds: Sequence[str]) -> Columns:
    """Return the requests that did not get to finish, and so may have been the slowest."""
    which = np.zeros(len(records), bool)
    if "cut" in kinds:
        which |= records.has("status", "cancelled") | records.has("error_kind", "timeout")
        if len(latencies := records.latency[not_nan(records.latency)]):  # a gateway has its own timeout
            which |= records.has("status", "failed") & (records.ended_at - records.sent_at > latencies.max())
    if "unsent" in kinds:
        which |= records.has("status", "dropped")
    return records[which]


def _chunk_gaps(ok: Columns, unfinished: int) -> tuple[FloatArray, FloatArray]:
    """Return the gaps in one array that is sorted in place, since there is one for each token."""
    size = int(np.maximum(ok.chunks - 1, 0).sum())
    gaps: FloatArray = np.full(size + unfinished, np.inf, np.float32 if size > _MANY_GAPS else np.float64)
    done = 0
    for _, batch in ok.each_gap():
        gaps[done : done + len(batch)] = batch
        done += len(batch)
    gaps.sort()
    return gaps[:size], gaps


def noted_numbers(ok: Columns) -> dict[str, FloatArray]:
    """Return the numbers among the records' notes, by name."""
    by_name = {
        name: [note for note in notes if not isinstance(note, str)] for name, notes in ok.notes().items()
    }
    return {name: np.array(numbers, float) for name, numbers in by_name.items() if numbers}


def _rates(traffic: Traffic) -> dict[str, float | None]:
    window = traffic.window
    figures: dict[str, float | None] = {}
    for name, rate in RATE_METRICS.items():
        total = float(totals_by_step(rate.work(traffic), window, window.length).sum())
        figures[name] = None if math.isnan(total) else total / window.length
    return figures | {
        "window": window.length,
        "window_start": window.start,
        "concurrency": mean_concurrency(traffic),
        "peak_output_tokens_per_second": peak_per_second(traffic, figures["output_tokens_per_second"]),
    }


def _outcome(summary: Summary, objective: Objective, records: Columns, tolerates_failures: bool) -> Outcome:
    """Judge an objective by the records alone. A run's findings may yet void a pass."""
    if objective.is_floor:
        return _floor_outcome(summary, objective)
    name, _, statistic = objective.metric.partition(".")
    text, limit = str(objective), objective.limit
    if name == ERROR_RATE:
        rate = summary.error_rate
        return (
            Outcome(text, None, None, "no request was due")
            if rate is None
            else Outcome(text, rate, rate <= limit)
        )
    ok = records.ok
    values = np.sort(limited_values(ok, name))
    values = values[not_nan(values)]
    if not len(values):
        return Outcome(text, None, None, f"no request has a {name}")
    if (value := statistic_of(values, statistic or "max")) > limit:
        return Outcome(text, value, False)
    if len(values) < (needed := fewest_samples(statistic)):
        return Outcome(text, value, None, f"{statistic} needs {needed} values, and there are {len(values)}")
    if not statistic and len(values) < len(ok):
        return Outcome(text, value, None, f"{len(ok) - len(values)} requests have no {name}")
    missing = fill_nan(limited_values(_may_be_slowest(records, objective, tolerates_failures), name), np.inf)
    if not statistic_of(np.sort(np.concatenate([values, missing])), statistic or "max") <= limit:
        return Outcome(text, value, None, f"{len(missing)} requests that did not succeed may hide the tail")
    return Outcome(text, value, True)


def _floor_outcome(summary: Summary, objective: Objective) -> Outcome:
    text, rate = str(objective), getattr(summary, objective.metric)
    if summary.window is None:
        return Outcome(text, None, None, NO_WINDOW)
    if rate is None:
        return Outcome(text, None, None, UNCOUNTED)
    if rate >= objective.limit * (1 - ROUNDING):
        return Outcome(text, rate, True)
    if RATE_METRICS[objective.metric].unit == "requests" and objective.limit * summary.window < 1:
        reason = f"a window of {summary.window:.3g} s has no room for one request at that rate"
        return Outcome(text, rate, None, reason)
    return Outcome(text, rate, False)


def _may_be_slowest(records: Columns, objective: Objective, tolerates_failures: bool) -> Columns:
    """Return the requests without a success that count against an objective.

    An objective for the error rate accounts for those that failed before the limit had passed.
    """
    others = records[~records.has("status", "ok")]
    with_waits = REQUEST_METRICS[objective.metric.partition(".")[0]].objective == "with waits"
    if not with_waits:
        others = others[~others.has("status", "dropped")]
    if not tolerates_failures:
        return others
    if objective.metric.partition(".")[0] in ("tpot", "chunk_gap"):
        pace = (others.ended_at - others.sent_at - others.ttft) / np.maximum(others.chunks, 1)
        failed_in_time = fill_nan(pace, 0) <= objective.limit
    else:
        failed_in_time = others.ended_at - others.began_at <= (objective.limit if with_waits else np.inf)
    return others[~(others.has("status", "failed") & ~others.has("error_kind", "timeout") & failed_in_time)]


def without_voided_verdicts(summary: Summary, voided: Mapping[str, Finding]) -> Summary:
    """Return the summary with each objective unknown whose figure a finding voids.

    A missed ceiling stands, since requests did take that long. A voided rate may be too low as well as too
    high, so it misses no floor.
    """

    def checked(outcome: Outcome) -> Outcome:
        goal = as_objective(outcome.objective)
        finding = voided.get(goal.metric.partition(".")[0])
        if finding is None or (outcome.met is False and not goal.is_floor):
            return outcome
        return evolve(outcome, met=None, reason=f"{finding.code}: {finding.message}")

    return evolve(summary, objectives=tuple(map(checked, summary.objectives))) if voided else summary
