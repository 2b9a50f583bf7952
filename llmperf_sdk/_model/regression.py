"""Least squares for costs, which cannot be negative, from timings, which have outliers."""

from itertools import combinations

import numpy as np

from llmperf_sdk._core.results.arrays import FloatArray

_ROUNDS = 4
_WORTH_A_TERM = 0.98  # a term must take this much off the error


def robust_spread(values: FloatArray) -> float:
    """Return the standard deviation around 0 that the middle values imply."""
    return 1.4826 * float(np.median(abs(values))) if len(values) else 0.0


def fit_costs(
    amounts: FloatArray, seconds: FloatArray, scale: FloatArray, worth: FloatArray | float = 1.0
) -> FloatArray:
    """Return each column's cost. Errors count relative to ``scale``, and large ones count less."""
    weights, costs = np.sqrt(worth) / scale, np.zeros(amounts.shape[1])
    for _ in range(_ROUNDS):
        costs = _non_negative(amounts * weights[:, None], seconds * weights)
        errors = (seconds - amounts @ costs) / scale
        weights = np.sqrt(worth) / scale / np.sqrt(1 + (errors / max(2 * robust_spread(errors), 0.005)) ** 2)
    return costs


def _non_negative(amounts: FloatArray, target: FloatArray) -> FloatArray:
    """Try every set of columns, as there are only a few. Among equals, the earlier and fewer win."""
    units = np.maximum(np.linalg.norm(amounts, axis=0), 1e-300)
    gram, moments = (amounts / units).T @ (amounts / units), (amounts / units).T @ target
    best, least = np.zeros(len(units)), float(target @ target)
    for size in range(1, len(units) + 1):
        to_beat = least * _WORTH_A_TERM - 1e-12
        for chosen in map(list, combinations(range(len(units)), size)):
            costs = np.linalg.lstsq(gram[np.ix_(chosen, chosen)], moments[chosen], rcond=1e-10)[0]
            error = float(target @ target - costs @ moments[chosen])
            if costs.min() >= 0 and error < min(to_beat, least - 1e-12):
                best, least = np.zeros(len(units)), error
                best[chosen] = costs
    return np.asarray(best / units)
