"""Streams the rows of a Parquet file, as the same rows would read from JSON Lines."""

import io
from collections.abc import Iterator
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.reading import MAX_LINE_CHARS
from llmperf_sdk._datasets.packing import check_unpacked

_MAX_BATCH_ROWS = 1024
_VALUE_BYTES = 8


def parquet_rows(raw: io.BufferedIOBase, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row with its number, from 1."""
    try:
        arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    except ImportError:
        raise ConfigError(
            f"{path} is Parquet, which needs pyarrow: pip install 'llmperf-sdk[arrow]'"
        ) from None
    number = unpacked = 0
    try:
        for batch in _batches(parquet.ParquetFile(raw), path):
            unpacked += batch.nbytes
            check_unpacked(path, unpacked)
            if batch.nbytes > MAX_LINE_CHARS * batch.num_rows:
                raise ConfigError(
                    f"{path}, row {number + 1}: a row may have {MAX_LINE_CHARS:,} bytes at most"
                )
            columns = [_values(arrow, column) for column in batch.columns]
            for values in zip(*columns, strict=True):
                number += 1
                yield number, _plain(dict(zip(batch.schema.names, values, strict=True)))
    except ConfigError:
        raise
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise ConfigError(f"{path} cannot be read as Parquet, and may be cut off: {error!s:.200}") from None


def _batches(file: Any, path: Path) -> Iterator[Any]:
    names = file.schema_arrow.names
    if len(set(names)) < len(names):
        raise ConfigError(f"{path}: the column {max(names, key=names.count)!r} comes twice; rename one")
    sizes = [_size(file.metadata.row_group(index)) for index in range(file.num_row_groups)]
    check_unpacked(path, sum(sizes))
    for index, size in enumerate(sizes):
        # A value is stored once however many rows repeat it, so any row may be as large as its group.
        rows = min(max(MAX_LINE_CHARS // max(size, 1), 1), _MAX_BATCH_ROWS)
        yield from file.iter_batches(rows, row_groups=[index], use_threads=False)


def _size(group: Any) -> int:
    """Return about how many bytes a row group unpacks to, if no text in it repeats."""
    chunks = map(group.column, range(group.num_columns))
    return sum(max(chunk.total_uncompressed_size, _VALUE_BYTES * chunk.num_values) for chunk in chunks)


def _values(arrow: Any, column: Any) -> Any:
    # Python's times have no nanoseconds.
    if arrow.types.is_timestamp(column.type):
        column = column.cast(arrow.timestamp("us"), safe=False)
    elif arrow.types.is_duration(column.type):
        column = column.cast(arrow.duration("us"), safe=False)
    return column.to_pylist()


def _plain(value: Any) -> Any:
    """Return a value without the nulls that Parquet fills in for every key that any row has."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    return float(value) if isinstance(value, Decimal) else value
