"""Writes a result, or the outcome of a study, in each export format."""

import json
import re
from collections.abc import Callable
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from llmperf_sdk._core.errors import ConfigError, LLMPerfError, check_choice
from llmperf_sdk._core.writing import Sources, atomic_write, joined_sources
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._studies.cells import Sweep
from llmperf_sdk._studies.trials import Capacity
from llmperf_sdk._subjects import Subject
from llmperf_sdk._tables.table import Kind, as_json
from llmperf_sdk.export._table import table_of

# Text that starts with an apostrophe gets one more too, so that removing the first always restores it.
_FORMULA = re.compile("['\t\r\n]|[\\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]")


def write(subject: Subject, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Write the format that the suffix names: .json holds ``to_dict()``; .csv, .parquet and .arrow a table.

    The table has a row for each request, or else for each pair and metric, target or run. Times are
    seconds. An existing file is an error, unless ``overwrite`` is set.
    """
    _check(subject)
    check_choice("suffix", suffix := Path(path).suffix.lower(), WRITERS)
    sources = () if suffix == ".json" else _sources_of(subject)
    with atomic_write(path, overwrite=overwrite, sources=sources) as stream:
        WRITERS[suffix](subject, stream)


def to_arrow(subject: Subject) -> Any:
    """Return the table that ``write`` writes, as a ``pyarrow.Table``."""
    _check(subject)
    return _reader(subject).read_all()


def _check(subject: object) -> None:
    if not isinstance(subject, Subject):
        raise ConfigError(
            f"can only export a Result, Comparison, Sweep, Capacity, Sizing or History, "
            f"not a {type(subject).__name__}"
        )


def _sources_of(subject: Subject) -> Sources:
    """Return where the prompts in a subject's table came from. Tables without requests have none."""
    if not isinstance(subject, Result | Sweep | Capacity):
        return ()
    parts = subject.trials if isinstance(subject, Capacity) else subject
    runs = [parts] if isinstance(parts, Result) else [part.result for part in parts]
    return joined_sources(data_of(run).sources for run in runs if run)


def _json(subject: Subject, stream: BinaryIO) -> None:
    stream.write(json.dumps(subject.to_dict(), indent=2).encode() + b"\n")


def _csv(subject: Subject, stream: BinaryIO) -> None:
    """Write CSV without the csv module, which before Python 3.12 writes None and empty text alike."""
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
    if _FORMULA.match(value):
        value = f"'{value}"
    return '"' + value.replace('"', '""') + '"'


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
