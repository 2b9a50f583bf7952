"""Writes a subject in each format."""

import json
import re
from collections.abc import Callable
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._errors import ConfigError, LLMPerfError, check_choice
from llmperf_sdk._results.file import writing
from llmperf_sdk._results.result import Result
from llmperf_sdk._studies.capacity import Capacity
from llmperf_sdk._studies.cells import Sweep
from llmperf_sdk.export._table import Kind, as_json, table_of

Subject = Result | Comparison | Sweep | Capacity
# Text that starts with an apostrophe gets one more too, so that removing the first always restores it.
_FORMULA = re.compile("['\t\r\n]|[\\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]")


def write(subject: Subject, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Write the format that the suffix names: .json holds ``to_dict()``; .csv, .parquet and .arrow a table.

    The table has a row for each request, or for a comparison one for each pair and metric. Times are
    seconds. An existing file is an error, unless ``overwrite`` is set.
    """
    _check(subject)
    check_choice("suffix", suffix := Path(path).suffix.lower(), WRITERS)
    with writing(path, overwrite=overwrite) as stream:
        WRITERS[suffix](subject, stream)


def to_arrow(subject: Subject) -> Any:
    """The table that ``write`` writes, as a ``pyarrow.Table``."""
    _check(subject)
    return _reader(subject).read_all()


def _check(subject: object) -> None:
    if not isinstance(subject, Subject):
        raise ConfigError(f"export a Result, Comparison, Sweep or Capacity, not a {type(subject).__name__}")


def _json(subject: Subject, stream: BinaryIO) -> None:
    stream.write(json.dumps(subject.to_dict(), indent=2).encode() + b"\n")


def _csv(subject: Subject, stream: BinaryIO) -> None:
    """By hand, since before Python 3.12 the csv module writes None and empty text alike."""
    table = table_of(subject)
    stream.write(",".join(table.kinds).encode() + b"\r\n")
    for batch in table.batches:
        columns = (
            ["" if value is None else _CELLS.get(kind, _nested)(value) for value in batch[name]]
            for name, kind in table.kinds.items()
        )
        lines = "".join(",".join(row) + "\r\n" for row in zip(*columns, strict=True))
        stream.write(lines.encode(errors="backslashreplace"))


def _text(value: str) -> str:
    return '"' + "'" * bool(_FORMULA.match(value)) + value.replace('"', '""') + '"'


def _nested(value: object) -> str:
    return _text(as_json(value) or "")


_CELLS: dict[Kind, Callable[[Any], str]] = {
    "bool": lambda value: "true" if value else "false",
    "int": str,
    "float": lambda value: repr(float(value)),
    "text": _text,
}


def _arrow(module: str = "") -> Any:
    try:
        return import_module(f"pyarrow{module}")
    except ImportError:
        raise LLMPerfError("Arrow and Parquet need pyarrow: pip install 'llmperf-sdk[arrow]'") from None


def _reader(subject: Subject) -> Any:
    pa, table = _arrow(), table_of(subject)
    types = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64()}
    types |= {"ints": pa.list_(pa.int64()), "floats": pa.list_(pa.float64())}
    schema = pa.schema({name: types.get(kind, pa.string()) for name, kind in table.kinds.items()})
    nested = [name for name, kind in table.kinds.items() if kind == "json"]
    batches = (
        pa.RecordBatch.from_pydict(batch | {name: [*map(as_json, batch[name])] for name in nested}, schema)
        for batch in table.batches
    )
    return pa.RecordBatchReader.from_batches(schema, batches)


def _copy(reader: Any, new_writer: Callable[..., Any], stream: BinaryIO) -> None:
    with new_writer(stream, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)


WRITERS: dict[str, Callable[[Subject, BinaryIO], None]] = {
    ".json": _json,
    ".csv": _csv,
    ".parquet": lambda subject, stream: _copy(_reader(subject), _arrow(".parquet").ParquetWriter, stream),
    ".arrow": lambda subject, stream: _copy(_reader(subject), _arrow(".ipc").new_file, stream),
}
