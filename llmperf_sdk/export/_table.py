"""A subject as one table. Column types come from annotations, so they never depend on the values."""

from collections.abc import Iterable, Iterator, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs
import msgspec

from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._errors import ConfigError
from llmperf_sdk._results.record import RequestRecord
from llmperf_sdk._results.records import _decode
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.window import measured
from llmperf_sdk._studies.capacity import Capacity
from llmperf_sdk._studies.cells import COORDINATES, Cell, Sweep

Kind = Literal["bool", "int", "float", "text", "floats", "ints", "json"]
Batch = dict[str, Sequence[Any]]

_KINDS: dict[object, Kind] = {bool: "bool", int: "int", float: "float", str: "text"}
_KINDS |= {Sequence[float]: "floats", Sequence[int]: "ints"}
_DERIVED = ("send_lag", "ttft_from_due", "latency_from_due")
_BATCH_BYTES = 4 * 2**20
_ROW_BYTES = 500  # what a row's empty cells take


@attrs.frozen
class Table:
    kinds: dict[str, Kind]
    batches: Iterator[Batch]


def table_of(subject: Result | Comparison | Sweep | Capacity) -> Table:
    if isinstance(subject, Comparison):
        return _differences(subject)
    if isinstance(subject, Sweep):
        names, kinds = ("index", *COORDINATES), _kinds(Cell)
        return _requests(
            {f"cell_{name}": kinds[name] for name in names},
            (([getattr(cell, name) for name in names], cell.result) for cell in subject if cell.result),
        )
    if isinstance(subject, Capacity):
        return _requests(
            {"trial_index": "int", "trial_by": "text", "trial_level": "float", "trial_verdict": "text"},
            (([n, subject.by, float(t.level), t.verdict], t.result) for n, t in enumerate(subject.trials)),
        )
    if subject._ending.reported:
        raise ConfigError("this result has only a summary, and so no rows for a table; export it as .json")
    return _requests({}, [([], subject)])


def as_json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


def _kinds(owner: type[attrs.AttrsInstance]) -> dict[str, Kind]:
    return {field.name: _kind(field.type) for field in attrs.fields(owner)}


def _kind(annotation: object) -> Kind:
    origin, parts = get_origin(annotation), [part for part in get_args(annotation) if part is not NoneType]
    if origin in (Union, UnionType) and len(parts) == 1:
        return _kind(parts[0])
    return _KINDS.get(type(parts[0]) if origin is Literal else annotation, "json")


def _requests(coordinates: dict[str, Kind], runs: Iterable[tuple[list[Any], Result]]) -> Table:
    def batches() -> Iterator[Batch]:
        for place, result in runs:
            for batch in _records(result):
                size = len(batch["index"])
                yield {name: [value] * size for name, value in zip(coordinates, place, strict=True)} | batch

    derived: dict[str, Kind] = {"measured": "bool", **dict.fromkeys(_DERIVED, "float")}
    return Table(coordinates | _kinds(RequestRecord) | derived, batches())


def _records(result: Result) -> Iterator[Batch]:
    columns, done = result.records._columns, 0
    for rows in _decoded(result):
        part, done = columns[done : done + len(rows)], done + len(rows)
        values = zip(*map(msgspec.structs.astuple, rows), strict=True)
        batch: Batch = dict(zip(rows[0].__struct_fields__, values, strict=True))
        counted = set(measured(part, result._window).ok.rows.tolist())
        batch["measured"] = [row in counted for row in part.rows.tolist()]
        for name in _DERIVED:
            batch[name] = [value if value == value else None for value in getattr(part, name).tolist()]
        yield batch


def _decoded(result: Result) -> Iterator[list[Any]]:
    rows, size = [], 0
    for encoded in result.records._each_encoded():
        rows.append(_decode(encoded))
        if (size := size + len(encoded) + _ROW_BYTES) > _BATCH_BYTES:
            yield rows
            rows, size = [], 0
    yield from filter(None, [rows])


def _differences(comparison: Comparison) -> Table:
    kinds: dict[str, Kind] = {"baseline_name": "text", "candidate_name": "text", "cell": "text"}
    for name, kind in _kinds(Difference).items():
        kinds |= {"interval_low": "float", "interval_high": "float"} if name == "interval" else {name: kind}
    rows = [
        {"baseline_name": pair.baseline, "candidate_name": pair.candidate, "cell": pair.cell}
        | dict(zip(("interval_low", "interval_high"), found.interval or (None, None), strict=True))
        | attrs.asdict(found)
        for pair in comparison.pairs
        for found in pair.differences.values()
    ]
    return Table(kinds, iter([{name: [row[name] for row in rows] for name in kinds}]))
