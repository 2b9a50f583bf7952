"""Detects a file's format by its content, and streams its rows."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.reading import decoded, lines_of
from llmperf_sdk._datasets import foreign
from llmperf_sdk._datasets.packing import check_gzip, is_gzip, open_unpacked
from llmperf_sdk._datasets.parquet import parquet_rows
from llmperf_sdk._datasets.table import WantedColumns, find_header, is_table, table_rows
from llmperf_sdk._datasets.totals import without_totals
from llmperf_sdk._datasets.workbook import workbook_rows
from llmperf_sdk._parsing.json_file import json_rows

_JSON = re.compile(r"""\s*(\{\s*(["'}]|\w+\s*:\s*")|\[\s*([{\["]|\]\s*$))""")
_JSON_ROW = re.compile(r'^[^\S\n]*\{\s*"[^"\n]+"\s*:', re.MULTILINE)
_MESSAGE_LIST = re.compile(r'\s*\[\s*\{\s*"(role|from|content|value)"\s*:')
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
_START_CHARS = 65536
_NAME_ENCODING = 'name its encoding with encoding= (--encoding), such as "cp1252", or save it as UTF-8'


class RowFile:
    """A dataset's or a trace's file. It raises ConfigError unless it is readable and in a known format."""

    def __init__(self, name: object, *, encoding: str | None, sheet: str | None) -> None:
        if not isinstance(name, str | PathLike):
            raise ConfigError(f"expected the path of a file, not {name!r:.60}")
        self.path, self._encoding, self._sheet = Path(name), encoding, sheet
        _check_regular(self.path)
        _check_encoding(encoding)
        with open_unpacked(self.path) as raw:
            start = raw.read(512)
        if is_gzip(self.path):
            check_gzip(self.path)
        if kind := foreign.binary_kind(start):
            raise ConfigError(f"{self.path} is {kind}")
        self._is_parquet = bool(re.match(rb"PAR1[\0-\x1f]", start))
        self._is_zip = start.startswith((b"PK\x03\x04", b"PK\x05\x06"))
        if sheet is not None and not self._is_zip:
            raise ConfigError(f"sheet= (--sheet) goes with an .xlsx workbook, and {self.path} is not one")
        self.unit = "row" if self._is_parquet or self._is_zip else "line"
        """What the numbers that ``rows`` yields count."""

    def describe(self) -> dict[str, str]:
        """Return the options that were given."""
        options = {"encoding": self._encoding, "sheet": self._sheet}
        return {name: value for name, value in options.items() if value}

    def rows(self, columns: WantedColumns, *, text_lines: bool) -> Iterator[tuple[int, Any]]:
        """Yield each row with its number in the file. ``text_lines`` allows a file of plain lines."""
        if self._is_parquet:
            with open_unpacked(self.path) as raw:
                yield from parquet_rows(raw, self.path)
        elif self._is_zip:
            with open_unpacked(self.path) as raw:
                rows = workbook_rows(raw, self.path, columns, self._sheet)
                yield from without_totals(rows, f"{self.path}, row")
        else:
            with self._text(errors="replace") as text:
                start = text.read(_START_CHARS).lstrip("\ufeff")
                if not start.strip() and not text.read(1):
                    raise ConfigError(f"{self.path} is empty")
            with self._text() as text:
                yield from self._text_rows(text, start, columns, text_lines)

    @contextmanager
    def _text(self, errors: str = "strict") -> Iterator[TextIO]:
        with (
            open_unpacked(self.path) as raw,
            decoded(raw, self.path, errors, self._encoding, _NAME_ENCODING) as text,
        ):
            yield text

    def _text_rows(
        self, text: TextIO, start: str, columns: WantedColumns, text_lines: bool
    ) -> Iterator[tuple[int, Any]]:
        path = self.path
        suffix = Path(re.sub(r"\.gz(ip)?$", "", path.name.lower())).suffix
        if kind := foreign.text_kind(start):
            raise ConfigError(f"{path} is {kind}")
        if _JSON.match(start):
            return json_rows(text, path, lists_are_rows=bool(_MESSAGE_LIST.match(start)))
        # The name only decides what a file is not: a broken table or JSON must never pass for prompts.
        may_be_prose = text_lines and suffix not in _TABLE_SUFFIXES
        if header := find_header(start, columns, may_be_prose=may_be_prose):
            return without_totals(table_rows(lines_of(text, path), path, header, columns), f"{path}, line")
        if kind := foreign.named_kind(suffix):
            raise ConfigError(f"{path} is {kind}")
        if suffix in _JSON_SUFFIXES or (suffix != ".txt" and _JSON_ROW.search(start)):
            return json_rows(text, path, lists_are_rows=bool(_MESSAGE_LIST.match(start)))
        if may_be_prose and not is_table(start):
            return _lines(text, path, markdown=suffix in (".md", ".markdown"))
        line, top = next((pair for pair in enumerate(start.split("\n"), 1) if pair[1].strip()), (1, ""))
        raise ConfigError(f"{path}, line {line}: found {top!r:.100} and no header with {columns.missing}")


def _check_regular(path: Path) -> None:
    try:
        is_special = path.exists() and not path.is_file()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if is_special:
        raise ConfigError(f"{path} must be a regular file, since it is read more than once")


def _check_encoding(encoding: str | None) -> None:
    try:
        if encoding is not None:
            "a".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise ConfigError(f'unknown encoding {encoding!r:.60}; use a name such as "cp1252"') from None


def _lines(text: TextIO, path: Path, *, markdown: bool) -> Iterator[tuple[int, str]]:
    for number, line in lines_of(text, path):
        if "\0" in line:
            raise ConfigError(f"{path}, line {number}: this is binary data; save the file as UTF-8 text")
        if prompt := line.lstrip("\ufeff").strip():
            foreign.check_line(f"{path}, line {number}", prompt, markdown=markdown)
            yield number, prompt
