"""Tells how long a batching server takes to settle under a rate.

Each request that joins slows the others, which then stay longer and meet still more. So the server fills over
about a latency times that slowdown, and until then it is faster than the rate will leave it.
"""

from llmperf_sdk._core.results.arrays import np
from llmperf_sdk._core.results.columns import Columns, not_nan

MOST_SLOWDOWN = 10
FEWEST_SETTLINGS = 1.8
"""A rate must last this many times as long. In a shorter run, the median latency is over a tenth too low."""
_CLOSING_SHARE = 0.1  # of a latency
_FEWEST_GAPS = 4


def seconds_to_settle(ok: Columns) -> float:
    """Return the median latency, times how much slower streams were than once the others had drained."""
    latency = float(np.median(ok.ended_at - ok.sent_at))
    if not (paced := ok[not_nan(ok.tpot) & (ok.chunks > 1)]):
        return latency
    since = float(ok.ended_at.max()) - _CLOSING_SHARE * latency
    gaps, seconds = _gaps_since(paced[paced.ended_at > since], since)
    if gaps < _FEWEST_GAPS or seconds <= 0:
        return latency
    usual_gap = np.median((paced.latency - paced.ttft) / (paced.chunks - 1))
    return latency * float(np.clip(usual_gap * gaps / seconds, 1, MOST_SLOWDOWN))


def _gaps_since(ok: Columns, moment: float) -> tuple[int, float]:
    """Return how many gaps between chunks ended after this moment, and their seconds."""
    gaps, seconds = 0, 0.0
    for rows, times, _ in ok.each_chunk():
        is_late = (rows[1:] == rows[:-1]) & ((ok.sent_at[rows] + times)[1:] > moment)
        gaps, seconds = gaps + int(is_late.sum()), seconds + float(np.diff(times)[is_late].sum())
    return gaps, seconds
