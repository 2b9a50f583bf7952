"""Every metric of a run, as a pure function of its records."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import Factory, evolve, frozen

from llmperf_sdk._results.columns import Columns, Values, either
from llmperf_sdk._results.distribution import Distribution, distribution, of_ordered
from llmperf_sdk._results.objective import ERROR_RATE, Objective, Outcome, as_objective, judged, meets_all
from llmperf_sdk._results.prices import costs
from llmperf_sdk._results.rates import rates
from llmperf_sdk._results.record import Settings
from llmperf_sdk._results.window import Window, measured

_NO_VALUES = Distribution()
_MANY_GAPS = 2**23  # past this, single precision halves the memory and keeps seven digits
_TIMES = ("ttft", "time_to_answer", "tpot", "latency")
_FROM_DUE = ("ttft_from_due", "latency_from_due")
_UNCUT = """server_queue_time server_prefill_time server_decode_time server_total_time prompt_tokens
output_tokens reasoning_tokens cached_tokens intended_cached_tokens""".split()


@frozen(kw_only=True)
class Summary:
    """Times are seconds, and what is unknown is None. The docs' metrics page defines each."""

    succeeded: int
    failed: int = 0
    cancelled: int = 0
    dropped: int = 0
    errors: dict[str, int] = Factory(dict)
    """Failed requests, by kind of error."""
    error_rate: float | None = None
    """The share of requests that did not succeed."""
    rate_limited: int = 0
    retries: int = 0
    """Attempts beyond each request's first."""
    conformance: dict[str, int] = Factory(dict)
    """Constrained replies, by how they fared: "conforms", "cut", "violates" or "unchecked"."""
    conforming_share: float | None = None

    ttft: Distribution = _NO_VALUES
    time_to_answer: Distribution = _NO_VALUES
    tpot: Distribution = _NO_VALUES
    latency: Distribution = _NO_VALUES
    chunk_gap: Distribution = _NO_VALUES
    send_lag: Distribution = _NO_VALUES
    ttft_from_due: Distribution = _NO_VALUES
    latency_from_due: Distribution = _NO_VALUES
    connect_time: Distribution = _NO_VALUES
    server_queue_time: Distribution = _NO_VALUES
    server_prefill_time: Distribution = _NO_VALUES
    server_decode_time: Distribution = _NO_VALUES
    server_total_time: Distribution = _NO_VALUES

    prompt_tokens: Distribution = _NO_VALUES
    output_tokens: Distribution = _NO_VALUES
    reasoning_tokens: Distribution = _NO_VALUES
    cached_tokens: Distribution = _NO_VALUES
    intended_cached_tokens: Distribution = _NO_VALUES

    window: float | None = None
    """The length of the span that the rates below are measured over."""
    window_start: float | None = None
    requests_per_second: float | None = None
    goodput: float | None = None
    """Requests a second that met every objective. With no objectives, every success does."""
    prompt_tokens_per_second: float | None = None
    output_tokens_per_second: float | None = None
    peak_output_tokens_per_second: float | None = None
    failed_output_tokens_per_second: float | None = None
    """Tokens of failed and cancelled requests, which the other rates leave out."""
    concurrency: float | None = None
    """The mean number of requests in flight."""

    objectives: tuple[Outcome, ...] = ()
    attainment: float | None = None
    """The share of requests that met every objective's limit. A failure is a miss."""
    cost_per_request: float | None = None
    cost_per_million_tokens: float | None = None
    """For a million output tokens, with their prompts."""

    @property
    def objectives_met(self) -> bool:
        return all(outcome.met for outcome in self.objectives)


def summarize(
    records: Columns, others: Sequence[Columns], window: Window | None, settings: Settings
) -> Summary:
    """``others`` are not measured themselves, but their tokens count where they arrive inside the window."""
    objectives = [as_objective(text) for text in settings.objectives]
    counted = measured(records, window)
    ok, cut, cut_or_unsent = counted.ok, cut_off(counted), cut_off(counted, unsent=True)
    statuses, conformance = Counter(records.status), Counter(filter(None, records.conformance))
    errors = Counter(kind or "unknown" for kind in records[records.has("status", "failed")].error_kind)

    def spread(metric: str, missing: Columns) -> Distribution:
        return distribution(getattr(ok, metric), either(getattr(missing, metric), np.inf))

    spreads: dict[str, Any] = {
        **{metric: spread(metric, cut) for metric in _TIMES},
        **{metric: spread(metric, cut_or_unsent) for metric in _FROM_DUE},
        **{metric: distribution(getattr(ok, metric)) for metric in _UNCUT},
    }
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
        chunk_gap=_chunk_gaps(ok, len(cut)),
        send_lag=distribution(counted.send_lag, np.full(len(cut_or_unsent) - len(cut), np.inf)),
        connect_time=distribution(records.connect_time),
        **spreads,
        **(rates([*others, records], window, objectives) if window and window.length > 0 else {}),
    )
    per_request, per_million = costs(
        settings.prices, ok, summary.requests_per_second, summary.output_tokens_per_second
    )
    return evolve(
        summary,
        objectives=tuple(_outcome(summary, objective, counted) for objective in objectives),
        attainment=int(meets_all(ok, objectives).sum()) / len(counted) if objectives and counted else None,
        cost_per_request=per_request,
        cost_per_million_tokens=per_million,
    )


def cut_off(records: Columns, *, unsent: bool = False) -> Columns:
    """The requests that did not get to finish, and so may have been the slowest."""
    statuses = ("cancelled", "dropped") if unsent else ("cancelled",)
    return records[records.has("status", *statuses) | records.has("error_kind", "timeout")]


def _outcome(summary: Summary, objective: Objective, records: Columns) -> Outcome:
    name, _, statistic = objective.metric.partition(".")
    value, sure = summary.error_rate, True
    if name != ERROR_RATE:
        ok, missing = records.ok, cut_off(records, unsent=name != "tpot")
        values = distribution(judged(ok, name), either(judged(missing, name), np.inf))
        value = getattr(values, statistic or "max")
        sure = (statistic or "max") not in values.lower_bounds and (
            bool(statistic) or values.count == len(ok)
        )
    return Outcome(str(objective), value, sure and value is not None and value <= objective.limit)


def _chunk_gaps(ok: Columns, cut: int) -> Distribution:
    """There is a gap for each token of the run, so they are gathered and sorted in one array."""
    size = int(np.maximum(ok.chunks - 1, 0).sum())
    gaps: Values = np.full(size + cut, np.inf, np.float32 if size > _MANY_GAPS else np.float64)
    done = 0
    for _, batch in ok.each_gap():
        gaps[done : done + len(batch)] = batch
        done += len(batch)
    gaps.sort()
    return of_ordered(gaps[:size], gaps)
