"""Tells a file's format by its content, and streams its rows."""

import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.recorded.jsonstream import json_rows
from llmperf_sdk._plan.recorded.table import Columns, find_header, table_rows
from llmperf_sdk._textfile import check_decoded, numbered_lines, opening

_JSON = re.compile(r"""\s*(\{\s*(["'}]|\w+\s*:\s*")|\[\s*([{\["]|\]\s*$))""")
_JSON_ROW = re.compile(r'^[^\S\n]*\{\s*"[^"\n]+"\s*:', re.MULTILINE)
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
_BINARY = {
    rb"PAR1[\0-\x1f]|ARROW1\0|\xff\xff\xff\xff": "a Parquet or Arrow file; save it as JSON Lines, or pass "
    "Dataset the table that pandas, pyarrow or datasets loads from it",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a spreadsheet (xlsx, xls) or a zip archive; save or unpack it as CSV",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY": "compressed (gzip or the like); unpack it first",
}


def checked_path(name: object) -> Path:
    if not isinstance(name, str | PathLike):
        raise ConfigError(f"expected the path of a file, not {name!r:.60}")
    path = Path(name)
    try:
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path} must be a regular file, since it is read more than once")
        with open(path, "rb") as file:
            magic = file.read(16)
    except (OSError, ValueError) as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    for pattern, kind in _BINARY.items():
        if re.match(pattern, magic):
            raise ConfigError(f"{path} is {kind}")
    return path


def file_rows(path: Path, columns: Columns, *, text_lines: bool) -> Iterator[tuple[int, Any]]:
    """Each row with its first line. ``text_lines`` says whether a file of plain lines will do."""
    start, suffix = opening(path), path.suffix.lower()
    check_decoded(start, path, 1)
    if not start.strip() and path.stat().st_size < len(start) * 4 + 8:
        raise ConfigError(f"{path} is empty")
    if _JSON.match(start):
        return json_rows(path, start)
    # The name only decides what a file is not: a broken table or JSON must never pass for prompts.
    may_be_prose = text_lines and suffix not in _TABLE_SUFFIXES
    if header := find_header(start, columns, may_be_prose=may_be_prose):
        return table_rows(path, header)
    if suffix in _JSON_SUFFIXES or (suffix != ".txt" and _JSON_ROW.search(start)):
        return json_rows(path, start)
    if may_be_prose:
        return _lines(path)
    line, top = next((pair for pair in enumerate(start.split("\n"), 1) if pair[1].strip()), (1, ""))
    raise ConfigError(f"{path}, line {line}: found {top!r:.100} and no header with {columns.missing}")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in numbered_lines(path):
        if "\0" in line:
            raise ConfigError(f"{path}, line {number}: this is binary data; save the file as UTF-8 text")
        if text := line.lstrip("\ufeff").strip():
            yield number, text
