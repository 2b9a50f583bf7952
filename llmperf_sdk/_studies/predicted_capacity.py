"""Finds the capacity that a model predicts, for a real search to start from."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.loads import Load
from llmperf_sdk._core.protocols import Workload
from llmperf_sdk._model.server_model import ServerModel
from llmperf_sdk._result import data_of
from llmperf_sdk._studies.defaults import warmed_up
from llmperf_sdk._studies.trials import By
from llmperf_sdk._workloads.fresh import fresh

_PRECISION = 1.02
_JUST_UNDER = 0.96
_REQUESTS = 3000  # against luck, where arrivals are random
_LOWEST = 1e-4


def predicted_start(
    model: ServerModel,
    workload: Workload,
    load_at: Callable[[float], Load],
    by: By,
    highest: float,
    options: Mapping[str, Any],
) -> float | None:
    """Return a level just under the predicted capacity, or None if the model finds none."""

    def holds(level: float) -> bool:
        load, limits = load_at(level), {"duration": options["duration"]}
        if getattr(load, "arrivals", None) == "poisson":
            limits = {"duration": None, "requests": _REQUESTS}
        own, limits = warmed_up(fresh(workload, "predicted", 0, 0), load, limits)
        result = model.predict(own, load, objectives=options["objectives"], **limits)
        is_growing = data_of(result).is_overloaded
        return result.summary.objectives_met is not False and not is_growing

    if not model.can_predict:
        raise ConfigError(f"the search cannot start from this model: {model.findings[0].message}")
    low = high = min(1.0, highest)
    while holds(high):
        if (low := high) >= min(highest, 2**17):
            return low
        high = min(2 * high, highest)
    while low == high or (low < 1 and not holds(low)):
        if by == "concurrency" or low < _LOWEST:
            return None
        high, low = low, low / 2
    while high > _PRECISION * low and (by != "concurrency" or high - low > 1):
        middle = (low + high) // 2 if by == "concurrency" else math.sqrt(low * high)
        low, high = (middle, high) if holds(middle) else (low, middle)
    return int(low) if by == "concurrency" else low * _JUST_UNDER
