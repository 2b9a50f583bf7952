"""The span of a run over which throughput is measured."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from llmperf_sdk._core.results.arrays import AnyArray, BoolArray, FloatArray, np
from llmperf_sdk._core.results.backlog import rising_waits
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan
from llmperf_sdk._core.results.sessions import session_spans

ROUNDING = 1e-9
FEWEST_LATENCIES = 1.5
"""Sending must last this many median latencies for the load to count as steady."""
_DRAIN_TOLERANCE = 0.02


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
    draining_at: float | None = None
    """Later successes ran beside ever fewer streams, and were faster. Their latencies do not count."""
    shortest_wait: float = 0.0
    """The run's shortest wait for output.

    All parts of the run share it, warm-up too. With one each, their times in service would overlap.
    """
    shortest_token_wait: float = 0.0
    """The shortest for each token that was made before it. Waits beyond both are taken to be in a queue."""
    rate_began_at: float | None = None
    """When a rate that the server kept up with began. Rates count as if it had always run."""

    @property
    def for_rates(self) -> "Window":
        return evolve(self, start=max(self.start, self.filled_at))

    @property
    def length(self) -> float:
        return self.end - self.start

    def own_wait(self, tokens: AnyArray) -> FloatArray:
        """Return how long requests wait for these first tokens when there is no queue."""
        return np.asarray(np.maximum(self.shortest_wait, tokens * self.shortest_token_wait))

    def measures(self, records: Columns) -> BoolArray:
        """Return which requests' latencies count: not those that met a rising or draining load."""
        if self.whole_run or self.is_stage:
            return np.ones(len(records), bool)
        left_out = records.began_at < max(self.start, self.warm_at) - ROUNDING
        if self.draining_at is not None:
            left_out |= (records.sent_at > self.draining_at) & records.has("status", "ok")
        return np.asarray(~left_out)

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
    whole = _with_shortest_waits(
        Window(float(starts.min()), float(ends.max()), whole_run=True), ok_warmups, ok
    )
    steady = evolve(whole, start=max(whole.start, ramp), end=stopped_at or 0.0, whole_run=False)
    if not len(latencies) or steady.length <= 0 or starts.max() < ramp:
        is_steady = False
    elif "concurrency" in load:
        is_steady = steady.length >= FEWEST_LATENCIES * float(np.median(latencies))
        streams = int(load["concurrency"])
        steady = _once_all_served(evolve(steady, is_closed_loop=True), streams, ok_warmups, ok)
        if ramp:  # streams that started together also end together
            steady = evolve(steady, draining_at=_draining_at(steady, streams, ok[steady.measures(ok)]))
    else:
        is_overloaded = bool(rising_waits(ok) or rising_waits(ok_warmups))
        stays = stay_times(records, steady, load, is_overloaded=is_overloaded)
        is_steady = steady.length >= FEWEST_LATENCIES * float(np.median(stays))
        if is_steady and "stages" not in load:
            warm_at = _warm_at(steady, records, warmups)
            began_at = warm_at or float(np.nanmin(warmups.began_at, initial=steady.start))
            steady = _once_filled(evolve(steady, warm_at=warm_at), began_at, stays, records)
            if "rate" in load and not is_overloaded:
                steady = evolve(steady, rate_began_at=began_at)
    return steady if is_steady else whole


def _with_shortest_waits(window: Window, *served: Columns) -> Window:
    if not len(waits := np.concatenate([_waits(ok) for ok in served])):
        return window
    tokens = np.concatenate([ok.tokens_before_output for ok in served])
    return evolve(window, shortest_wait=float(waits.min()), shortest_token_wait=float((waits / tokens).min()))


def _waits(ok: Columns) -> FloatArray:
    """Return how long each request waited for the first sign of work. Some show none before their end."""
    return np.asarray(np.fmin(np.fmin(ok.first_chunk_at, ok.ttft), ok.ended_at - ok.sent_at))


def service_starts(ok: Columns, window: Window) -> FloatArray:
    """Return when the server may have begun on each request: its time in a queue is left out."""
    return np.asarray(ok.sent_at + _waits(ok) - window.own_wait(ok.tokens_before_output))


def _once_all_served(window: Window, streams: int, *served: Columns) -> Window:
    """Let a closed loop's rates count once each stream's first request is in service.

    Those met a shorter queue than any later one, so their pace is more than the server sustains.
    """
    first = np.argsort(np.concatenate([ok.sent_at for ok in served]), kind="stable")[:streams]
    starts = np.concatenate([service_starts(ok, window) for ok in served])
    return _filled(window, float(starts[first].max(initial=0)))


def _draining_at(window: Window, streams: int, ok: Columns) -> float | None:
    """Return when a closed loop's last round began, if its speed would lower the mean time per token."""
    paces = fill_nan(ok.tpot, ok.latency / np.maximum(ok.output_tokens, 1))
    ok, paces = ok[not_nan(paces)], paces[not_nan(paces)]
    if len(ok) < 2 * streams:
        return None
    moment = window.end - float(np.median(ok.latency))
    earlier = paces[ok.sent_at <= moment]
    is_faster = len(earlier) >= streams and paces.mean() < (1 - _DRAIN_TOLERANCE) * earlier.mean()
    return moment if is_faster else None


def _filled(window: Window, moment: float) -> Window:
    return evolve(window, filled_at=min(moment, window.end - window.length / 3))


def stay_times(
    records: Columns, window: Window, load: Mapping[str, Any], *, is_overloaded: bool = False
) -> FloatArray:
    """Return how long each arrival stayed with the server, which is also how long that takes to fill.

    An overloaded server's latencies are long, but it is full sooner, so there the queue is left out.
    """
    if not (ok := records.timed.ok):
        return np.array([np.inf])
    if is_overloaded:
        return np.asarray(ok.ended_at - service_starts(ok, window))
    stays = ok.ended_at - ok.sent_at
    if "rate" not in load or not (in_sessions := not_nan(ok.conversation)).any():
        return np.asarray(stays)
    began, ended = session_spans([records], records.began_at)
    # Later sessions were cut off by the run's end, and would all pass for long ones.
    is_early = began <= max(window.start + window.length / 3, began.min())
    lone = stays[~in_sessions & (ok.began_at <= window.start + window.length / 3)]
    return np.concatenate([(ended - began)[is_early], lone])


def _warm_at(window: Window, records: Columns, warmups: Columns) -> float:
    """Return when a cold server answered its first warm-up request, or 0 if it was not cold."""
    if not (answered := warmups[not_nan(warmups.latency)]):
        return 0.0
    first = answered[np.argsort(answered.ended_at)[:1]]
    was_cold = first.latency[0] > 3 * np.nanmin(records.latency)
    return (
        float(first.ended_at[0]) if was_cold and first.ended_at[0] < (window.start + window.end) / 2 else 0.0
    )


def _once_filled(window: Window, began_at: float, stays: FloatArray, records: Columns) -> Window:
    """Let a timetable's rates count once most of its first arrivals have left."""
    filled_at = began_at + float(np.quantile(stays, 0.9, method="higher"))
    # From an arrival on, so that the window has a gap for each of its requests.
    arrivals = records.sent_at[records.sent_at >= filled_at - ROUNDING]
    return _filled(window, float(arrivals.min()) if len(arrivals) else filled_at)


def stage_window(
    run: Window, stages: Sequence[Mapping[str, Any]], number: int, records: Columns, stopped_at: float | None
) -> Window:
    """Return a stage's span, given all stages and its own records. The run may have stopped inside it."""
    stage, ok = stages[number - 1], records.timed.ok
    start = run.start + sum(earlier["seconds"] for earlier in stages[: number - 1])
    end = min(start + stage["seconds"], stopped_at or run.end)
    window = evolve(run, start=start, end=end, is_stage=True, whole_run=False)
    if "concurrency" in stage:
        return window if "to" in stage else _once_all_served(window, int(stage["concurrency"]), ok)
    is_overloaded = rising_waits(ok) is not None
    stays = stay_times(records, window, stage, is_overloaded=is_overloaded)
    if window.length < FEWEST_LATENCIES * float(np.median(stays)):
        return window
    filled = _once_filled(window, start, stays, records)
    return filled if is_overloaded else evolve(filled, rate_began_at=start)


def last_sent(records: Columns) -> float | None:
    return float(np.nanmax(records.sent_at)) if not_nan(records.sent_at).any() else None
