"""Builds a table with a row for each summary. Figures have the names that ``Result.value`` takes."""

from collections.abc import Iterable, Iterator
from typing import Any

from llmperf_sdk._core.results.distribution import STATISTICS, Distribution
from llmperf_sdk._core.results.metrics import REQUEST_METRICS, Summary
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._tables.table import ExportTable, Kind, kinds_of, table_from

_SCALARS = {name: kind for name, kind in kinds_of(Summary).items() if kind != "json"}
_STATISTICS = {name: kinds_of(Distribution)[name] for name in ("count", *STATISTICS)}


def run_table(
    coordinates: dict[str, Kind], runs: Iterable[tuple[dict[str, Any], RunData | None]]
) -> ExportTable:
    """Return a row for each run: its values of the coordinates, its findings, and its figures."""
    rows: list[tuple[dict[str, Any], Summary | None]] = []
    for place, run in runs:
        if run is None:
            rows.append((place, None))
            continue
        findings = {"findings": run.findings, "voiding_findings": run.voiding_findings}
        codes = {name: " ".join(dict.fromkeys(f.code for f in found)) for name, found in findings.items()}
        rows.append((place | codes, run.summary))
    return summary_table(coordinates | {"findings": "text", "voiding_findings": "text"}, rows)


def summary_table(
    coordinates: dict[str, Kind], summaries: Iterable[tuple[dict[str, Any], Summary | None]]
) -> ExportTable:
    """Return a row for each summary, after its values of the coordinates."""
    rows, distributions = [], dict.fromkeys(REQUEST_METRICS)
    for place, summary in summaries:
        row = dict(place)
        if summary is not None:
            row |= {name: getattr(summary, name) for name in (*_SCALARS, "objectives_met")}
            for name, values in _distributions(summary):
                distributions[name] = None
                row |= {f"{name}.{statistic}": getattr(values, statistic) for statistic in _STATISTICS}
        rows.append(row)
    statistics = {f"{name}.{each}": kind for name in distributions for each, kind in _STATISTICS.items()}
    verdict: dict[str, Kind] = {"objectives_met": "bool"}
    return table_from(coordinates | verdict | _SCALARS | statistics, rows)


def _distributions(summary: Summary) -> Iterator[tuple[str, Distribution]]:
    yield from ((name, getattr(summary, name)) for name in REQUEST_METRICS)
    yield from ((f"extra.{name}", values) for name, values in summary.extra.items())
