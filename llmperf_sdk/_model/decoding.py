"""Fits what a step takes when it only decodes, from the steps that had no prompt in them."""

import numpy as np
from attrs import evolve, frozen

from llmperf_sdk._core.results.arrays import BoolArray, FloatArray, IndexArray
from llmperf_sdk._core.results.columns import not_nan
from llmperf_sdk._model.costs import StepCosts, with_decoding_scaled
from llmperf_sdk._model.regression import fit_costs, robust_spread
from llmperf_sdk._model.steps import Steps

_FEWEST, _ENOUGH_IN_A_BIN, _MOST_IN_A_BIN = 5, 20, 500
_FEWEST_SURE = 3
_BIN_RATIO = 1.15
_LEAST_TOLERANCE = 0.08
_FURTHEST_REACH = 4  # how far below the batches that were seen a line still holds, in their range
_NEIGHBOURS = 7  # on each side of a step
_MOST_DRIFT = 2.0  # a slower spell is more likely a stranger's prompt


@frozen(kw_only=True, eq=False)
class Decoding:
    costs: StepCosts
    expected: FloatArray
    """Each step's time if it had only decoded."""
    noise: float
    """How much steps scatter around that, as a share of it."""
    knows_lone_step: bool
    drift: FloatArray
    """The part of ``expected`` that the server lost by running slower for a while."""

    @property
    def tolerance(self) -> FloatArray:
        """By how much more each step must differ to be no noise."""
        return _tolerance(self.noise) * self.expected


def fit_decoding(steps: Steps) -> Decoding | None:
    """Return the fit, or None if no step only decoded.

    It begins with the steps that surely had no prompt. The others join them if they were as quick.
    """
    seconds = steps.seconds / steps.rounds
    usable = not_nan(seconds) & (steps.streams > 0) & ~steps.ends_a_prompt
    if not usable.any():
        return None
    sure = usable & ((steps.waiting == 0) | _full_and_only_decoding(steps, usable))
    if sure.sum() < _FEWEST_SURE:
        sure = usable & (seconds <= np.quantile(seconds[usable], 0.75))
    clean, noise = sure, 0.0
    for _ in range(3):
        costs = _costs(steps, seconds, clean)
        errors = seconds / np.maximum(time_of(costs, steps.streams, steps.context), 1e-9) - 1
        noise = robust_spread(errors[sure | clean])
        clean = within if (within := usable & (abs(errors) < _tolerance(noise))).any() else clean
    fewest, most = steps.streams[clean].min(), steps.streams[clean].max()
    return Decoding(
        costs=costs,
        expected=np.where(steps.streams > 0, steps.rounds * time_of(costs, steps.streams, steps.context), 0),
        noise=noise,
        knows_lone_step=bool(fewest - 1 <= _FURTHEST_REACH * (most - fewest)),
        drift=np.zeros(len(seconds)),
    )


def _full_and_only_decoding(steps: Steps, usable: BoolArray) -> BoolArray:
    """Return the steps of the largest batch, if they are too quick to have worked on those who waited.

    A full server always has some waiting. A part of a prompt fills its step, and so takes on average at
    least half as long as a step that ends one.
    """
    seconds = steps.seconds
    largest = usable & (steps.streams == steps.streams[usable].max())
    endings = seconds[steps.ends_a_prompt & not_nan(seconds)]
    too_quick = seconds < (np.median(endings) / 2 if len(endings) else 0)
    return np.asarray(largest & too_quick & (too_quick[largest].mean() > 0.5))


def with_drift(decoding: Decoding, steps: Steps, prefills: BoolArray) -> Decoding:
    """Return the fit at the server's best pace, with each step expected to be as slow as those around it."""
    rows = np.flatnonzero(not_nan(steps.seconds) & (decoding.expected > 0) & ~prefills)
    if len(rows) <= 2 * _NEIGHBOURS:
        return decoding
    paces = steps.seconds[rows] / decoding.expected[rows]
    around = np.lib.stride_tricks.sliding_window_view(
        np.pad(paces, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1
    )
    best = float(np.quantile(usual := np.median(around, axis=1), 0.1))
    usual = np.where(usual > _MOST_DRIFT * best, best, np.maximum(usual, best))
    expected = decoding.expected * np.interp(np.arange(len(prefills)), rows, usual)
    return evolve(
        decoding,
        costs=with_decoding_scaled(decoding.costs, best),
        expected=expected,
        noise=robust_spread(paces / usual - 1),
        drift=expected - best * decoding.expected,
    )


def time_of(costs: StepCosts, streams: FloatArray, context: FloatArray) -> FloatArray:
    table = np.array([costs.of_streams(n) for n in range(int(streams.max(initial=1)) + 1)])
    return np.asarray(table[streams.astype(np.intp)] + costs.per_context_token * context)


def _tolerance(noise: float) -> float:
    return max(4 * noise, _LEAST_TOLERANCE)


def _costs(steps: Steps, seconds: FloatArray, clean: BoolArray) -> StepCosts:
    """Fit a plane, and then bend it through each well-sampled size of batch, since kernels have steps."""
    bins = _bins(steps, clean)
    rows = np.concatenate(bins)
    amounts = np.column_stack([np.ones(len(rows)), steps.streams[rows], steps.context[rows]])
    scale = np.concatenate([np.full(len(each), np.median(seconds[each])) for each in bins])
    worth = np.concatenate([np.full(len(each), min(1, _ENOUGH_IN_A_BIN / len(each))) for each in bins])
    fixed, per_stream, per_context = map(float, fit_costs(amounts, seconds[rows], scale, worth))
    off = seconds - fixed - per_stream * steps.streams - per_context * steps.context
    sampled = (each for each in bins if len(each) >= _FEWEST)
    points = {float(steps.streams[each].mean()): float(np.median(off[each])) for each in sampled} or {
        1.0: 0.0
    }
    bends = {1.0: points[min(points)]} | points | {2 * max(points): points[max(points)]}
    table = tuple((n, max(0.0, fixed + per_stream * n + bend)) for n, bend in sorted(bends.items()))
    return StepCosts(decode=table, per_context_token=per_context)


def _bins(steps: Steps, clean: BoolArray) -> list[IndexArray]:
    """Return the clean steps by size of batch, thinned so that rare sizes count too."""
    rows = np.flatnonzero(clean)
    sizes = (np.log(steps.streams[rows]) / np.log(_BIN_RATIO)).astype(np.intp)
    bins = (rows[sizes == size] for size in np.flatnonzero(np.bincount(sizes)))
    return [each[:: len(each) // _MOST_IN_A_BIN + 1] for each in bins]
