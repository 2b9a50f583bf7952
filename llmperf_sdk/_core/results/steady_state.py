"""Finds the part of a run, or of a stage, in which the server had its whole load."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve

from llmperf_sdk._core.results.arrays import FloatArray, np
from llmperf_sdk._core.results.backlog import rising_waits
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan
from llmperf_sdk._core.results.sessions import session_spans
from llmperf_sdk._core.results.window import ROUNDING, Window, first_waits, service_starts

FEWEST_LATENCIES = 1.5
"""Sending must last this many median latencies for the load to count as steady."""
_DRAIN_TOLERANCE = 0.02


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
        is_steady = _lasts_long_enough(steady, latencies)
        streams = int(load["concurrency"])
        steady = _once_all_served(evolve(steady, is_closed_loop=True), streams, ok_warmups, ok)
        if ramp:  # streams that started together also end together
            steady = evolve(steady, draining_at=_draining_at(steady, streams, ok[steady.measures(ok)]))
    else:
        is_overloaded = bool(rising_waits(ok) or rising_waits(ok_warmups))
        stays = stay_times(records, steady, load, is_overloaded=is_overloaded)
        is_steady = _lasts_long_enough(steady, stays)
        if is_steady and "stages" in load:
            steady = _once_first_stage_filled(steady, load["stages"], records)
        elif is_steady:
            steady = evolve(steady, warm_at=_warm_at(records, warmups))
            is_steady = steady.warm_at < _latest_start(steady)
            began_at = steady.warm_at or float(np.nanmin(warmups.began_at, initial=steady.start))
            steady = _once_filled(
                steady, began_at, stays, records, keeps_rate="rate" in load and not is_overloaded
            )
    return steady if is_steady else whole


def _lasts_long_enough(window: Window, stays: FloatArray) -> bool:
    return window.length >= FEWEST_LATENCIES * float(np.median(stays))


def _with_shortest_waits(window: Window, *served: Columns) -> Window:
    if not len(waits := np.concatenate([first_waits(ok) for ok in served])):
        return window
    tokens = np.concatenate([ok.tokens_before_output for ok in served])
    return evolve(window, shortest_wait=float(waits.min()), shortest_token_wait=float((waits / tokens).min()))


def _once_all_served(window: Window, streams: int, *served: Columns) -> Window:
    """Let a closed loop's rates count once each stream's first request is in service.

    Those met a shorter queue than any later one, so their pace is more than the server sustains.
    """
    first = np.argsort(np.concatenate([ok.sent_at for ok in served]), kind="stable")[:streams]
    starts = np.concatenate([service_starts(ok, window) for ok in served])
    return _filled(window, float(starts[first].max(initial=0)))


def _draining_at(window: Window, streams: int, ok: Columns) -> float | None:
    """Return when a closed loop's last round began, if its speed would lower the mean time per token."""
    ok = ok[ok.output_tokens > 1]  # a single token waits only for the requests before it
    paces = fill_nan(ok.tpot, ok.latency / ok.output_tokens)
    ok, paces = ok[not_nan(paces)], paces[not_nan(paces)]
    if len(ok) < 2 * streams:
        return None
    moment = window.end - float(np.median(ok.latency))
    earlier = paces[ok.sent_at <= moment]
    is_faster = len(earlier) >= streams and paces.mean() < (1 - _DRAIN_TOLERANCE) * earlier.mean()
    return moment if is_faster else None


def _filled(window: Window, moment: float) -> Window:
    return evolve(window, filled_at=min(moment, _latest_start(window)))


def _latest_start(window: Window) -> float:
    """Return the last moment from which enough of a window is left to measure."""
    return window.end - window.length / 3


def stay_times(
    records: Columns, window: Window, load: Mapping[str, Any], *, is_overloaded: bool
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


def _warm_at(records: Columns, warmups: Columns) -> float:
    """Return when a cold server answered its first warm-up request, or 0 if it was not cold."""
    if not (answered := warmups[not_nan(warmups.latency)]):
        return 0.0
    first = answered[np.argsort(answered.ended_at)[:1]]
    was_cold = first.latency[0] > 3 * np.nanmin(records.latency)
    return float(first.ended_at[0]) if was_cold else 0.0


def _once_filled(
    window: Window, began_at: float, stays: FloatArray, records: Columns, *, keeps_rate: bool
) -> Window:
    """Let a timetable's rates count once most of its first arrivals have left."""
    filled_at = began_at + float(np.quantile(stays, 0.9, method="higher"))
    # From an arrival on, so that the window has a gap for each of its requests.
    arrivals = records.sent_at[records.sent_at >= filled_at - ROUNDING]
    window = evolve(window, rate_began_at=began_at if keeps_rate else None)
    return _filled(window, float(arrivals.min()) if len(arrivals) else filled_at)


def _once_first_stage_filled(run: Window, stages: Sequence[Mapping[str, Any]], records: Columns) -> Window:
    """Let the rates of a whole run in stages count from when those of its first stage do."""
    own = records[records.began_at < run.start + stages[0]["seconds"] - ROUNDING]
    return evolve(run, filled_at=stage_window(run, stages, 1, own, run.end).filled_at)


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
    if not _lasts_long_enough(window, stays):
        return window
    return _once_filled(window, start, stays, records, keeps_rate=not is_overloaded)
