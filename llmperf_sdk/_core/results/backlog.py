"""Tells overload from the queue: waits that keep rising, by more than the requests themselves grew."""

from collections.abc import Sequence
from itertools import pairwise

from llmperf_sdk._core.results.arrays import FloatArray, np
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan

_RISE = 1.15
_FEWEST_IN_A_THIRD, _FEWEST_IN_A_SIXTH = 5, 10
_BACKLOG_SHARE = 0.01  # seconds of further waiting for each second of the run
_STEEP_SHARE, _SURGE_SHARE = 0.1, 0.4
_SHORT, _LONG = 0.1, 0.9


def rising_waits(ok: Columns) -> list[float] | None:
    """Return the waits in each part of these requests, if they show a queue that grew."""
    timed = ok[not_nan(ok.latency + ok.began_at)]
    if len(timed) < 3 * _FEWEST_IN_A_THIRD:
        return None
    thirds = _parts(timed, 3)
    return _one_queue(thirds) or _slowing_streams(thirds) or _one_of_several_queues(timed)


def late_backlog(ok: Columns) -> list[float] | None:
    """Return the waits of a trace's last requests, if a surge left a queue growing fast at its end."""
    timed = ok[not_nan(ok.latency + ok.began_at)]
    for share in (3, 10):
        if len(last := timed[len(timed) - len(timed) // share :]) < 3 * _FEWEST_IN_A_SIXTH:
            return None
        thirds = _parts(last, 3)
        if (waits := _one_queue(thirds)) and _slope(waits, _moments(thirds)) > _SURGE_SHARE:
            return waits
    return None


def _one_queue(thirds: Sequence[Columns]) -> list[float] | None:
    """A queue that the server keeps up with empties now and then, so its shortest waits stay short."""
    waits = [float(np.quantile(_waits(third), _SHORT)) for third in thirds]
    moments, growth = _moments(thirds), _growth_before_output(thirds, _SHORT)
    if _keeps_rising(waits, growth) and _slope(waits[1:], moments[1:]) > _BACKLOG_SHARE:
        return waits
    # Long requests take a while to fill the server. Only then does the backlog begin, so it must be plain.
    backlog_share, requests = _slope(waits, moments), sum(map(len, thirds))
    is_plain = backlog_share > max(_STEEP_SHARE, 3 / requests**0.5)
    return waits if is_plain and _keeps_rising(waits[1:], growth[1:]) else None


def _slowing_streams(thirds: Sequence[Columns]) -> list[float] | None:
    """A server that admits every request has no queue, and slows all streams instead."""
    if not all(not_nan(third.tpot).any() for third in thirds):
        return None
    decoding = [_quantile(third.tpot) * _quantile(thirds[1].output_tokens) for third in thirds]
    rates = [len(third) / max(float(np.ptp(third.began_at)), 1e-9) for third in thirds]
    prompts, outputs = (
        [_quantile(getattr(t, f"{part}_tokens")) for t in thirds] for part in ("prompt", "output")
    )
    growth = _growth(prompts) * _growth(outputs) * _growth(rates)
    is_rising = (
        _keeps_rising(decoding, growth) and _slope(decoding[1:], _moments(thirds[1:])) > _BACKLOG_SHARE
    )
    return decoding if is_rising else None


def _one_of_several_queues(timed: Columns) -> list[float] | None:
    """One overloaded replica among others shows only in the longest waits. Those vary more by chance."""
    if len(timed) < 6 * _FEWEST_IN_A_SIXTH:
        return None
    sixths = _parts(timed, 6)
    waits = [float(np.quantile(_waits(sixth), _LONG)) for sixth in sixths]
    moments, growth = _moments(sixths), _growth_before_output(sixths, _LONG)
    slopes = np.diff(waits) / np.maximum(np.diff(moments), 1e-9)
    is_steady = slopes.min() > max(_BACKLOG_SHARE, _slope(waits, moments) / 4)
    return waits if is_steady and waits[-1] > 3 * np.prod(growth) * waits[0] else None


def _parts(timed: Columns, count: int) -> list[Columns]:
    return [timed[rows] for rows in np.array_split(np.arange(len(timed)), count)]


def _moments(parts: Sequence[Columns]) -> list[float]:
    return [float(np.median(part.began_at)) for part in parts]


def _waits(part: Columns) -> FloatArray:
    return np.asarray(fill_nan(part.ttft, part.latency) + fill_nan(part.send_lag, 0))


def _growth_before_output(parts: Sequence[Columns], share: float) -> FloatArray:
    """Return by how much the work that comes before any output grew, from each part to the next."""
    lengths = ([part.prompt_tokens for part in parts], [part.tokens_before_output for part in parts])
    growths = (
        np.maximum(*(_growth([_quantile(values, at) for values in by_part]) for at in (share, 0.5)))
        for by_part in lengths
    )
    return np.asarray(np.prod(list(growths), axis=0))


def _quantile(values: FloatArray, share: float = 0.5) -> float:
    known = values[not_nan(values)]
    return float(np.quantile(known, share)) or 1.0 if len(known) else 1.0


def _growth(demands: Sequence[float]) -> FloatArray:
    return np.array([max(1.0, after / before) for before, after in pairwise(demands)])


def _slope(waits: Sequence[float], moments: Sequence[float]) -> float:
    return (waits[-1] - waits[0]) / max(moments[-1] - moments[0], 1e-9)


def _keeps_rising(waits: Sequence[float], growth: FloatArray) -> bool:
    """Tell whether waits rose from each part to the next, by more than what was asked of the server."""
    return bool((np.array(waits[1:]) > _RISE * growth * np.array(waits[:-1])).all())
