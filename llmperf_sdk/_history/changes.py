"""Finds the runs at which a metric moved to another level."""

import math
from itertools import pairwise
from typing import Literal

from attrs import field, frozen

from llmperf_sdk._compare.metrics import LENGTHS, RATES
from llmperf_sdk._core.results.record import Note
from llmperf_sdk._history.levels import levels_of, noise_of, start_of
from llmperf_sdk._history.series import Series


@frozen(kw_only=True)
class Change:
    """A lasting change of one metric in a history. Times are seconds."""

    metric: str
    """Its name, such as "ttft.p90"."""
    index: int
    """The place in the history of the run where it began, from 0."""
    name: str
    """That run's file or number, with its tags."""
    tags: dict[str, Note] = field(hash=False)
    """That run's tags."""
    before: float
    """The level before it: the geometric mean of the runs since the previous change, without outliers."""
    after: float
    """The level from that run to the next change."""
    ratio: float
    """The level after it divided by the level before."""
    interval: tuple[float, float]
    """The ratio's 95% confidence interval, given that the change began at this run."""
    verdict: Literal["better", "worse"] | None
    """Whether the change is a gain or a loss. None for a length."""


def changes_in(series: Series) -> list[Change]:
    if not series.runs:
        return []
    logs, changes = series.logs, []
    noise = noise_of(logs)
    for before, after in pairwise(levels_of(logs, noise)):
        run, step = series.runs[start_of(logs, before, after)], after.mean - before.mean
        half_width = noise.half_width(1 / len(before) + 1 / len(after))
        is_better = (step > 0) == (series.metric in RATES)
        changes.append(
            Change(
                metric=series.metric,
                index=run.number - 1,
                name=run.name,
                tags=dict(run.result.tags),
                before=math.exp(before.mean),
                after=math.exp(after.mean),
                ratio=math.exp(step),
                interval=(math.exp(step - half_width), math.exp(step + half_width)),
                verdict=None if series.metric in LENGTHS else "better" if is_better else "worse",
            )
        )
    return changes
