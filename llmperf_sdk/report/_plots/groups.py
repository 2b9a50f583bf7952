"""The requests that a summary counts, for one run or for each side of a comparison."""

from collections.abc import Sequence

import numpy as np

from llmperf_sdk._core.results.arrays import FloatArray, IndexArray
from llmperf_sdk._core.results.columns import not_nan
from llmperf_sdk._core.results.objective import Objective
from llmperf_sdk._result import Result, data_of
from llmperf_sdk.report._plots.plot import color
from llmperf_sdk.report._wording import goals_of

_MOST_POINTS = 3000


class Group:
    """One run, or its repeats pooled."""

    def __init__(self, name: str, runs: Sequence[Result]) -> None:
        self.name, self.runs = name, runs
        self.parts = [data_of(run).measured for run in runs]

    def values(self, *names: str) -> FloatArray:
        """Return a row for each name, with the values of the requests that have them all."""
        values = np.array([np.concatenate([getattr(part, name) for part in self.parts]) for name in names])
        return values[:, not_nan(values).all(axis=0)]


def sample(size: int, most: int = _MOST_POINTS) -> IndexArray:
    """Return a random sample of indices.

    A stride could fall in step with the load. The fixed seed keeps a report reproducible.
    """
    return np.sort(np.random.default_rng(0).choice(size, min(size, most), replace=False))


def sample_note(shown: int, size: int) -> str:
    return f"A random sample: {shown:,} of {size:,} requests." if shown < size else ""


def runs_of(groups: Sequence[Group]) -> list[Result]:
    return [run for group in groups for run in group.runs]


def goals_on(runs: Sequence[Result], *metrics: str) -> list[Objective]:
    """Return the runs' objectives for any statistic of these metrics."""
    return [goal for goal in goals_of(runs) if goal.metric.partition(".")[0] in metrics]


def having(groups: Sequence[Group], *names: str) -> list[tuple[str, str, FloatArray]]:
    """Return the name, colour and values of each group that has requests with all these metrics."""
    found = [(group.name, color(n), group.values(*names)) for n, group in enumerate(groups)]
    return [(name, line_color, values) for name, line_color, values in found if values.size]


def missing_sides_note(groups: Sequence[Group], drawn: int) -> str:
    """Return a note if some sides are not drawn: a lone side could be taken for the other."""
    return f"Only {drawn} of the {len(groups)} sides measured this." if drawn < len(groups) else ""
