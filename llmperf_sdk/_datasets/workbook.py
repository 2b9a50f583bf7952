"""Streams the rows of the sheet that holds a table, in an .xlsx workbook."""

import io
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._datasets.foreign import archive_kind
from llmperf_sdk._datasets.table import HEADER_LINES, MAX_CELL_CHARS, Cells, NamedColumns, WantedColumns

_MAX_UNPACKED = 256 * 2**20  # a workbook's texts are all held in memory
_MAX_ROWS = 2**20  # Excel's own limit


def workbook_rows(
    raw: io.BufferedIOBase, path: Path, columns: WantedColumns, sheet: str | None
) -> Iterator[tuple[int, Cells]]:
    """Yield each row under the header with its number, from the named sheet or the only one with a header."""
    try:
        yield from _table(_Workbook(raw, path), path, columns, sheet)
    except ConfigError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
        raise ConfigError(f"{path} cannot be read as a spreadsheet (xlsx): {error!r:.200}") from None


def _table(
    book: "_Workbook", path: Path, columns: WantedColumns, sheet: str | None
) -> Iterator[tuple[int, Cells]]:
    if sheet is not None:
        check_choice("sheet", sheet, book.sheets)
    sheets = book.visible_sheets if sheet is None else [sheet]
    headers = {name: header for name in sheets if (header := _header(book, name, columns))}
    if not headers:
        raise ConfigError(f"{path}: no sheet among {sheets!r:.200} has a header with {columns.missing}")
    if len(headers) > 1:
        raise ConfigError(f"{path} has rows in {list(headers)!r:.200}; pick one with sheet= (--sheet)")
    [(sheet, (header_row, names))] = headers.items()
    named = NamedColumns(names, f"{path}, row {header_row}")
    for number, cells in islice(book.rows(sheet), header_row, None):
        if named.holds_data(cells):
            if named.has_stray(cells):
                raise ConfigError(f"{path}, row {number}: a cell's column has no name in row {header_row}")
            if any(isinstance(cell, _Uncomputed) for cell in cells):
                raise ConfigError(
                    f"{path}, row {number}: a formula has no stored value; save the file from a spreadsheet"
                )
            yield number, named.row(cells)


def _header(book: "_Workbook", sheet: str, columns: WantedColumns) -> tuple[int, list[str]] | None:
    """Return the row near the top that names the most known columns, or None if none has the needed one."""
    top = [(n, [str(cell).strip() for cell in row]) for n, row in islice(book.rows(sheet), HEADER_LINES)]
    fitting = [(number, names) for number, names in top if columns.needed in columns.known(names)]
    return max(fitting, key=lambda header: len(columns.known(header[1])), default=None)


class _Uncomputed:
    """A formula that no spreadsheet has evaluated, as programs write them."""


class _Workbook:
    def __init__(self, raw: Any, path: Path) -> None:
        from openpyxl import load_workbook

        with zipfile.ZipFile(raw) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise ConfigError(f"{path} is {archive_kind(archive.namelist())}")
            # zipfile stops at the size that a member declares.
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED:
                raise ConfigError(
                    f"{path} is over the limit of {_MAX_UNPACKED >> 20} MiB once unpacked; save it as CSV"
                )
        self._path = path
        self._values = load_workbook(raw, read_only=True, data_only=True, keep_links=False)
        self._formulas = load_workbook(raw, read_only=True, keep_links=False)
        self.sheets = [sheet.title for sheet in self._values.worksheets]
        self.visible_sheets = [name for name in self.sheets if self._values[name].sheet_state == "visible"]

    def rows(self, name: str) -> Iterator[tuple[int, list[Any]]]:
        """Yield every row with its number. Numbers and dates keep their type, and an empty cell is ""."""
        sheets: list[Any] = [self._values[name], self._formulas[name]]
        for sheet in sheets:
            sheet.reset_dimensions()  # some writers state too few rows
        for number, (cells, formulas) in enumerate(zip(*sheets, strict=True), 1):
            if number > _MAX_ROWS:
                raise ConfigError(f"{self._path}: a sheet may have {_MAX_ROWS:,} rows at most")
            yield number, [self._value(number, *pair) for pair in zip(cells, formulas, strict=True)]

    def _value(self, number: int, cell: Any, formula: Any) -> Any:
        if cell.value is None:
            return _Uncomputed() if formula.data_type == "f" and cell.data_type == "n" else ""
        if not isinstance(cell.value, str):
            return cell.value
        if len(cell.value) > MAX_CELL_CHARS:
            raise ConfigError(
                f"{self._path}, row {number}: a cell may have {MAX_CELL_CHARS:,} characters at most"
            )
        # Excel escapes the CR of a line end, and text files are read without it too.
        return cell.value.replace("_x000D_\n", "\n").replace("\r\n", "\n").replace("_x000D_", "\n")
