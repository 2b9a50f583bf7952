"""Every metric of a run, as a pure function of its records."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from attrs import Factory, evolve, frozen

from llmperf_sdk._results.distribution import Distribution, distribution
from llmperf_sdk._results.objective import ERROR_RATE, FROM_DUE, Objective, Outcome, as_objective, meets
from llmperf_sdk._results.prices import costs
from llmperf_sdk._results.record import RequestRecord, Settings
from llmperf_sdk._results.window import ROUNDING, Window

if TYPE_CHECKING:
    from llmperf_sdk._results.distribution import Values

Records = Sequence[RequestRecord]
_NO_VALUES = Distribution()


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


def summarize(records: Records, others: Records, window: Window | None, settings: Settings) -> Summary:
    """``others`` are not measured themselves, but their tokens count where they arrive inside the window."""
    objectives = [as_objective(text) for text in settings.objectives]
    measured = [record for record in records if window is None or window.measures(record)]
    ok = [record for record in measured if record.status == "ok"]
    cut_off = [record for record in measured if _was_cut_off(record)]
    unsent = [record for record in measured if record.status == "dropped"]
    statuses = Counter(record.status for record in records)
    conformance = Counter[str](record.conformance for record in records if record.conformance)

    def spread(metric: str, over: Records = ok, cut: Records = ()) -> Distribution:
        values = [value for record in over if (value := getattr(record, metric)) is not None]
        bounds = [math.inf if (value := getattr(record, metric)) is None else value for record in cut]
        return distribution(values, bounds)

    summary = Summary(
        succeeded=statuses["ok"],
        failed=statuses["failed"],
        cancelled=statuses["cancelled"],
        dropped=statuses["dropped"],
        errors=dict(Counter(r.error_kind or "unknown" for r in records if r.status == "failed")),
        error_rate=(len(records) - statuses["ok"]) / len(records) if records else None,
        rate_limited=sum(record.rate_limited for record in records),
        conformance=dict(conformance),
        conforming_share=conformance["conforms"] / conformance.total() if conformance else None,
        ttft=spread("ttft", cut=cut_off),
        time_to_answer=spread("time_to_answer", cut=cut_off),
        tpot=spread("tpot", cut=cut_off),
        latency=spread("latency", cut=cut_off),
        chunk_gap=distribution(_chunk_gaps(ok), [math.inf] * len(cut_off)),
        send_lag=spread("send_lag", measured, unsent),
        ttft_from_due=spread("ttft_from_due", cut=cut_off + unsent),
        latency_from_due=spread("latency_from_due", cut=cut_off + unsent),
        connect_time=spread("connect_time", records),
        server_queue_time=spread("server_queue_time"),
        server_prefill_time=spread("server_prefill_time"),
        server_decode_time=spread("server_decode_time"),
        server_total_time=spread("server_total_time"),
        prompt_tokens=spread("prompt_tokens"),
        output_tokens=spread("output_tokens"),
        reasoning_tokens=spread("reasoning_tokens"),
        cached_tokens=spread("cached_tokens"),
        intended_cached_tokens=spread("intended_cached_tokens"),
        **(_rates([*others, *records], window, objectives) if window and window.length > 0 else {}),
    )
    rates = summary.requests_per_second, summary.output_tokens_per_second
    per_request, per_million = costs(settings.prices, ok, *rates)
    return evolve(
        summary,
        objectives=tuple(_outcome(summary, objective, ok) for objective in objectives),
        attainment=sum(_is_good(r, objectives) for r in ok) / len(measured)
        if objectives and measured
        else None,
        cost_per_request=per_request,
        cost_per_million_tokens=per_million,
    )


def _outcome(summary: Summary, objective: Objective, ok: Records) -> Outcome:
    name, _, statistic = objective.metric.partition(".")
    value, sure = summary.error_rate, True
    if name != ERROR_RATE:
        timed = any(record.due_at is not None for record in ok)
        if timed and name in FROM_DUE:  # stages can mix timetables with closed loops
            values = (
                _mixed(summary, name, ok)
                if any(r.due_at is None for r in ok)
                else getattr(summary, FROM_DUE[name])
            )
        else:
            values = getattr(summary, name)
        value = getattr(values, statistic or "max")
        sure = (statistic or "max") not in values.lower_bounds and (
            bool(statistic) or values.count == len(ok)
        )
    return Outcome(str(objective), value, sure and value is not None and value <= objective.limit)


def _mixed(summary: Summary, name: str, ok: Records) -> Distribution:
    values = (getattr(record, name if record.due_at is None else FROM_DUE[name]) for record in ok)
    mixed = distribution([value for value in values if value is not None])
    return evolve(mixed, lower_bounds=getattr(summary, FROM_DUE[name]).lower_bounds)


def _is_good(record: RequestRecord, objectives: Sequence[Objective]) -> bool:
    return all(meets(record, objective) for objective in objectives)


def _was_cut_off(record: RequestRecord) -> bool:
    return record.status == "cancelled" or record.error_kind == "timeout"


def _joined(series: Iterable[Sequence[float]]) -> "Values":
    import numpy as np

    return np.concatenate([(), *series], dtype=np.float64)


def _chunk_gaps(records: Records) -> "Values":
    import numpy as np

    gaps = np.diff(_joined(record.chunk_times for record in records))
    boundaries = np.cumsum([len(r.chunk_times) for r in records if r.chunk_times], dtype=np.intp)[:-1]
    return np.delete(gaps, boundaries - 1)


def _rates(records: Records, window: Window, objectives: Sequence[Objective]) -> dict[str, Any]:
    def rate(counts: Sequence[int | None]) -> float | None:
        return None if None in counts else sum(filter(None, counts)) / window.length

    spans = [(r, r.sent_at, r.ended_at) for r in records if r.sent_at is not None and r.ended_at is not None]
    ok = [(record, sent, ended) for record, sent, ended in spans if record.status == "ok"]
    completed = [record for record, _, ended in ok if window.holds(ended)]
    prefilled = [r for r, sent, _ in ok if window.holds(sent + (r.chunk_times or [0.0])[0])]
    output = _arrivals([record for record, _, _ in ok], window)
    wasted = _arrivals([r for r, _, _ in spans if r.status != "ok" and r.chunk_times], window)
    return {
        "window": window.length,
        "window_start": window.start,
        "requests_per_second": len(completed) / window.length,
        "goodput": sum(_is_good(record, objectives) for record in completed) / window.length,
        "prompt_tokens_per_second": rate([record.prompt_tokens for record in prefilled]),
        "output_tokens_per_second": float(output[1].sum()) / window.length if output else None,
        "peak_output_tokens_per_second": _peak(*output, window) if output else None,
        "failed_output_tokens_per_second": float(wasted[1].sum()) / window.length if wasted else None,
        "concurrency": sum(window.overlap(sent, ended) for _, sent, ended in spans) / window.length,
    }


def _arrivals(records: Records, window: Window) -> "tuple[Values, Values] | None":
    """When tokens arrived inside the window, and how many each time. None if a count is unknown."""
    import numpy as np

    if any(record.output_tokens is None for record in records):
        return None
    shown = [record for record in records if record.chunk_times]
    times = _joined(record.chunk_times for record in shown)
    times += np.repeat([r.sent_at or 0.0 for r in shown], [len(r.chunk_times) for r in shown] or 0)
    tokens = _joined(record.chunk_tokens for record in shown)
    # Tokens that show nothing, such as the end token, are known to have arrived by the end of the stream.
    times = np.concatenate([times, [r.ended_at or 0.0 for r in records]])
    counts = np.concatenate([tokens, [(r.output_tokens or 0) - sum(r.chunk_tokens) for r in records]])
    inside = window.holds(times)
    return times[inside], counts[inside]


def _peak(times: "Values", tokens: "Values", window: Window) -> float | None:
    """The most tokens in any whole second of the window."""
    import numpy as np

    seconds = int(window.length + ROUNDING)
    if not seconds:
        return None
    bins = np.maximum(times - window.start - ROUNDING, 0).astype(np.intp)
    return float(np.bincount(bins, tokens, seconds)[:seconds].max())
