"""Limits that a run should meet."""

import re
from collections.abc import Iterable

import numpy as np
from attrs import frozen

from llmperf_sdk._errors import ConfigError, check_amount, check_choice
from llmperf_sdk._results.columns import Columns, Mask, Values, either
from llmperf_sdk._results.distribution import STATISTICS

ERROR_RATE = "error_rate"
_PATTERN = re.compile(r"\s*([\w.]+)\s*<=?\s*(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*(ms|s|%|)\s*")
_UNITS = {"": 1, "s": 1, "ms": 1000, "%": 100}


@frozen
class Objective:
    """``Objective("ttft.p99", 0.5)``, or the same as text: "ttft.p99 <= 500ms".

    The metric is "ttft", "tpot" or "latency" in seconds, or "error_rate" as a share. Without a statistic,
    every request must meet the limit.
    """

    metric: str
    limit: float

    def __attrs_post_init__(self) -> None:
        name, dot, statistic = str(self.metric).partition(".")
        check_choice("metric", name, ("ttft", "tpot", "latency", ERROR_RATE))
        check_amount("an objective's limit", self.limit, zero=True)
        if name == ERROR_RATE and (dot or self.limit >= 1):
            raise ConfigError('the error rate is one share below 1, as in "error_rate <= 1%"')
        if dot:
            check_choice("statistic", statistic, STATISTICS)

    def __str__(self) -> str:
        return f"{self.metric} <= {self.limit}"


@frozen
class Outcome:
    """How a run fared against one objective. A value that is missing, or only a lower bound, never passes."""

    objective: str
    value: float | None
    met: bool


def as_objective(objective: Objective | str) -> Objective:
    if isinstance(objective, Objective):
        return objective
    if not (match := _PATTERN.fullmatch(objective) if isinstance(objective, str) else None):
        raise ConfigError(f'cannot read the objective {objective!r}; write it like "ttft.p99 <= 500ms"')
    metric, number, unit = match.groups()
    if unit and (unit == "%") != (metric == ERROR_RATE):
        raise ConfigError(f"{metric} is not measured in {unit}, in the objective {objective!r}")
    return Objective(metric, float(number) / _UNITS[unit])


def as_texts(objectives: Iterable[Objective | str] | Objective | str) -> tuple[str, ...]:
    several = isinstance(objectives, Iterable) and not isinstance(objectives, str)
    return tuple(map(str, objectives if several else [objectives]))  # type: ignore[arg-type]


def judged(records: Columns, metric: str) -> Values:
    """The values that an objective limits. Waiting on our side counts too: for a timetable, or to retry."""
    values: Values = getattr(records, metric)
    return (
        values if metric == "tpot" else values + either(records.send_lag, 0) + either(records.retry_time, 0)
    )


def meets_all(ok: Columns, objectives: Iterable[Objective]) -> Mask:
    good = np.ones(len(ok), bool)
    for objective in objectives:
        if objective.metric != ERROR_RATE:
            good &= judged(ok, objective.metric.partition(".")[0]) <= objective.limit
    return good
