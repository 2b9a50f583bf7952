"""Estimates a capacity from all trials together, where chance has a part in each one's verdict.

For each objective, the share of requests beyond its limit is taken to rise with the logarithm of the offered
load along a logistic curve, from a floor. The capacity is where that curve passes the share that the
objective allows. Its position, slope and floor get flat priors on a grid, which gives the interval too.
"""

from collections.abc import Sequence

import numpy as np

from llmperf_sdk._core.results.arrays import FloatArray
from llmperf_sdk._core.results.columns import not_nan
from llmperf_sdk._core.results.distribution import PERCENTILES
from llmperf_sdk._core.results.objective import ERROR_RATE, Objective, as_objective, limited_values
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._studies.offered import Offered, offered_by
from llmperf_sdk._studies.trials import By, LimitEstimate, Trial

_NO_LUCK = 0.002
_REACH = 0.3  # how far the limit may lie beyond the loads that were tried, in logarithms
_GENTLEST, _STEEPEST = 5.0, 40.0
_FLOORS = (0.0, 0.4, 0.8)
_BLOCKS = 6
_USUAL_DISPERSION, _LEAST_DISPERSION = 10.0, 4.0
_OVERLOAD_BY_LUCK = 1.2
"""The limit may be this many times a load whose queue grew, since luck can make one grow."""
_MEAN_SCALE = 10
_QUANTILES = (0.5, 0.025, 0.975)


def estimate_capacity(trials: Sequence[Trial], by: By) -> LimitEstimate | None:
    """Return the pooled estimate. It is None where the verdicts alone decide, or lie all on one side."""
    judged = [trial for trial in trials if trial.verdict in ("met", "missed")]
    met, missed = ([t.level for t in judged if t.verdict == verdict] for verdict in ("met", "missed"))
    if not met or not missed or any(t.verdict == "client" and t.level <= min(missed) for t in trials):
        return None
    loads = offered_by(judged) if by == "rate" else [Offered(t.level, t.level, 0.0) for t in judged]
    if max(met) < min(missed) and max(load.luck for load in loads) < _NO_LUCK:
        return None
    results = [trial.result for trial in judged]
    logs = np.log([load.level for load in loads])
    grid = np.linspace(logs.min() - _REACH, logs.max() + _REACH, 1000)
    unmet = {o.objective for result in results for o in result.summary.objectives if o.met is False}
    chances = [_chance_to_hold(grid, as_objective(text), results, loads) for text in sorted(unmet)]
    trials_with_loads = zip(results, loads, strict=True)
    if overloads := [load.level for result, load in trials_with_loads if data_of(result).is_overloaded]:
        chances.append(_chance_to_keep_up(grid, loads, min(overloads)))
    if not chances:
        return None
    falling = np.prod(chances, axis=0)
    return LimitEstimate(*(float(np.exp(np.interp(share, 1 - falling, grid))) for share in _QUANTILES))


def _chance_to_keep_up(grid: FloatArray, loads: Sequence[Offered], lowest_overload: float) -> FloatArray:
    """Return the chance that each load is under the throughput of the overloaded server."""
    most = max(loads, key=lambda load: load.served)
    # Where one replica of several falls behind, the others' throughput goes on rising.
    ceiling = min(most.served, _OVERLOAD_BY_LUCK * lowest_overload)
    distance = (grid - np.log(max(ceiling, 1e-9))) / max(most.luck / 4, 0.005)
    return np.asarray((1 - np.tanh(distance)) / 2)


def _chance_to_hold(
    grid: FloatArray, goal: Objective, results: Sequence[Result], loads: Sequence[Offered]
) -> FloatArray:
    """Return the chance that a long run at each load would meet the objective."""
    scores = [_scores(result, goal) for result in results]
    sizes = np.array([len(score) for score in scores])
    shares = np.array([score.mean() if len(score) else 0.0 for score in scores])
    allowed = _allowed_share(goal, float(np.median(sizes)))
    # Neighbours in a queue miss together, and no curve is exact, so a trial counts for less than its size.
    weights = np.minimum(sizes / _dispersion(scores, allowed), np.sqrt(sizes))
    logs, luck = np.log([load.level for load in loads]), np.array([load.luck for load in loads])
    steepest = max(_STEEPEST, 3 / max(float(np.median(luck)), 0.01))
    slope = np.geomspace(_GENTLEST, steepest, 12)[:, None, None]
    floor = allowed * np.array(_FLOORS)[:, None]
    # A long run averages over busy and quiet spells, which flattens its curve by this factor.
    flatter = np.sqrt(1 + np.pi / 8 * (slope * luck) ** 2)
    odds = slope * (logs - grid[:, None, None, None]) + flatter * np.log((allowed - floor) / (1 - allowed))
    expected = floor + (1 - floor) / (1 + np.exp(-np.clip(odds, -12, 12)))
    fit = (weights * (shares * np.log(expected) + (1 - shares) * np.log1p(-expected))).sum(axis=-1)
    density = np.exp(fit - fit.max()).sum(axis=(1, 2))
    return np.asarray(1 - np.cumsum(density) / density.sum())


def _scores(result: Result, goal: Objective) -> FloatArray:
    """Return how much each request counts against the objective, from 0 to 1, in the order of sending."""
    name, _, statistic = goal.metric.partition(".")
    records = data_of(result).records.columns
    if name == ERROR_RATE:
        return np.asarray(~records.has("status", "ok"), float)
    values = limited_values(data_of(result).measured, name)
    values = values[not_nan(values)]
    if statistic == "mean":
        return np.asarray(np.minimum(values / max(_MEAN_SCALE * goal.limit, 1e-9), 1))
    return np.asarray(values > goal.limit, float)


def _allowed_share(goal: Objective, size: float) -> float:
    statistic = goal.metric.partition(".")[2]
    if statistic in PERCENTILES:
        return 1 - PERCENTILES[statistic]
    if statistic == "mean":
        return 1 / _MEAN_SCALE
    none_in_half_the_runs = min(0.5, 0.7 / max(size, 1))
    if goal.metric == ERROR_RATE:
        return max(goal.limit, none_in_half_the_runs)
    return 1 - none_in_half_the_runs if statistic == "min" else none_in_half_the_runs


def _dispersion(scores: Sequence[FloatArray], allowed: float) -> float:
    """Return how many times more the share varies within trials than it would for independent requests."""
    seen, if_independent = _USUAL_DISPERSION / 2, 1 / 2
    for score in scores:
        if len(score) >= 2 * _BLOCKS and 0 < (share := score.mean()) < max(0.5, 1.5 * allowed):
            seen += sum(len(block) * (block.mean() - share) ** 2 for block in np.array_split(score, _BLOCKS))
            if_independent += (_BLOCKS - 1) * share * (1 - share)
    return max(seen / if_independent, _LEAST_DISPERSION)
