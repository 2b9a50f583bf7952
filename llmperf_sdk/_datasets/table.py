"""Finds the header of a CSV or TSV file, and streams the rows under it."""

import importlib.util
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from attrs import frozen

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._datasets.foreign import check_line
from llmperf_sdk._datasets.values import plain_name

MAX_CELL_CHARS = 16 * 2**20
HEADER_LINES = 30
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\udcfe"  # no decoded text holds it
_COLUMN_NAME = re.compile(r"([^\W\d][\w.-]*( [\w()]+){0,2})?(?<!\.)")
_JSON_KEY = re.compile(r'[\s\[{]*"[^"]*"\s*:')
_TITLE_LINES, _SAMPLE_ROWS = 5, 20


class Cells(dict[str, Any]):
    """A table's row by column name, without its empty cells. Only a workbook has cells that are not text."""

    delimiter = ","


@frozen
class WantedColumns:
    """The columns that a reader looks for: a field for each plain name, and one that a header needs."""

    fields: Mapping[str, str]
    needed: str
    missing: str
    """How an error names the needed column when no header has it."""

    def known(self, names: Iterable[str]) -> list[str]:
        """Return the field of each name that has one."""
        return [self.fields[name] for name in map(plain_name, names) if name in self.fields]


class NamedColumns:
    """Puts a header's names to the cells under it."""

    def __init__(self, names: list[str], where: str) -> None:
        if twice := [name for name, count in Counter(names).items() if name and count > 1]:
            raise ConfigError(f"{where}: the column {twice[0]!r} comes twice; rename one")
        self._names = names
        self.width = max(index for index, name in enumerate(names, 1) if name)
        # An unnamed first column is the row index that pandas and R write.
        self._unnamed = [index for index, name in enumerate(names[: self.width]) if index and not name]

    def holds_data(self, cells: Sequence[Any]) -> bool:
        """Tell whether a row is neither blank nor the header again."""
        return any(map(_is_filled, cells)) and [str(cells[0]).lstrip("\ufeff"), *cells[1:]] != self._names

    def has_stray(self, cells: Sequence[Any]) -> bool:
        """Tell whether a row has something in a column without a name."""
        unnamed = [cells[index] for index in self._unnamed if index < len(cells)]
        return any(map(_is_filled, [*unnamed, *cells[self.width :]]))

    def row(self, cells: Sequence[Any]) -> Cells:
        return Cells(
            pair for pair in zip(self._names, cells, strict=False) if pair[0] and _is_filled(pair[1])
        )


def _is_filled(cell: object) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


@frozen
class Header:
    line: int
    names: list[str]
    delimiter: str
    padded: bool
    quoted: bool


@cache
def _csv() -> Any:
    """Return a private copy of the csv module's core, since its limit on a cell's size is global."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_CELL_CHARS)
    return module


def _first_row(lines: Iterable[str], delimiter: str) -> list[str]:
    rows = _csv().reader(lines, delimiter=delimiter, skipinitialspace=True)
    return next(([cell.strip() for cell in row] for row in rows if "".join(row).strip()), [])


def find_header(start: str, columns: WantedColumns, *, may_be_prose: bool) -> Header | None:
    """Return the line near the top that names the most known columns, or None if none fits."""
    lines = start.split("\n")
    best, most = None, 0
    for index, line in enumerate(lines[:HEADER_LINES]):
        if _JSON_KEY.match(line):
            continue
        for delimiter in _DELIMITERS:
            names = _first_row([line], delimiter)
            known = columns.known(names)
            if columns.needed not in known or len(known) <= most:
                continue
            if may_be_prose:
                # A sentence can have "question" between commas, but then the next line seldom matches it.
                on_top = len(known) == len(names) and not "".join(lines[:index]).strip()
                aligned = 1 < len(names) == len(_first_row(lines[index + 1 :], delimiter))
                if not (on_top or aligned) or any(name.endswith((".", "?", "!", ":")) for name in names):
                    continue
            padded = f"{delimiter} " in line
            separator = delimiter if len(names) > 1 else _NO_DELIMITER
            best = Header(index + 1, names, separator, padded, quoted=line.startswith('"'))
            most = len(known)
    return best


def is_table(start: str) -> bool:
    """Tell whether text whose columns are all unknown is a table, and not one prompt a line."""
    for delimiter in _DELIMITERS:
        reader = _csv().reader(start.split("\n"), delimiter=delimiter)
        rows = list(islice((row for row in reader if "".join(row).strip()), _SAMPLE_ROWS))
        if len(rows) > 2 and not start.endswith("\n"):
            rows.pop()  # it may be cut off
        for index, top in enumerate(rows[: min(_TITLE_LINES, len(rows) - 1)]):
            if len(top) < 2 or any(len(row) != len(top) for row in rows[index:]):
                continue
            has_header = all(map(_COLUMN_NAME.fullmatch, top)) and all(top[1:])
            has_numbers = any(all(map(str.isdigit, column)) for column in zip(*rows[index:], strict=True))
            if has_header or (has_numbers and delimiter == "\t"):
                return True
    return False


def table_rows(
    lines: Iterable[tuple[int, str]], path: Path, header: Header, columns: WantedColumns
) -> Iterator[tuple[int, Cells]]:
    """Yield each row under the header with its first line's number, skipping blanks and repeated headers."""
    if re.fullmatch(r"\|.*\|", header.delimiter.join(header.names)):
        raise ConfigError(f"{path}, line {header.line}: this is a Markdown or wiki table; save it as CSV")
    named = NamedColumns(header.names, f"{path}, line {header.line}")
    # NA is a common label, so there it is missing only in a file that quotes its text, as R's do.
    labels = [name for name in header.names if columns.known([name]) == ["label"] and not header.quoted]
    written: list[str] = []

    def remembered() -> Iterator[str]:
        for _, text in islice(lines, header.line, None):
            written.append(text)
            yield text

    def parsed(texts: Iterable[str]) -> Any:
        return _csv().reader(texts, delimiter=header.delimiter, skipinitialspace=header.padded, strict=True)

    line = header.line + 1
    try:
        for cells in parsed(remembered()):
            if named.holds_data(cells):
                check_line(f"{path}, line {line}", written[0].strip())
                if len(cells) < named.width or named.has_stray(cells):
                    raise ConfigError(
                        f"{path}, line {line}: this row's {len(cells)} cells do not match the named columns "
                        f"of line {header.line}. Give each column a name and a cell, and put quotes around "
                        f"text that holds {header.delimiter!r} or a line break"
                    )
                row = named.row(cells)
                row.delimiter = header.delimiter
                if "NA" in cells:
                    # R writes a missing value as NA, and that text as "NA". The parser drops the quotes.
                    bare = named.row(next(parsed(text.replace('"NA"', '"-"') for text in written)))
                    for name in [name for name, cell in bare.items() if cell == "NA" and name not in labels]:
                        del row[name]
                yield line, row
            line += len(written)
            written.clear()
    except _csv().Error as error:
        raise ConfigError(
            f"{path}, line {line}: a quoted cell does not end properly, or has over {MAX_CELL_CHARS:,} "
            f'characters ({ascii(str(error))[1:-1]}). Close the quote, and write a quote inside it as ""'
        ) from None
