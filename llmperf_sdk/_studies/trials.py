"""The outcome of a capacity search: its trials, and the capacity that they show."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from attrs import asdict, field, frozen

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.findings.table import merged
from llmperf_sdk._model.explanation import why_missed
from llmperf_sdk._render.notebook import pretty, section
from llmperf_sdk._render.text import aligned, finding_lines, money, number, printable, wrapped
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._studies.cells import as_part
from llmperf_sdk._studies.verdict import TrialVerdict
from llmperf_sdk._tables.frame import as_frame
from llmperf_sdk._tables.summaries import run_table
from llmperf_sdk._tables.table import Kind

if TYPE_CHECKING:
    from pandas import DataFrame

By = Literal["rate", "concurrency", "speed"]
StoppedBy = Literal["precision", "budget", "highest", "client", "infeasible", "unknown", "unfinished"]
TRIAL_COLUMNS: dict[str, Kind] = {
    "trial_index": "int",
    "trial_by": "text",
    "trial_level": "float",
    "trial_verdict": "text",
}
_HEADROOM = 0.04


@frozen
class Trial:
    """One run of a capacity search."""

    level: float
    """The load: requests or conversations per second, the concurrency, or a replay's speed."""
    verdict: TrialVerdict
    """Whether it met the objectives. "client": this process was the limit, so the server was not tested."""
    reason: str
    """Why the verdict is not "met". Empty if it is."""
    result: Result


@frozen
class LimitEstimate:
    """The level at which a long run would just meet the objectives, with its 95% interval."""

    best: float
    low: float
    high: float

    def safe_level(self, by: By) -> float:
        """Return a level that holds. At the estimate itself, half of all long runs would miss."""
        level = self.best * (1 - _HEADROOM)
        return max(1, math.floor(level)) if by == "concurrency" else level


@frozen(kw_only=True, repr=False)
class Capacity:
    """The outcome of ``find_capacity``. Its ``unit`` says what a level counts."""

    by: By
    """The kind of load that the search varied."""
    trials: tuple[Trial, ...]
    """The trials, in the order of running."""
    stopped_by: StoppedBy
    """Why the search ended.

    It reached its "precision", its "budget" or the "highest" level allowed; this process was the limit
    ("client"); a lower load would not help ("infeasible"); a trial could not be judged ("unknown"); or it is
    "unfinished".
    """
    _estimate: LimitEstimate | None = None
    _own_findings: tuple[Finding, ...] = field(default=(), eq=False)

    @property
    def capacity(self) -> float | None:
        """The highest level that holds the objectives. None if no trial met them.

        Where chance has a part in a trial's verdict, it is 4% under the estimate from all trials together. It
        is never above the highest level that met.
        """
        met = max((trial.level for trial in self.trials if trial.verdict == "met"), default=None)
        return met if met is None or not self._estimate else min(met, self._estimate.safe_level(self.by))

    @property
    def bracket(self) -> tuple[float | None, float | None]:
        """The capacity, and the lowest level above it that missed. None where there is none."""
        low = self.capacity
        missed = (t.level for t in self.trials if t.verdict == "missed" and t.level > (low or 0))
        return low, min(missed, default=None)

    @property
    def interval(self) -> tuple[float | None, float | None]:
        """Where the true limit lies, with 95% confidence. Where chance has no part, it is the bracket."""
        if self._estimate is None or (capacity := self.capacity) is None:
            return self.bracket
        return min(self._estimate.low, capacity), self._estimate.high

    @property
    def unit(self) -> str:
        """What a level counts: "requests/s", "conversations/s", "streams" or "times the trace's speed"."""
        if self.by != "rate":
            return "streams" if self.by == "concurrency" else "times the trace's speed"
        has_turns = any((data_of(trial.result).records.columns.turn > 0).any() for trial in self.trials)
        return "conversations/s" if has_turns else "requests/s"

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The search's own findings, such as "write_failed", and then one for each code of its trials."""
        return self._findings_of(self.trials)

    def _findings_of(self, trials: tuple[Trial, ...]) -> tuple[Finding, ...]:
        places = [(f"{trial.level:.4g} {self.unit}", trial.result.findings) for trial in trials]
        return (*self._own_findings, *merged(places, "trials"))

    def to_dict(self) -> dict[str, Any]:
        """Return the search as JSON values, without the records."""
        found = {"capacity": self.capacity, "bracket": list(self.bracket), "interval": list(self.interval)}
        trials = [
            {"level": t.level, "verdict": t.verdict, "reason": t.reason, **as_part(t.result)}
            for t in self.trials
        ]
        how = {"kind": "capacity", "by": self.by, "unit": self.unit, "stopped_by": self.stopped_by}
        return {**how, **found, "trials": trials, "findings": list(map(asdict, self.findings))}

    def to_pandas(self) -> "DataFrame":
        """Return a row for each trial, with its findings and figures. It needs the ``pandas`` extra."""
        kinds: dict[str, Kind] = {**TRIAL_COLUMNS, "trial_reason": "text"}
        trials = ((place | {"trial_reason": t.reason}, data_of(t.result)) for place, t in each_trial(self))
        return as_frame(run_table(kinds, trials))

    def _rows(self) -> list[list[str]]:
        priced = any(trial.result.settings.prices for trial in self.trials)
        costs = {"cost_per_request": "a request", "cost_per_million_tokens": "a million"} if priced else {}
        rows = [
            [
                f"{trial.level:.4g}",
                number(trial.result.summary.output_tokens_per_second),
                *(money(getattr(trial.result.summary, figure)) for figure in costs),
                *(trial.verdict, trial.reason),
            ]
            for trial in self.trials
        ]
        return [[self.by, "output/s", *costs.values(), "verdict", ""], *rows]

    def __str__(self) -> str:
        rows = self._rows()
        table = zip(aligned([row[:-1] for row in rows]), (row[-1] for row in rows), strict=True)
        lines = [headline(self), ENDINGS[self.stopped_by], "", *map("  ".join, table)]
        missed = [trial for trial in self.trials if trial.verdict == "missed"]
        lowest = min(missed, key=lambda trial: trial.level, default=None)
        if lowest and (why := why_missed(lowest.result)):
            lines += wrapped(f"Why it missed at {lowest.level:.4g}: {why}").splitlines()
        return "\n".join(
            [*(printable(line.rstrip()) for line in lines), *finding_lines(findings_shown(self))]
        )

    def __repr__(self) -> str:
        return f"<Capacity from {len(self.trials)} trials: {headline(self).removeprefix('capacity: ')}>"

    def _repr_html_(self) -> str:
        return section(headline(self), [ENDINGS[self.stopped_by]], [self._rows()], (), findings_shown(self))

    _repr_pretty_ = pretty


def findings_shown(search: Capacity) -> list[Finding]:
    # A trial that missed has the findings of an overloaded server, and its row tells that already.
    findings = search._findings_of(tuple(trial for trial in search.trials if trial.verdict != "missed"))
    return [finding for finding in findings if finding.code != "too_few_samples"]


def each_trial(search: Capacity) -> Iterator[tuple[dict[str, Any], Trial]]:
    """Yield each trial, after the values by which a table's rows name it."""
    for index, trial in enumerate(search.trials):
        values = index, search.by, float(trial.level), trial.verdict
        yield dict(zip(TRIAL_COLUMNS, values, strict=True)), trial


def headline(search: Capacity) -> str:
    capacity, missed = search.bracket
    if capacity is not None and search.interval != search.bracket:
        low, high = search.interval
        return f"capacity: {capacity:.4g} {search.unit}; the limit lies between {low:.4g} and {high:.4g}"
    found = "no load that was tried met the objectives"
    if capacity is not None:
        found = f"capacity: {capacity:.4g} {search.unit}"
    return f"{found}; " + (
        "the server was not seen to miss" if missed is None else f"it missed at {missed:.4g}"
    )


ENDINGS = {
    "precision": "The search reached its precision.",
    "budget": "The search ran out of runs, time or money before it reached its precision.",
    "highest": "The search reached the highest level allowed, so the server may take more.",
    "client": "This process was the limit, so the server may take more.",
    "infeasible": "A lower load would not help.",
    "unknown": "The search could not judge a trial, so the server's limit is unknown.",
    "unfinished": "The search was stopped before its end, or is still going.",
}
