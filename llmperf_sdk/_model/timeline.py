"""Works out which steps worked on which prompts, from the steps that were slower than their decoding."""

import numpy as np
from attrs import frozen

from llmperf_sdk._core.results.arrays import BoolArray, FloatArray, IndexArray
from llmperf_sdk._core.results.columns import fill_nan, not_nan
from llmperf_sdk._model.decoding import Decoding, fit_decoding, with_drift
from llmperf_sdk._model.foreign import foreign_share
from llmperf_sdk._model.steps import Steps

_FULL = 0.85
MOST_NOISE, MOST_STRAY = 0.2, 0.12
_MOST_NOISE_BESIDE_DRIFT = 0.15  # following the neighbours takes a little off any noise


@frozen(kw_only=True, eq=False)
class Timeline:
    steps: Steps
    decoding: Decoding | None
    excess: FloatArray
    """Each step's time beyond its decoding. It is 0 where that is not known."""
    prefills: BoolArray
    """Which steps worked on a prompt."""
    stray: FloatArray
    """The excess that is neither noise nor a prompt of this run."""
    opening: IndexArray
    """For each request with output, the first step on its prompt."""

    @property
    def began(self) -> FloatArray:
        """When the server began on each request's prompt."""
        ends = np.concatenate([[-np.inf], self.steps.ends])
        return np.asarray(np.maximum(self.steps.sent, ends[np.maximum(self.opening, 0)]))

    @property
    def stray_share(self) -> float:
        """The stray part of the time outside this run's prompts. Steps that were too quick count too."""
        seconds = np.where(self.prefills, self.stray, fill_nan(self.steps.seconds, 0)).sum()
        return abs(float(self.stray.sum() / seconds)) if seconds else 0.0


def timeline_of(steps: Steps) -> Timeline:
    """Return the timeline at one speed, or, if only that makes the steps even, at a speed that drifts."""
    steady = _with_prompts(steps, decoding := fit_decoding(steps))
    if decoding is None or (decoding.noise <= MOST_NOISE and steady.stray_share <= MOST_STRAY):
        return steady
    drifting = _with_prompts(
        steps, decoding := with_drift(decoding, steps, steady.prefills & (steady.stray == 0))
    )
    is_even = decoding.noise <= _MOST_NOISE_BESIDE_DRIFT and drifting.stray_share <= MOST_STRAY
    return drifting if is_even else steady


def _with_prompts(steps: Steps, decoding: Decoding | None) -> Timeline:
    """Give each prompt the slow steps that lead up to its first token. A paused request has one again."""
    seconds = steps.seconds
    expected = decoding.expected if decoding else np.where(steps.streams > 0, seconds, 0)
    excess = fill_nan(seconds - expected, 0)
    tolerance = decoding.tolerance if decoding else np.zeros(len(excess))
    rows = np.flatnonzero(steps.first >= 0)
    closing = np.concatenate([steps.first[rows], steps.pause_to])
    ready = np.concatenate([steps.sent[rows], steps.ends[steps.pause_from + 1]])
    opening = _opening_steps(steps, excess, not_nan(seconds) & (excess > tolerance), closing, ready)
    prefills = steps.count_over(opening, closing) > 0
    by_request = np.full(len(steps.first), -1)
    by_request[rows] = opening[: len(rows)]
    foreign = foreign_share(steps, prefills, excess, tolerance)
    return Timeline(
        steps=steps,
        decoding=decoding,
        excess=excess,
        prefills=prefills,
        stray=excess * np.where(prefills, foreign, abs(excess) > tolerance),
        opening=by_request,
    )


def _opening_steps(
    steps: Steps, excess: FloatArray, is_slow: BoolArray, closing: IndexArray, ready: FloatArray
) -> IndexArray:
    # The server starts a step only after it has written the last one's tokens, so a request has some slack.
    earliest = np.minimum(np.searchsorted(steps.ends, ready - steps.short_gap / 2) + 1, closing)
    ends_a_prompt = steps.ends_a_prompt
    breaks = np.where(is_slow & ~ends_a_prompt, -1, np.arange(len(excess)))
    last_break = np.concatenate([[-1], np.maximum.accumulate(breaks)])[closing]
    opening = np.maximum(last_break + 1, earliest)
    order = np.lexsort((ready, closing))
    is_later = np.zeros(len(closing), bool)  # of those that end in one step, only the first began before it
    is_later[order[1:]] = np.diff(closing[order]) == 0
    opening[is_later] = closing[is_later]
    chunks = excess[steps.count_over(opening, closing - 1) > 0]
    if len(chunks) > len(closing) / 4:  # prompts are cut, so a full step that ended one also began the next
        is_full = ends_a_prompt & (excess > _FULL * np.median(chunks))
        opening -= ~is_later & (last_break >= earliest) & is_full[last_break]
    return np.asarray(opening)
