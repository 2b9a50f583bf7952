"""Identifies a dataset by what it holds, so that runs compare alike wherever it lies."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import msgspec

_DIGITS = 16


def content_id(source: Path | Iterable[object]) -> str | None:
    """Return a hash of a file or a list of rows, or None for rows that cannot be read twice for free."""
    try:
        if isinstance(source, Path):
            status = source.stat()
            return _of_file(source.resolve(), status.st_size, status.st_mtime_ns)
        if isinstance(source, list | tuple):
            return hashlib.sha256(msgspec.json.encode(source, enc_hook=repr)).hexdigest()[:_DIGITS]
    except (OSError, TypeError, ValueError, RecursionError):  # reading the rows will name the cause
        pass
    return None


@lru_cache(64)
def _of_file(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:_DIGITS]
