"""The span of a run over which throughput is measured."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from llmperf_sdk._core.results.arrays import BoolArray, FloatArray, np
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan

ROUNDING = 1e-9
FEWEST_LATENCIES = 1.5
"""Sending must last this many median latencies for the load to count as steady."""


@frozen
class Window:
    """A span of time, in seconds from the start of the run."""

    start: float
    end: float
    whole_run: bool = False
    is_stage: bool = False
    """A stage's own records all count, even one that left a moment after the stage ended."""
    is_closed_loop: bool = False
    filled_at: float = 0.0
    """When the server had its usual number of requests, and its usual queue. Rates count from then."""
    warm_at: float = 0.0
    """When a cold server had answered its first warm-up request. Latencies count from then."""
    shortest_wait: float = 0.0
    """The run's shortest wait for output. Any wait beyond it is taken to be spent in a queue.

    All parts of the run share it, warm-up too. With one each, their times in service would overlap.
    """

    @property
    def for_rates(self) -> "Window":
        return evolve(self, start=max(self.start, self.filled_at))

    @property
    def length(self) -> float:
        return self.end - self.start

    def measures(self, records: Columns) -> BoolArray:
        """Return which requests' latencies count: not those that left while the load was building up."""
        return ~(records.began_at < max(self.start, self.warm_at) - ROUNDING) | (
            self.whole_run or self.is_stage
        )

    def contains(self, moments: FloatArray) -> BoolArray:
        """Return which moments are inside. Only one edge is, so adjoining windows share nothing."""
        start = self.start - ROUNDING if self.whole_run else self.start + ROUNDING
        return (moments > start) & (moments <= self.end + ROUNDING)

    def overlaps(self, records: Columns) -> BoolArray:
        return (fill_nan(records.sent_at, 0) <= self.end) & (fill_nan(records.ended_at, 0) >= self.start)

    def seconds_inside(self, starts: FloatArray, ends: FloatArray) -> float:
        """Return the seconds that these spans have inside the window, all together."""
        return float(np.nansum(np.maximum(0, np.minimum(ends, self.end) - np.maximum(starts, self.start))))


def measured(records: Columns, window: Window | None) -> Columns:
    return records if window is None else records[window.measures(records)]


def find_window(
    records: Columns, warmups: Columns, load: Mapping[str, Any], stopped_at: float | None
) -> Window | None:
    """Return the span from the end of warm-up and ramp until sending stopped, or if short, the whole run."""
    starts, ends, latencies = (v[not_nan(v)] for v in (records.began_at, records.ended_at, records.latency))
    if not len(starts) or not len(ends):
        return None
    ramped = (np.nanmax(part.sent_at[part.in_ramp == 1], initial=0) for part in (records, warmups))
    ramp = float(max(load.get("ramp", 0.0), *ramped))
    ok_warmups, ok = warmups.timed.ok, records.timed.ok
    wait = _shortest_wait(ok_warmups, ok)
    steady = Window(max(float(starts.min()), ramp), stopped_at or 0.0, shortest_wait=wait)
    if not len(latencies) or steady.length <= 0 or starts.max() < ramp:
        is_steady = False
    elif "concurrency" in load:
        is_steady = steady.length >= FEWEST_LATENCIES * float(np.median(latencies))
        streams = int(load["concurrency"])
        steady = _once_all_served(evolve(steady, is_closed_loop=True), streams, ok_warmups, ok)
    else:  # an overloaded server's latencies are long, but its throughput is steady
        service_times = ok.ended_at - service_starts(ok, wait) if ok else np.array([np.inf])
        is_steady = steady.length >= FEWEST_LATENCIES * float(np.median(service_times))
        if is_steady and "stages" not in load:
            steady = _once_filled(steady, records, warmups, service_times)
    whole = Window(float(starts.min()), float(ends.max()), whole_run=True, shortest_wait=wait)
    return steady if is_steady else whole


def _shortest_wait(*served: Columns) -> float:
    waits = np.concatenate([_waits(ok) for ok in served])
    return float(waits.min()) if len(waits) else 0.0


def _waits(ok: Columns) -> FloatArray:
    """Return how long each request waited for the first sign of work. Some show none before their end."""
    return np.asarray(np.fmin(np.fmin(ok.first_chunk_at, ok.ttft), ok.ended_at - ok.sent_at))


def service_starts(ok: Columns, shortest_wait: float) -> FloatArray:
    """Return when the server may have begun on each request: its wait beyond the shortest is left out."""
    return np.asarray(ok.sent_at + _waits(ok) - shortest_wait)


def _once_all_served(window: Window, streams: int, *served: Columns) -> Window:
    """Let a closed loop's rates count once each stream's first request is in service.

    Those met a shorter queue than any later one, so their pace is more than the server sustains.
    """
    first = np.argsort(np.concatenate([ok.sent_at for ok in served]), kind="stable")[:streams]
    starts = np.concatenate([service_starts(ok, window.shortest_wait) for ok in served])
    return _filled(window, float(starts[first].max(initial=0)))


def _filled(window: Window, moment: float) -> Window:
    return evolve(window, filled_at=min(moment, window.end - window.length / 3))


def _once_filled(window: Window, records: Columns, warmups: Columns, service_times: FloatArray) -> Window:
    first_due, warm_at = float(np.nanmin(warmups.began_at, initial=window.start)), 0.0
    if answered := warmups[not_nan(warmups.latency)]:
        first = answered[np.argsort(answered.ended_at)[:1]]
        was_cold = first.latency[0] > 3 * np.nanmin(records.latency)
        if was_cold and first.ended_at[0] < (window.start + window.end) / 2:
            first_due = warm_at = float(first.ended_at[0])
    filled_at = first_due + float(np.quantile(service_times, 0.9))
    return _filled(evolve(window, warm_at=warm_at), filled_at)


def stage_window(run: Window, seconds: Sequence[float], stage: int, stopped_at: float | None) -> Window:
    """Return a stage's span, given the lengths of all stages. The run may have stopped inside it."""
    start = run.start + sum(seconds[: stage - 1])
    end = min(start + seconds[stage - 1], stopped_at or run.end)
    return Window(start, end, is_stage=True, shortest_wait=run.shortest_wait)


def last_sent(records: Columns) -> float | None:
    return float(np.nanmax(records.sent_at)) if not_nan(records.sent_at).any() else None
