"""Percentiles that say how far they can be trusted."""

import math
from fractions import Fraction
from functools import cache
from itertools import count

from attrs import Factory, frozen

from llmperf_sdk._core.results.arrays import FloatArray, np
from llmperf_sdk._core.results.columns import not_nan

PERCENTILES = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99}
STATISTICS = ("mean", "min", "max", *PERCENTILES)
# One timeout in thousands moves every rank a little. That is no reason to distrust the median.
_NEGLIGIBLE_SHIFT = 0.01


@frozen
class Distribution:
    """The values of one metric over successful requests. With no values, each statistic is None."""

    count: int = 0
    mean: float | None = None
    min: float | None = None
    max: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    intervals: dict[str, tuple[float | None, float | None]] = Factory(dict)
    """95% confidence for each percentile, if values are independent. None: beyond what the sample shows."""
    too_few: tuple[str, ...] = ()
    """The percentiles for which the sample is too small."""
    lower_bounds: tuple[str, ...] = ()
    """The statistics that timed-out or cancelled requests could have raised."""


@cache
def samples_needed(quantile: float) -> int:
    """Return the sample in which two values lie beyond a percentile, with 99% confidence (MLPerf's rule)."""
    return next(n for n in count(2) if quantile**n + n * (1 - quantile) * quantile ** (n - 1) <= 0.01)


def fewest_samples(statistic: str) -> int:
    """Return the smallest sample that has room for a statistic: for p99, one value in a hundred."""
    if not statistic.startswith("p"):
        return 1
    percent = Fraction(statistic[1:])
    return math.ceil(100 / min(percent, 100 - percent))


def statistic_of(ordered: FloatArray, statistic: str) -> float:
    return _statistics(ordered)[statistic]


def too_few(size: int) -> tuple[str, ...]:
    return tuple(name for name, quantile in PERCENTILES.items() if size < samples_needed(quantile))


def distribution(values: FloatArray, cut_off: FloatArray | None = None) -> Distribution:
    """Summarize values. ``cut_off`` has one for each request that did not finish, or infinity if unknown."""
    return of_ordered(*in_order(values, cut_off))


def in_order(values: FloatArray, cut_off: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
    """Return the known values sorted, without and with those of the requests that did not finish."""
    ordered = np.sort(values[not_nan(values)])
    return ordered, ordered if cut_off is None else np.sort(np.concatenate([ordered, cut_off]))


def is_lower_bound(value: float, with_cut_off: float) -> bool:
    """Tell whether a statistic rises by enough to matter when unfinished requests are ranked too."""
    return with_cut_off - value > abs(value) * _NEGLIGIBLE_SHIFT


def of_ordered(ordered: FloatArray, with_cut_off: FloatArray) -> Distribution:
    if not len(ordered):
        return Distribution()
    statistics = _statistics(ordered)
    worst = _statistics(with_cut_off) if len(with_cut_off) > len(ordered) else statistics
    return Distribution(
        count=len(ordered),
        **statistics,
        intervals={name: _interval(ordered, quantile) for name, quantile in PERCENTILES.items()},
        too_few=too_few(len(ordered)),
        lower_bounds=tuple(name for name, value in statistics.items() if is_lower_bound(value, worst[name])),
    )


def _statistics(ordered: FloatArray) -> dict[str, float]:
    extremes = {"mean": float(ordered.mean(dtype=float)), "min": float(ordered[0]), "max": float(ordered[-1])}
    return extremes | {name: interpolate(ordered, quantile) for name, quantile in PERCENTILES.items()}


def interpolate(ordered: FloatArray, quantile: float) -> float:
    """Return a quantile by linear interpolation. NumPy's own gives NaN beside an infinite value."""
    rank = quantile * (len(ordered) - 1)
    low, high = float(ordered[math.floor(rank)]), float(ordered[math.ceil(rank)])
    return low if low == high else low + (high - low) * (rank % 1)


def _interval(ordered: FloatArray, quantile: float) -> tuple[float | None, float | None]:
    """Return a percentile's 95% interval. The count below it is binomial, whatever the distribution."""
    n = len(ordered)
    reach = 10 * math.sqrt(n) + 1
    below = np.arange(max(0, int(n * quantile - reach)), min(n, int(n * quantile + reach)) + 1)
    log_odds = np.log((n - below[:-1]) / (below[:-1] + 1) * quantile / (1 - quantile))
    log_weights = np.concatenate([[0.0], np.cumsum(log_odds)])
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max()))
    low, high = below[np.searchsorted(cumulative / cumulative[-1], [0.025, 0.975])]
    return (float(ordered[low - 1]) if low else None, float(ordered[high]) if high < n else None)
