"""Builds the table with a row for each request."""

import math
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

import attrs

from llmperf_sdk._core.results.metrics import REQUEST_METRICS, values_of
from llmperf_sdk._core.results.record import RequestRecord
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._core.results.store import decode_record
from llmperf_sdk._core.results.window import measured
from llmperf_sdk._tables.table import Batch, ExportTable, Kind, kinds_of

_FIELDS = list(attrs.fields_dict(RequestRecord))
_DERIVED = [
    name for name, metric in REQUEST_METRICS.items() if name not in _FIELDS and metric.over != "chunks"
]
_BATCH_BYTES = 4 * 2**20
_ROW_BYTES = 500  # what a row's empty cells take


def request_table(
    coordinates: dict[str, Kind], runs: Iterable[tuple[dict[str, Any], RunData]]
) -> ExportTable:
    """Return a row for each request of several runs, each with its values of the coordinates."""

    def batches() -> Iterator[Batch]:
        for place, run in runs:
            for batch in _records(run):
                size = len(batch["index"])
                yield {name: [value] * size for name, value in place.items()} | batch

    derived: dict[str, Kind] = {"measured": "bool", **dict.fromkeys(_DERIVED, "float")}
    return ExportTable(coordinates | kinds_of(RequestRecord) | derived, batches())


def _records(run: RunData) -> Iterator[Batch]:
    columns, done = run.records.columns, 0
    for rows in _decoded(run):
        part, done = columns[done : done + len(rows)], done + len(rows)
        values = zip(*map(attrgetter(*_FIELDS), rows), strict=True)
        batch: Batch = dict(zip(_FIELDS, values, strict=True))
        counted = set(measured(part, run.window).ok.rows.tolist())
        batch["measured"] = [row in counted for row in part.rows.tolist()]
        for name in _DERIVED:
            batch[name] = [None if math.isnan(value) else value for value in values_of(name, part).tolist()]
        yield batch


def _decoded(run: RunData) -> Iterator[list[RequestRecord]]:
    rows, size = [], 0
    for encoded in run.records.each_encoded():
        rows.append(decode_record(encoded))
        if (size := size + len(encoded) + _ROW_BYTES) > _BATCH_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
