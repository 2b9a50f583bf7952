"""Limits that a run should meet."""

import re
from collections.abc import Iterable

from attrs import frozen

from llmperf_sdk._core.errors import ConfigError, check_amount, check_choice
from llmperf_sdk._core.results.arrays import BoolArray, FloatArray, np
from llmperf_sdk._core.results.columns import Columns, fill_nan
from llmperf_sdk._core.results.distribution import STATISTICS
from llmperf_sdk._core.results.metrics import REQUEST_METRICS, values_of

ERROR_RATE = "error_rate"
FLOORS = (
    "requests_per_second",
    "output_tokens_per_second",
    "prompt_tokens_per_second",
    "inputs_per_second",
    "goodput",
)
_PATTERN = re.compile(r"\s*([\w.]+)\s*([<>])=?\s*(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*(ms|s|%|/s|)\s*")
_LIMITED = [name for name, metric in REQUEST_METRICS.items() if metric.objective]
_UNITS = {"": 1, "s": 1, "ms": 1000, "%": 100, "/s": 1}


@frozen
class Objective:
    """A limit that a run should meet: ``Objective("ttft.p99", 0.5)``, or as text "ttft.p99 <= 500ms".

    The limit is a ceiling on "ttft", "tpot" or "latency" in seconds, or on "error_rate" as a share. Without a
    statistic, every request must meet it. It is a floor on "requests_per_second", "output_tokens_per_second",
    "prompt_tokens_per_second", "inputs_per_second" or "goodput", as in "requests_per_second >= 5".
    """

    metric: str
    limit: float

    def __attrs_post_init__(self) -> None:
        name, dot, statistic = str(self.metric).partition(".")
        check_choice("metric", name, (*_LIMITED, ERROR_RATE, *FLOORS))
        check_amount("an objective's limit", self.limit, zero=True)
        if name == ERROR_RATE and (dot or self.limit >= 1):
            raise ConfigError('the error rate is one share below 1, as in "error_rate <= 1%"')
        if name in FLOORS and dot:
            raise ConfigError(f'{name} is one figure for the run and has no statistic, as in "{name} >= 5"')
        if dot:
            check_choice("statistic", statistic, STATISTICS)

    @property
    def is_floor(self) -> bool:
        """Whether the figure must be at least the limit, as a rate must, and not at most."""
        return self.metric in FLOORS

    def __str__(self) -> str:
        return f"{self.metric} {'>=' if self.is_floor else '<='} {self.limit}"


def as_objective(objective: Objective | str) -> Objective:
    if isinstance(objective, Objective):
        return objective
    if not (match := _PATTERN.fullmatch(objective) if isinstance(objective, str) else None):
        raise ConfigError(
            f'cannot read the objective {objective!r}; write it like "ttft.p99 <= 500ms" or '
            '"requests_per_second >= 5"'
        )
    metric, sense, number, unit = match.groups()
    goal = Objective(metric, 0)
    if goal.is_floor != (sense == ">"):
        wanted = "a floor (>=)" if goal.is_floor else "a ceiling (<=)"
        raise ConfigError(f"{metric} takes {wanted}, in the objective {objective!r}")
    if unit and unit not in _units_of(goal):
        raise ConfigError(f"{metric} is not measured in {unit}, in the objective {objective!r}")
    return Objective(metric, float(number) / _UNITS[unit])


def _units_of(goal: Objective) -> tuple[str, ...]:
    if goal.is_floor:
        return ("/s",)
    return ("%",) if goal.metric == ERROR_RATE else ("s", "ms")


def without_floors(objectives: Iterable[str]) -> tuple[str, ...]:
    """Return the objectives that any set of requests can be held to. A floor is about a whole run."""
    return tuple(text for text in objectives if not as_objective(text).is_floor)


def as_texts(objectives: object) -> tuple[str, ...]:
    """Return one objective or several as text."""
    if isinstance(objectives, Iterable) and not isinstance(objectives, str):
        return tuple(map(str, objectives))
    return (str(objectives),)


def limited_values(records: Columns, metric: str) -> FloatArray:
    """Return the values that an objective on this metric limits."""
    values = values_of(metric, records)
    if REQUEST_METRICS[metric].objective == "with waits":
        return values + fill_nan(records.send_lag, 0) + fill_nan(records.retry_time, 0)
    return values


def meets_all(ok: Columns, objectives: Iterable[Objective]) -> BoolArray:
    good = np.ones(len(ok), bool)
    for objective in objectives:
        if objective.metric != ERROR_RATE and not objective.is_floor:
            good &= limited_values(ok, objective.metric.partition(".")[0]) <= objective.limit
    return good
