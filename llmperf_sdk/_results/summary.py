"""Every metric of a run, as a pure function of its records."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from attrs import frozen

from llmperf_sdk._results.distribution import Distribution, distribution
from llmperf_sdk._results.objective import Objective
from llmperf_sdk._results.record import RequestRecord
from llmperf_sdk._results.window import ROUNDING, Window

if TYPE_CHECKING:
    from llmperf_sdk._results.distribution import Values

Records = Sequence[RequestRecord]


@frozen(kw_only=True)
class Summary:
    """Times are seconds, and what is unknown is None. The docs' metrics page defines each."""

    succeeded: int
    failed: int
    cancelled: int
    dropped: int
    errors: dict[str, int]
    """Failed requests, by kind of error."""
    rate_limited: int
    conformance: dict[str, int]
    """Constrained replies, by how they fared: "conforms", "cut", "violates" or "unchecked"."""
    conforming_share: float | None

    ttft: Distribution
    time_to_answer: Distribution
    tpot: Distribution
    latency: Distribution
    chunk_gap: Distribution
    send_lag: Distribution
    ttft_from_due: Distribution
    latency_from_due: Distribution
    connect_time: Distribution
    server_queue_time: Distribution
    server_prefill_time: Distribution
    server_decode_time: Distribution
    server_total_time: Distribution

    prompt_tokens: Distribution
    output_tokens: Distribution
    reasoning_tokens: Distribution
    cached_tokens: Distribution
    intended_cached_tokens: Distribution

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


def summarize(
    records: Records, others: Records, window: Window | None, objectives: Sequence[Objective]
) -> Summary:
    """``others`` are not measured themselves, but their tokens count where they arrive inside the window."""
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

    return Summary(
        succeeded=statuses["ok"],
        failed=statuses["failed"],
        cancelled=statuses["cancelled"],
        dropped=statuses["dropped"],
        errors=dict(Counter(r.error_kind or "unknown" for r in records if r.status == "failed")),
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


def _rates(records: Records, window: Window, objectives: Sequence[Objective]) -> dict[str, float | None]:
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
        "goodput": sum(all(o.met_by(record) for o in objectives) for record in completed) / window.length,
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
