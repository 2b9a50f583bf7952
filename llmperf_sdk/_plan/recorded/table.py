"""Finds the header of a CSV or TSV file, and streams the rows under it."""

import importlib.util
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from attrs import frozen

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.recorded.values import plain_name
from llmperf_sdk._textfile import numbered_lines

MAX_CELL_CHARS = 16 * 2**20
_HEADER_LINES = 30
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\udcfe"  # no decoded text holds it


class Cells(dict[str, str]):
    """A table's row by column name, without its empty cells."""

    delimiter = ","


@frozen
class Columns:
    """What a reader looks for: plain names to fields, and the field that marks a header."""

    fields: Mapping[str, str]
    needed: str
    missing: str
    """What to say when no header has it."""


@frozen
class Header:
    line: int
    names: list[str]
    delimiter: str
    padded: bool


@cache
def _csv() -> Any:
    """An instance of the csv module's core that is ours alone, since its limit on a cell is global."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_CELL_CHARS)
    return module


def _first_row(lines: Iterable[str], delimiter: str) -> list[str]:
    rows = _csv().reader(lines, delimiter=delimiter, skipinitialspace=True)
    return next(([cell.strip() for cell in row] for row in rows if "".join(row).strip()), [])


def find_header(start: str, columns: Columns, *, may_be_prose: bool) -> Header | None:
    """The line near the top that names most known columns."""
    lines = start.split("\n")
    best, most = None, 0
    for index, line in enumerate(lines[:_HEADER_LINES]):
        for delimiter in _DELIMITERS:
            names = _first_row([line], delimiter)
            known = [columns.fields[name] for name in map(plain_name, names) if name in columns.fields]
            if columns.needed not in known or len(known) <= most:
                continue
            if may_be_prose:
                # A sentence can have "question" between commas, but then the next line seldom matches it.
                on_top = len(known) == len(names) and not "".join(lines[:index]).strip()
                aligned = 1 < len(names) == len(_first_row(lines[index + 1 :], delimiter))
                if not (on_top or aligned) or any(name.endswith((".", "?", "!", ":")) for name in names):
                    continue
            padded = f"{delimiter} " in line
            best = Header(index + 1, names, delimiter if len(names) > 1 else _NO_DELIMITER, padded)
            most = len(known)
    return best


def table_rows(path: Path, header: Header) -> Iterator[tuple[int, Cells]]:
    names = header.names
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ConfigError(f"{path}, line {header.line}: the column {twice[0]!r} comes twice; rename one")
    lines = (text for _, text in islice(numbered_lines(path), header.line, None))
    reader = _csv().reader(lines, delimiter=header.delimiter, skipinitialspace=header.padded, strict=True)
    width = max(index for index, name in enumerate(names, 1) if name)
    # An unnamed first column is the row index that pandas and R write.
    unnamed = [index for index, name in enumerate(names[:width]) if index and not name]
    line = header.line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and [cells[0].lstrip("\ufeff"), *cells[1:]] != names:
                if len(cells) < width or any(map(str.strip, cells[width:] + [cells[i] for i in unnamed])):
                    raise ConfigError(
                        f"{path}, line {line}: this row's {len(cells)} cells do not match the named columns "
                        f"of line {header.line}. Give each column a name and a cell, and put quotes around "
                        f"text that holds {header.delimiter!r} or a line break"
                    )
                row = Cells(pair for pair in zip(names, cells, strict=False) if pair[0] and pair[1].strip())
                row.delimiter = header.delimiter
                yield line, row
            line = header.line + reader.line_num + 1
    except _csv().Error as error:
        raise ConfigError(
            f"{path}, line {line}: a quoted cell does not end properly, or has over {MAX_CELL_CHARS:,} "
            f'characters ({ascii(str(error))[1:-1]}). Close the quote, and write a quote inside it as ""'
        ) from None
