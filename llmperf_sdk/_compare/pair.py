"""One candidate's differences from the baseline."""

from attrs import field, frozen

from llmperf_sdk._compare.metrics import METRICS
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._core.errors import check_choice
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._result import Result


@frozen(kw_only=True)
class Pair:
    """One candidate against the baseline, in one cell if they are sweeps. Index it by metric."""

    baseline: str
    """The baseline's name."""
    candidate: str
    """The candidate's name."""
    cell: str | None
    """The lengths and load of the cell, in words. None unless sweeps were compared."""
    cautions: tuple[Finding, ...]
    """How the runs differ, and each one's own findings. Read these first."""
    differences: dict[str, Difference] = field(repr=False)
    """Each metric's difference, by a name such as "ttft.p50"."""
    baseline_runs: tuple[Result, ...] = field(repr=False, eq=False)
    """The baseline's run or repeats. Empty if its sweep did not measure this cell."""
    candidate_runs: tuple[Result, ...] = field(repr=False, eq=False)
    """The candidate's run or repeats. Empty if its sweep did not measure this cell."""

    def __getitem__(self, metric: str) -> Difference:
        check_choice("metric", metric, METRICS)
        return self.differences[metric]
