"""Estimates the error of a statistic, and the confidence interval of a ratio of two.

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

from llmperf_sdk._core.results.arrays import FloatArray
from llmperf_sdk._core.results.distribution import interpolate

BLOCKS = 5
FEWEST_REQUESTS = 2 * BLOCKS

HalfWidths = tuple[float, float]


@frozen
class Estimate:
    value: float
    half_widths: Callable[[float], HalfWidths]
    """Returns the distances below and above the value at so many standard errors; inf beyond the sample."""
    degrees_of_freedom: int = BLOCKS - 1
    drift: float = 0.0
    """The standard deviation between runs, where there are repeats."""


def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


def _block_error(values: FloatArray, blocks: Sequence[FloatArray]) -> float:
    between = np.std([block.mean() for block in blocks], ddof=1) / math.sqrt(len(blocks))
    return float(max(between, values.std(ddof=1) / math.sqrt(len(values))))


def _symmetric(error: float) -> Callable[[float], HalfWidths]:
    return lambda errors: (errors * error, errors * error)


def of_mean(values: FloatArray) -> Estimate:
    """Estimate a mean, from ``values`` in the order of sending."""
    mean = float(values.mean())
    return Estimate(mean, _symmetric(_block_error(values, np.array_split(values, BLOCKS)) / mean))


def of_percentile(values: FloatArray, ordered: FloatArray, quantile: float) -> Estimate:
    """Estimate a percentile by Woodruff's method.

    The error of the share of values below the percentile is read back through the sorted values.
    """
    at = partial(interpolate, ordered)
    value = at(quantile)
    shares = [np.count_nonzero(block <= value) / len(block) for block in np.array_split(values, BLOCKS)]
    error = max(stdev(shares) / math.sqrt(BLOCKS), math.sqrt(quantile * (1 - quantile) / len(values)))

    def half_widths(errors: float) -> HalfWidths:
        low, high = quantile - errors * error, quantile + errors * error
        below = _log(value) - _log(at(low)) if low >= 0 else math.inf
        above = _log(at(high)) - _log(value) if high <= 1 else math.inf
        return below, above

    return Estimate(value, half_widths)


def of_rate(value: float, counts: FloatArray) -> Estimate:
    """Estimate a rate, from the ``counts`` of what was completed in each block of the window."""
    return Estimate(value, _symmetric(float(counts.std(ddof=1) / counts.mean()) / math.sqrt(len(counts))))


def of_repeats(values: Sequence[float]) -> Estimate:
    logs = [math.log(value) for value in values]
    drift = stdev(logs)
    return Estimate(math.exp(fmean(logs)), _symmetric(drift / math.sqrt(len(logs))), len(logs) - 1, drift)


def ratio_interval(baseline: Estimate, candidate: Estimate, confidence: float) -> tuple[float, float]:
    """Return Welch's interval for the ratio, which may be asymmetric. Its ends may be 0 and infinity."""

    def half_widths_of_sides(errors: float) -> list[HalfWidths]:
        # A lone run beside repeats is taken to drift as they do.
        floors = [0.0 if own.drift else errors * other.drift for own, other in (sides, sides[::-1])]
        pairs = zip((side.half_widths(errors) for side in sides), floors, strict=True)
        return [(max(below, floor), max(above, floor)) for (below, above), floor in pairs]

    sides = baseline, candidate
    variances = [min(max(widths), 1e6) ** 2 + 1e-30 for widths in half_widths_of_sides(1)]
    degrees_of_freedom = sum(variances) ** 2 / sum(
        v**2 / side.degrees_of_freedom for v, side in zip(variances, sides, strict=True)
    )
    if bool(baseline.drift) != bool(candidate.drift):
        degrees_of_freedom = min(
            degrees_of_freedom, *(side.degrees_of_freedom for side in sides if side.drift)
        )
    (base_below, base_above), (below, above) = half_widths_of_sides(
        students_t(round(degrees_of_freedom, 1), confidence)
    )
    ratio = candidate.value / baseline.value
    down, up = math.hypot(below, base_above), math.hypot(above, base_below)
    high = ratio * math.exp(up) if up < 100 else math.inf
    return ratio * math.exp(-down), high


@cache
def students_t(degrees_of_freedom: float, confidence: float) -> float:
    """Return the two-sided critical value of Student's t, by numerical integration.

    With t = sqrt(degrees_of_freedom) * tan(angle), the density is a power of the angle's cosine.
    """
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.concatenate([[0], np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees_of_freedom - 1))])
    return math.sqrt(degrees_of_freedom) * math.tan(np.interp(confidence * mass[-1], mass, edges))
