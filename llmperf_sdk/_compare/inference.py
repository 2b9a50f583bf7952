"""How far a statistic could be from its true value, and the interval of a ratio of two.

Requests that follow each other are correlated, so a run's error comes from a few long blocks of it, and is
never taken as less than independent requests would have. Repeats replace that with the spread between runs.
All of it works on logarithms, where a ratio is a difference.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import fmean, stdev

import numpy as np
from attrs import frozen

from llmperf_sdk._results.columns import Values
from llmperf_sdk._results.distribution import interpolate

BLOCKS = 5
FEWEST_REQUESTS = 2 * BLOCKS

Reach = tuple[float, float]


@frozen
class Estimate:
    value: float
    reach: Callable[[float], Reach]
    """How far below and above the value that many standard errors lead. Infinite: beyond the sample."""
    freedom: int = BLOCKS - 1
    drift: float = 0.0
    """The deviation of one run from another, where there are repeats."""


def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


def _block_error(values: Values, blocks: Sequence[Values]) -> float:
    between = np.std([block.mean() for block in blocks], ddof=1) / math.sqrt(len(blocks))
    return float(max(between, values.std(ddof=1) / math.sqrt(len(values))))


def _symmetric(error: float) -> Callable[[float], Reach]:
    return lambda errors: (errors * error, errors * error)


def of_mean(values: Values) -> Estimate:
    """``values`` are in the order of sending."""
    mean = float(values.mean())
    return Estimate(mean, _symmetric(_block_error(values, np.array_split(values, BLOCKS)) / mean))


def of_percentile(values: Values, ordered: Values, quantile: float) -> Estimate:
    """Woodruff's way: the error of the share of values below it, read back through the sorted values."""
    at = partial(interpolate, ordered)
    value = at(quantile)
    shares = [np.count_nonzero(block <= value) / len(block) for block in np.array_split(values, BLOCKS)]
    error = max(stdev(shares) / math.sqrt(BLOCKS), math.sqrt(quantile * (1 - quantile) / len(values)))

    def reach(errors: float) -> Reach:
        low, high = quantile - errors * error, quantile + errors * error
        below = _log(value) - _log(at(low)) if low >= 0 else math.inf
        return below, _log(at(high)) - _log(value) if high <= 1 else math.inf

    return Estimate(value, reach)


def of_rate(value: float, counts: Values) -> Estimate:
    """``counts`` has what got done in each block of the window."""
    return Estimate(value, _symmetric(float(counts.std(ddof=1) / counts.mean()) / math.sqrt(len(counts))))


def of_repeats(values: Sequence[float]) -> Estimate:
    logs = [math.log(value) for value in values]
    drift = stdev(logs)
    return Estimate(math.exp(fmean(logs)), _symmetric(drift / math.sqrt(len(logs))), len(logs) - 1, drift)


def ratio_interval(baseline: Estimate, candidate: Estimate, confidence: float) -> tuple[float, float]:
    """Welch's interval, with each side's own reach in each direction. Its ends may be 0 and infinity."""

    def reaches(errors: float) -> list[Reach]:
        # A lone run beside repeats is taken to drift as they do.
        floors = [0.0 if own.drift else errors * other.drift for own, other in (sides, sides[::-1])]
        pairs = zip((side.reach(errors) for side in sides), floors, strict=True)
        return [(max(below, floor), max(above, floor)) for (below, above), floor in pairs]

    sides = baseline, candidate
    variances = [min(max(reach), 1e6) ** 2 + 1e-30 for reach in reaches(1)]
    freedom = sum(variances) ** 2 / sum(v**2 / side.freedom for v, side in zip(variances, sides, strict=True))
    if bool(baseline.drift) != bool(candidate.drift):
        freedom = min(freedom, *(side.freedom for side in sides if side.drift))
    (base_below, base_above), (below, above) = reaches(_students_t(round(freedom, 1), confidence))
    ratio = candidate.value / baseline.value
    down, up = math.hypot(below, base_above), math.hypot(above, base_below)
    return ratio * math.exp(-down), ratio * math.exp(up) if up < 100 else math.inf


@cache
def _students_t(freedom: float, confidence: float) -> float:
    """With t = sqrt(freedom) * tan(angle), the density is a power of the angle's cosine."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.concatenate([[0], np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))])
    return math.sqrt(freedom) * math.tan(np.interp(confidence * mass[-1], mass, edges))
