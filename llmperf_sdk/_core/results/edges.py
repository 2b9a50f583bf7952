"""Allows for what lies beyond a window's edges, where the server had less load than inside."""

from llmperf_sdk._core.results.arrays import FloatArray, np
from llmperf_sdk._core.results.columns import Columns
from llmperf_sdk._core.results.window import Window, service_starts

_NEGLIGIBLE_SHARE = 0.01
_INSTANT = 1e-9
_AGES = 8


def spans_at_inside_pace(ok: Columns, window: Window) -> tuple[FloatArray, FloatArray]:
    """Return when a closed loop's requests would have begun and ended, had the load been even throughout.

    A batching server is faster while it fills and drains. By its real times, a request that crosses an edge
    would seem to have done too much of its work inside.
    """
    starts, ends = np.array(ok.sent_at), np.array(ok.ended_at)
    crosses = ((starts < window.start) | (ends > window.end)) & (ok.chunks > 1)
    if crosses.sum() <= _NEGLIGIBLE_SHARE * len(ok):
        return starts, ends
    gaps, seconds = _gaps_by_side(ok[crosses], window)
    pace = seconds[1] / np.maximum(gaps[1], 1)
    slower_by = np.where(gaps[1] >= 1, gaps * pace - seconds, 0)
    starts[crosses] -= slower_by[0]
    ends[crosses] += slower_by[2]
    return starts, ends


def _gaps_by_side(ok: Columns, window: Window) -> tuple[FloatArray, FloatArray]:
    """Return each reply's gaps between chunks, and their seconds: before, inside and after the window."""
    gaps, seconds = np.zeros((2, 3, len(ok)))
    for rows, times, _ in ok.each_chunk():
        is_gap, moments = rows[1:] == rows[:-1], ok.sent_at[rows] + times
        owners, opens, closes = rows[1:][is_gap], moments[:-1][is_gap], moments[1:][is_gap]
        lengths = np.maximum(closes - opens, _INSTANT)
        before = np.clip((window.start - opens) / lengths, 0, 1)
        after = np.clip((closes - window.end) / lengths, 0, 1)
        for side, shares in enumerate((before, 1 - before - after, after)):
            gaps[side] += np.bincount(owners, shares, len(ok))
            seconds[side] += np.bincount(owners, shares * lengths, len(ok))
    return gaps, seconds


def shares_of_earlier_arrivals(ok: Columns, window: Window, began_at: float) -> FloatArray:
    """Return how many requests like each one would add to the window, had their rate begun long before.

    The longest requests may outlast all the time before the window. What they do at a greater age than that
    is absent from as many of the window's first seconds.
    """
    lead, shares = window.start - began_at, np.zeros(len(ok))
    outlasts = (ok.ended_at - ok.sent_at > lead) & (ok.sent_at <= window.end)
    long = ok[outlasts]
    first, last = service_starts(long, window) - long.sent_at, long.ended_at - long.sent_at
    ages = np.linspace(first, last, 2 * _AGES + 1)[1::2]
    shares[outlasts] = np.clip(ages - lead, 0, window.length).mean(axis=0) / (window.end - began_at)
    return shares
