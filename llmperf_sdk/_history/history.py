"""``history``, and the ``History`` that it returns."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, overload

import msgspec
from attrs import evolve, frozen

from llmperf_sdk._compare.gate import Gate
from llmperf_sdk._compare.metrics import METRICS
from llmperf_sdk._core.errors import ConfigError, LLMPerfError, check_choice
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.findings.table import merged
from llmperf_sdk._history import tables
from llmperf_sdk._history.answer import answer
from llmperf_sdk._history.changes import Change, changes_in
from llmperf_sdk._history.gate import decide
from llmperf_sdk._history.likeness import check_alike, codes_to_ignore
from llmperf_sdk._history.runs import Run, Since, Source, open_runs, position_of
from llmperf_sdk._history.series import Series, series_of
from llmperf_sdk._render.notebook import pretty
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._studies.cells import as_part
from llmperf_sdk._tables.frame import as_frame
from llmperf_sdk._tables.summaries import run_table
from llmperf_sdk._tables.table import ExportTable, Kind

if TYPE_CHECKING:
    from pandas import DataFrame

USUAL_METRICS = ("ttft.p50", "ttft.p90", "tpot.p50", "latency.p50", "output_tokens_per_second")
_TAG_KINDS: dict[type, Kind] = {bool: "bool", int: "int", float: "float"}


@frozen(kw_only=True, repr=False)
class History(Sequence[Result]):
    """The outcome of ``history``: a sequence of results, oldest first. Printing it shows a table."""

    _runs: tuple[Run, ...]
    _ignore: frozenset[str]
    metrics: tuple[str, ...]
    """The metrics that its tables, its answer and its report show."""

    @property
    def names(self) -> tuple[str, ...]:
        """Each run's file or number, with its tags."""
        return tuple(run.name for run in self._runs)

    @property
    def labels(self) -> tuple[str, ...]:
        """A short name for each run: its tags, or else its file's name, or else its number."""
        return tuple(run.label for run in self._runs)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """One finding for each code that its runs have."""
        return merged([(run.name, run.result.findings) for run in self._runs], "runs")

    def values(self, metric: str) -> list[float | None]:
        """Return a metric's value in each run, or None where ``left_out`` has a reason. Times are seconds."""
        series = self._series(metric)
        known = {run.number: value for run, value in zip(series.runs, series.values, strict=True)}
        return [known.get(run.number) for run in self._runs]

    def left_out(self, metric: str) -> dict[int, str]:
        """Return the places of the runs that cannot show a metric, each with the reason."""
        return {run.number - 1: why for run, why in self._series(metric).left_out}

    def changes(self, metric: str) -> list[Change]:
        """Return the lasting changes of a metric, such as "ttft.p90", oldest first.

        One outlying run is no change, even if it is the newest. If no run can show the metric, this raises
        ``LLMPerfError`` with the reason.
        """
        series = self._series(metric)
        if not series.runs:
            run, why = series.left_out[-1]
            raise LLMPerfError(f"no run can show {metric}; in {run.name}, {why}")
        return changes_in(series)

    def gate(self, *fail_if: str, since: Since | None = None, ignore: Iterable[str] = ()) -> Gate:
        """Return a pass or fail decision on the newest run, for CI.

        The rule "ttft.p90 > 10%" fails if that metric is over 10% worse than its best earlier level, whether
        by one step or by a slow creep. A rule without a limit has one of 5%.

        Args:
            since: accept a slowdown, by leaving out the runs before the first one that has this tag's value,
                "NAME=VALUE", dict of tags, or file name.
            ignore: "inconclusive", and the codes of findings that would make the decision "unusable".
        """
        runs = self._runs if since is None else self._runs[position_of(self._runs, since) :]
        return decide(runs, fail_if, self._ignore | codes_to_ignore(ignore), is_accepted=since is not None)

    def answer(self) -> str:
        """Return one sentence on what changed: the largest loss that still holds, or else the last change."""
        return answer(self._runs, self._shown())

    def to_dict(self) -> dict[str, Any]:
        """Return the history as JSON values, without the records or any prompt."""
        shown = self._shown()
        runs = [
            {"index": run.number - 1, "file": run.file, "tags": run.result.tags} | as_part(run.result)
            for run in self._runs
        ]
        whole = {
            "kind": "history",
            "answer": self.answer(),
            "runs": runs,
            "values": {metric: self.values(metric) for metric in self.metrics},
            "changes": [change for series in shown for change in changes_in(series)],
            "left_out": [
                {"metric": series.metric, "index": run.number - 1, "reason": why}
                for series in shown
                for run, why in series.left_out
            ],
            "findings": self.findings,
        }
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(whole))
        return plain

    def to_markdown(self, gate: Gate | None = None) -> str:
        """Return Markdown for a pull request. It opens with the ``gate``'s decision, if one is given."""
        return tables.as_markdown(self._runs, self._shown(), self.findings, gate)

    def to_pandas(self) -> "DataFrame":
        """Return a row for each run, with its tags as columns "tags.NAME". It needs the ``pandas`` extra."""
        return as_frame(history_table(self))

    def _series(self, metric: str) -> Series:
        return series_of(self._runs, metric, self._ignore)

    def _shown(self) -> list[Series]:
        return [self._series(metric) for metric in self.metrics]

    def __len__(self) -> int:
        return len(self._runs)

    @overload
    def __getitem__(self, key: int) -> Result: ...
    @overload
    def __getitem__(self, key: slice) -> "History": ...
    def __getitem__(self, key: int | slice) -> "Result | History":
        if not isinstance(key, slice):
            return self._runs[key].result
        if not (runs := sorted(self._runs[key], key=lambda run: run.number)):
            raise ConfigError("a history needs at least one run, and this slice has none")
        return evolve(self, runs=tuple(evolve(run, number=n) for n, run in enumerate(runs, 1)))

    def __str__(self) -> str:
        return tables.as_text(self._runs, self._shown(), self.findings)

    def __repr__(self) -> str:
        return f"<History of {len(self)} runs>"

    def _repr_html_(self) -> str:
        return tables.as_html(self._runs, self._shown(), self.findings)

    _repr_pretty_ = pretty


def history(
    results: Source | Iterable[Source], *, metrics: Iterable[str] | None = None, ignore: Iterable[str] = ()
) -> History:
    """Put runs of one workload and load in the order in which they ran, to find where they changed.

    Runs that are unlike the rest raise a ``ConfigError`` that names them.

    Args:
        results: a folder of result files, or a list of results, files and folders.
        metrics: the metrics to show in tables and reports. ``changes`` and ``gate`` take others too.
        ignore: the codes of cautions and findings that should neither refuse a run nor leave it out.
    """
    ignored = codes_to_ignore(ignore)
    named = [metrics] if isinstance(metrics, str) else list(metrics or ())
    for metric in named:
        check_choice("metric", metric, METRICS)
    runs = open_runs(results)
    check_alike(runs, ignored)
    measured = [metric for metric in USUAL_METRICS if series_of(runs, metric, ignored).runs]
    return History(
        runs=runs, ignore=ignored, metrics=tuple(dict.fromkeys(named or measured or USUAL_METRICS))
    )


def history_table(past: History) -> ExportTable:
    """Return a row for each run, for exports and pandas. A tag whose values differ in type becomes text."""
    kinds: dict[str, Kind] = {"run_index": "int", "file": "text", "started": "text"}
    rows: list[dict[str, Any]] = [
        {"run_index": run.number - 1, "file": run.file, "started": run.result.settings.started}
        for run in past._runs
    ]
    for name in dict.fromkeys(name for result in past for name in result.tags):
        values = [result.tags.get(name) for result in past]
        first, *others = {type(value) for value in values if value is not None} or {str}
        kind = kinds[f"tags.{name}"] = "text" if others else _TAG_KINDS.get(first, "text")
        for row, value in zip(rows, values, strict=True):
            row[f"tags.{name}"] = str(value) if kind == "text" and value is not None else value
    return run_table(kinds, zip(rows, map(data_of, past), strict=True))
