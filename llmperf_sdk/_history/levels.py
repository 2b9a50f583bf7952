"""Splits a series into levels, and fits a steady drift to it. It works on logarithms, and knows no runs.

The model is a level that changes now and then, plus independent noise with heavy tails. The levels are the
partition of least cost, where each value costs its Student's t loss and each change a fixed penalty.
``benchmarks/history.py`` measures the error rates that the constants give.
"""

import math
from itertools import pairwise

import numpy as np
from attrs import frozen

from llmperf_sdk._compare.inference import students_t
from llmperf_sdk._core.results.arrays import FloatArray

_LEAST_NOISE = 0.01  # or a quiet history would make a change of every wobble
_SMALLEST_CHANGE = math.log(1.02)
_TAIL_DEGREES_OF_FREEDOM = 5
_OUTLIER_DEVIATIONS = 4
_MEDIAN_OF_HALF_NORMAL = 0.6745
_SHORTEST_DRIFT = 4


@frozen
class Noise:
    """The standard deviation between runs of one level."""

    deviation: float
    degrees_of_freedom: float

    def half_width(self, variance: float, confidence: float = 0.95) -> float:
        """Return half the interval of an estimate that has ``variance`` times the variance of one run."""
        critical = students_t(round(self.degrees_of_freedom, 1), confidence)
        return critical * self.deviation * math.sqrt(variance)


@frozen
class Level:
    """Consecutive values that differ only by noise."""

    positions: tuple[int, ...]
    """Their places in the series, without the outliers among them."""
    mean: float

    def __len__(self) -> int:
        return len(self.positions)


@frozen
class Drift:
    """A series that is flat up to ``start``, and then follows a line to its end."""

    start: int
    rise: float
    variance: float
    """The variance of ``rise``, as a multiple of one value's."""


def noise_of(series: FloatArray) -> Noise:
    """Estimate the noise from the differences between neighbours, without those of steps and outliers."""
    differences = np.abs(np.diff(series)) / math.sqrt(2)
    if not len(differences):
        return Noise(_LEAST_NOISE, 1)
    rough = max(float(np.median(differences)) / _MEDIAN_OF_HALF_NORMAL, _LEAST_NOISE)
    usual = differences[differences <= _OUTLIER_DEVIATIONS * rough]
    # Neighbouring differences share a value, so each is worth about two thirds of an independent one.
    return Noise(max(math.sqrt(np.mean(usual**2)), _LEAST_NOISE), max(2.0, len(usual) * 2 / 3))


def levels_of(series: FloatArray, noise: Noise) -> list[Level]:
    """Return the levels in order. A lone value is an outlier, unless it lies on the way between two."""
    kept, penalty = np.arange(len(series)), _penalty(len(series), noise)
    while True:
        parts = np.split(kept, _partition(series[kept], noise, penalty))
        levels = [_level(series, part.tolist(), noise) for part in parts]
        spikes = [
            level.positions[0]
            for before, level, after in zip(levels, levels[1:], levels[2:], strict=False)
            if len(level) == 1 and (level.mean - before.mean) * (after.mean - level.mean) < 0
        ]
        if not spikes:
            break
        kept = np.setdiff1d(kept, spikes)
    at_ends = (0, len(levels) - 1)
    lasting = [level for n, level in enumerate(levels) if len(level) > 1 or n not in at_ends]
    return _merge_close(series, lasting or [_level(series, kept.tolist(), noise)], noise)


def start_of(series: FloatArray, before: Level, after: Level) -> int:
    """Return the place at which a level began. Outliers just before it count, if they overshoot it."""
    start = after.positions[0]
    while start - 1 > before.positions[-1]:
        if abs(series[start - 1] - after.mean) >= abs(series[start - 1] - before.mean):
            break
        start -= 1
    return start


def drift_of(series: FloatArray, levels: list[Level], noise: Noise) -> Drift | None:
    """Return a steady drift over these levels, if it explains their values better than the steps do."""
    positions = np.array([position for level in levels for position in level.positions])
    values, penalty = series[positions], _penalty(len(series), noise)
    steps = np.concatenate([series[list(level.positions)] - level.mean for level in levels])
    least_cost = _loss(steps, noise).sum() + penalty * (len(levels) - 1)
    best = None
    for start in positions[:-_SHORTEST_DRIFT]:
        ramp = np.maximum(positions - start, 0) / (positions[-1] - start)
        ramp -= ramp.mean()
        variance = 1 / (ramp @ ramp)
        rise = ramp @ values * variance
        cost = _loss(values - values.mean() - rise * ramp, noise).sum() + penalty
        if cost < least_cost:
            best, least_cost = Drift(int(start), float(rise), float(variance)), cost
    return best


def _penalty(length: int, noise: Noise) -> float:
    """Return the cost of a change. It grows with the places to try, and with doubt about the noise."""
    return (2 + 1.5 * math.log(length)) * (1 + 5 / noise.degrees_of_freedom)


def _loss(residuals: FloatArray, noise: Noise) -> FloatArray:
    tail = _TAIL_DEGREES_OF_FREEDOM
    return np.asarray((tail + 1) * np.log1p((residuals / noise.deviation) ** 2 / tail))


def _partition(values: FloatArray, noise: Noise, penalty: float) -> list[int]:
    """Return the places at which a new level begins, by dynamic programming over the candidate levels."""
    grid = noise.deviation / 8
    candidates = np.unique(np.round(np.concatenate([values, (values[1:] + values[:-1]) / 2]) / grid)) * grid
    # For each candidate: the least cost so far that ends on it, and where that last level began.
    costs, starts = np.zeros(len(candidates)), np.zeros(len(candidates), dtype=int)
    last_start = []
    for position, value in enumerate(values):
        after_change = costs.min() + penalty
        starts[costs > after_change] = position
        costs = np.minimum(costs, after_change) + _loss(value - candidates, noise)
        last_start.append(int(starts[costs.argmin()]))
    changes = [len(values)]
    while start := last_start[changes[0] - 1]:
        changes.insert(0, start)
    return changes[:-1]


def _level(series: FloatArray, positions: list[int], noise: Noise) -> Level:
    middle = np.sort(series[positions])[len(positions) // 2]
    usual = [n for n in positions if abs(series[n] - middle) <= _OUTLIER_DEVIATIONS * noise.deviation]
    return Level(tuple(usual), float(series[usual].mean()))


def _merge_close(series: FloatArray, levels: list[Level], noise: Noise) -> list[Level]:
    while steps := [abs(after.mean - before.mean) for before, after in pairwise(levels)]:
        if min(steps) >= _SMALLEST_CHANGE:
            break
        n = steps.index(min(steps))
        levels[n : n + 2] = [_level(series, [*levels[n].positions, *levels[n + 1].positions], noise)]
    return levels
