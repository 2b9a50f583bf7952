"""Turns a table into a pandas DataFrame. Only this imports pandas, and only when it is asked to."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from llmperf_sdk._core.errors import LLMPerfError
from llmperf_sdk._core.results.record import Note
from llmperf_sdk._tables.table import ExportTable, Kind, as_json

if TYPE_CHECKING:
    from pandas import DataFrame

_DTYPES = {"bool": "boolean", "int": "Int64", "float": "Float64", "text": "string", "json": "string"}
_EXACT_IN_A_FLOAT = 2**53


def as_frame(table: ExportTable) -> "DataFrame":
    """Return the table with nullable types. The notes in ``extra`` get a column each."""
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise LLMPerfError("to_pandas needs pandas: pip install 'llmperf-sdk[pandas]'") from None
    columns: dict[str, list[Any]] = {name: [] for name in table.kinds}
    for batch in table.batches:
        for name, values in columns.items():
            values.extend(batch[name])
    notes = _by_name(columns.pop("extra", []))
    series = {
        name: pandas.Series(_cells(values, table.kinds[name]), dtype=_DTYPES.get(table.kinds[name], object))
        for name, values in columns.items()
    }
    series |= {
        f"extra.{name}": pandas.Series(values, dtype=_dtype_of(values)) for name, values in notes.items()
    }
    return cast("DataFrame", pandas.DataFrame(series))


def _cells(values: list[Any], kind: Kind) -> list[Any]:
    if kind == "json":
        return [*map(as_json, values)]
    return [*map(list, values)] if kind in ("floats", "ints") else values


def _by_name(notes: Sequence[Mapping[str, Note]]) -> dict[str, list[Note | None]]:
    names = sorted({name for each in notes for name in each})
    return {name: [each.get(name) for each in notes] for name in names}


def _dtype_of(notes: Sequence[Note | None]) -> str:
    """Return the type that holds all of a note's values unchanged."""
    types = {type(note) for note in notes if note is not None}
    largest = max((abs(note) for note in notes if type(note) is int), default=0)
    if types == {int}:
        return "Int64" if largest < 2**63 else "object"
    if types <= {int, float}:
        return "Float64" if largest <= _EXACT_IN_A_FLOAT else "object"
    if types == {bool}:
        return "boolean"
    return "string" if types == {str} else "object"
