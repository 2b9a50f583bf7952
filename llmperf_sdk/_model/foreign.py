"""Finds slow steps that lead up to a first token, and yet are too much for that request's prompt."""

import numpy as np

from llmperf_sdk._core.results.arrays import BoolArray, FloatArray
from llmperf_sdk._core.results.columns import fill_nan, not_nan
from llmperf_sdk._model.steps import Steps

_EXAMPLES = 6
_MOST_OVER_USUAL = 2.0


def foreign_share(steps: Steps, prefills: BoolArray, excess: FloatArray, tolerance: FloatArray) -> FloatArray:
    """Return the share of each step's excess that the prompts in its stretch of steps do not account for."""
    stretch = np.cumsum(prefills & np.diff(prefills, prepend=False)) * prefills
    took = np.asarray(np.bincount(stretch, np.where(not_nan(steps.seconds), excess, np.nan)), float)
    took[0] = took[stretch[steps.pause_to]] = np.nan  # other steps, and those that compute a context again
    has_output = steps.first >= 0
    closing, tokens = steps.first[has_output], steps.new_tokens[has_output]
    own = stretch[closing]
    at_most = np.fmin(took[own], steps.ends[closing] - steps.sent[has_output])
    is_example = not_nan(took[own] + tokens)  # on an idle server, a prompt can be much quicker
    if is_example.sum() < _EXAMPLES:
        return np.zeros(len(excess))
    usual = np.bincount(own, _usual(tokens, tokens[is_example], at_most[is_example]), len(took))
    # A lone prompt may ride along for free, by up to a step's time.
    free = np.bincount(own, fill_nan(steps.seconds - excess, 0)[closing], len(took))
    is_over = took > _MOST_OVER_USUAL * usual + free + np.bincount(stretch, tolerance)
    return np.asarray(np.where(is_over, 1 - usual / np.maximum(took, 1e-9), 0)[stretch])


def _usual(tokens: FloatArray, example_tokens: FloatArray, example_seconds: FloatArray) -> FloatArray:
    """Return the second quickest time of the next longer examples, as most may be drawn out too."""
    order = np.argsort(example_tokens, kind="stable")
    lengths = example_tokens[order].clip(1)
    quick = np.sort(np.lib.stride_tricks.sliding_window_view(example_seconds[order], _EXAMPLES))[:, 1]
    nearest = np.minimum(np.searchsorted(lengths, tokens), len(quick) - 1)
    return np.asarray(quick[nearest].clip(0) * np.maximum(tokens / lengths[nearest], 1) ** 2)
