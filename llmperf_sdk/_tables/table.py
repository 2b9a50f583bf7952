"""A table of typed columns. Their types come from annotations, so they never depend on the values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import attrs
import msgspec

from llmperf_sdk._core.results.columns import scalar_type
from llmperf_sdk._core.results.record import UInt32

Kind = Literal["bool", "int", "float", "text", "floats", "ints", "json"]
Batch = dict[str, Sequence[Any]]

_KINDS: dict[object, Kind] = {bool: "bool", int: "int", float: "float", str: "text"}
_KINDS |= {tuple[float, ...]: "floats", tuple[UInt32, ...]: "ints"}


@attrs.frozen
class ExportTable:
    kinds: dict[str, Kind]
    batches: Iterator[Batch]


def table_from(kinds: dict[str, Kind], rows: Iterable[Mapping[str, Any]]) -> ExportTable:
    """Return a table of a few rows. What a row lacks is unknown."""
    rows = list(rows)
    return ExportTable(kinds, iter([{name: [row.get(name) for row in rows] for name in kinds}]))


def kinds_of(owner: type[attrs.AttrsInstance]) -> dict[str, Kind]:
    return {field.name: _KINDS.get(scalar_type(field.type), "json") for field in attrs.fields(owner)}


def as_json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()
