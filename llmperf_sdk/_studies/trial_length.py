"""Chooses how long a trial of a capacity search sends, where the user has not said."""

import math
from collections.abc import Iterable

import numpy as np

from llmperf_sdk._core.results.backlog import rising_waits
from llmperf_sdk._core.results.distribution import fewest_samples
from llmperf_sdk._core.results.objective import as_objective
from llmperf_sdk._core.results.settling import seconds_to_settle
from llmperf_sdk._core.results.steady_state import stay_times
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._studies.defaults import samples_for

USUAL_SECONDS, LONGEST_SECONDS = 30, 900
_LONGEST_AGAINST_LUCK = 120
_REQUESTS_AGAINST_LUCK = 300
# A server takes one request's time to fill, and only after that can its queue be seen to grow.
_FEWEST_STAYS, _STAYS = 3, 5
_SPARE_SAMPLES = 1.3


def seconds_to_fill(result: Result) -> float:
    """Return how long a run like this one must send to show what its load does to the server."""
    stay = _usual_stay(result)
    # Where no conversation came to its end, all that is known is that they are longer.
    seconds = _STAYS * stay if math.isfinite(stay) else _STAYS * (result.settings.duration or 0)
    return min(math.ceil(seconds), LONGEST_SECONDS)


def is_too_short(result: Result) -> bool:
    """Tell whether a run ended before the server had been full for long enough to fall behind."""
    if "concurrency" in result.settings.load:  # a closed loop cannot fall behind
        return any(finding.code == "short_window" for finding in result.findings)
    return (result.settings.duration or math.inf) < _FEWEST_STAYS * _usual_stay(result)


def seconds_for_samples(objectives: Iterable[str], rate: float, *, against_luck: bool) -> float:
    """Return how long a trial near the limit must send at this rate of requests, to be judged."""
    objectives = list(objectives)
    wanted = max(samples_for(objectives), _REQUESTS_AGAINST_LUCK if against_luck else 0)
    fewest = max(fewest_samples(as_objective(text).metric.partition(".")[2]) for text in objectives)
    seconds = max(min(wanted / rate, _LONGEST_AGAINST_LUCK), _SPARE_SAMPLES * fewest / rate)
    return min(math.ceil(seconds), LONGEST_SECONDS)


def _usual_stay(result: Result) -> float:
    """Return the median time of a request, or 0 if none succeeded.

    Under a rate it is that of a conversation, or what a batching server takes to settle if that is longer.
    """
    data = data_of(result)
    records, load = data.records.columns, result.settings.load
    if not data.window or not records.timed.ok:
        return 0.0
    is_overloaded = rising_waits(records.timed.ok) is not None
    stay = float(np.median(stay_times(records, data.window, load, is_overloaded=is_overloaded)))
    return max(stay, seconds_to_settle(records.timed.ok)) if "rate" in load and not is_overloaded else stay
