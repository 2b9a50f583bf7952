"""A finished run."""

from functools import cached_property
from os import PathLike

from attrs import field, frozen

from llmperf_sdk._protocols import Finding
from llmperf_sdk._results import file, table
from llmperf_sdk._results.findings import Evidence, examine
from llmperf_sdk._results.objective import Objective
from llmperf_sdk._results.record import RequestRecord, Settings
from llmperf_sdk._results.summary import Summary, summarize
from llmperf_sdk._results.window import Window, find_window


@frozen(kw_only=True, repr=False)
class Result:
    """The records of a run, and what follows from them. Printing it shows a table."""

    settings: Settings
    records: tuple[RequestRecord, ...]
    warmup_records: tuple[RequestRecord, ...] = ()
    _ending: file.Ending = field(factory=file.Ending)

    @cached_property
    def summary(self) -> Summary:
        objectives = [Objective.parse(text) for text in self.settings.objectives]
        return summarize(self.records, self.warmup_records, self._window, objectives)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """Why not to trust this run, the gravest first."""
        evidence = Evidence(self.settings, self.records, self.summary, self._window)
        return (*self._ending.findings, *examine(evidence))

    @cached_property
    def _window(self) -> Window | None:
        return find_window(self.records, self.settings.load.get("ramp", 0.0), self._ending.stopped_at)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the result as JSON Lines. An existing file is an error, unless ``overwrite`` is set."""
        file.save(path, self.settings, self.warmup_records, self.records, self._ending, overwrite=overwrite)

    def __str__(self) -> str:
        return table.as_text(self.settings, self.summary, self.findings)

    def __repr__(self) -> str:
        return f"<Result of {len(self.records)} requests: {table.title(self.settings)}>"

    def _repr_html_(self) -> str:
        return table.as_html(self.settings, self.summary, self.findings)
