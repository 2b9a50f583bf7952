"""Identifies a dataset by what it holds, so that runs compare alike wherever it lies."""

import hashlib
import re
from collections.abc import Iterable, Sized
from functools import lru_cache
from itertools import islice
from pathlib import Path

import msgspec

from llmperf_sdk._datasets.packing import open_unpacked

_DIGITS = 16
_SAMPLE_ROWS = 1000


def content_id(source: Path | Iterable[object]) -> str | None:
    """Return a hash of a file or of rows, or None for a generator, which may give other rows each time."""
    try:
        if isinstance(source, Path):
            status = source.stat()
            return _of_file(source.resolve(), status.st_size, status.st_mtime_ns)
        if isinstance(source, list | tuple):
            return _of_rows(source)
        if isinstance(source, Sized):  # its rows may be slow to read
            sample = list(islice(source, _SAMPLE_ROWS))
            return _of_rows(sample if len(source) == len(sample) else [len(source), sample])
    except Exception:  # reading the rows will name the cause
        pass
    return None


def _of_rows(rows: object) -> str:
    return hashlib.sha256(msgspec.json.encode(rows, enc_hook=_as_text)).hexdigest()[:_DIGITS]


def _as_text(value: object) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))  # an address differs from run to run


@lru_cache(64)
def _of_file(path: Path, size: int, modified: int) -> str:
    with open_unpacked(path) as stream:  # a gzip file's header holds the time of packing
        return hashlib.file_digest(stream, "sha256").hexdigest()[:_DIGITS]
