"""Leaves out the rows in which a spreadsheet adds up a table.

A word such as "Total" may be a prompt, so such a row must also hold the sum or the mean of a column above it.
A first or last row that only looks like a total is refused as ambiguous.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from attrs import define

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._datasets.table import Cells
from llmperf_sdk._datasets.values import decimal, whole

_SUM = re.compile(
    r"\b((sub)?total[es]?|totaal|totalt|sum|summe|summa|suma|soma|somme|gesamt\w*|ergebnis|razem|итого|всего"
    r"|合计|总计|合計|総計|총계|합계)\b",
    re.IGNORECASE,
)
_BARE_SUM = re.compile(rf"\W*(grand )?{_SUM.pattern}\W*", re.IGNORECASE)
_MEAN = re.compile(r"\b(average|avg|mean|mittelwert|moyenne|promedio|平均)\b", re.IGNORECASE)
_OTHER_STATISTIC = re.compile(r"\b(count|min(imum)?|max(imum)?|median|stdev)\b", re.IGNORECASE)
_NUMBER = re.compile(r"\d[\d.,'\u2019\s]*([eE][+-]?\d+)?")
_LABEL_CHARS, _LABEL_WORDS = 40, 3


@define
class _Column:
    count: int = 0
    total: float = 0
    subtotal: float = 0
    """The sum since the last total row."""
    last: float = 0
    largest: float = 0
    counts_up: bool = True

    def add(self, number: float) -> None:
        self.counts_up = self.is_row_number(number)
        self.count, self.last = self.count + 1, number
        self.largest = max(self.largest, number)
        self.total += number
        self.subtotal += number

    def is_row_number(self, number: float) -> bool:
        """Tell whether the number goes on counting rows, where 3 after 1 and 2 is no sum."""
        return self.counts_up and (number == self.last + 1 if self.count else number in (0, 1))

    def is_summed_by(self, number: float, label: str) -> bool:
        if not number or not self.count or self.is_row_number(number):
            return False
        if _SUM.search(label):
            return any(math.isclose(number, total, rel_tol=1e-6) for total in (self.total, self.subtotal))
        return bool(_MEAN.search(label)) and abs(number - self.total / self.count) <= 0.5


class _Row(NamedTuple):
    line: int
    label: str
    numbers: Mapping[str, float]
    adds_up: bool
    """Whether it repeats the only row above it, which is too little evidence to leave it out."""


def without_totals(rows: Iterable[tuple[int, Cells]], place: str) -> Iterator[tuple[int, Cells]]:
    """Yield the rows that are data. ``place`` comes before a row's number in an error."""
    columns: defaultdict[str, _Column] = defaultdict(_Column)
    kept, after_total = 0, False
    edges: list[_Row] = []  # the first and the last row that were kept
    for line, row in rows:
        numbers = {name: number for name, cell in row.items() if (number := _number(cell)) is not None}
        label = _label([cell for name, cell in row.items() if name not in numbers])
        is_total = bool(label) and any(columns[name].is_summed_by(n, label) for name, n in numbers.items())
        if (is_total and kept > 1) or (after_total and numbers and _OTHER_STATISTIC.search(label)):
            after_total = True
            for column in columns.values():
                column.subtotal = 0
            continue
        for name, number in numbers.items():
            columns[name].add(number)
        kept, after_total = kept + 1, False
        edges[1:] = [_Row(line, label, numbers, is_total)]
        yield line, row
    for edge in edges:
        if edge.adds_up or (kept > 1 and _may_be_total(edge, columns)):
            raise ConfigError(
                f"{place} {edge.line}: {edge.label!r} may be a total row; remove it, or use JSON Lines"
            )


def _may_be_total(row: _Row, columns: Mapping[str, _Column]) -> bool:
    """Tell whether a row may be a total that is stale, blank, or above the rows that it adds up."""
    amounts = {name: column for name, column in columns.items() if not column.counts_up}
    return bool(_BARE_SUM.fullmatch(row.label)) and any(
        row.numbers.get(name, math.inf) >= column.largest for name, column in amounts.items()
    )


def _label(texts: list[object]) -> str:
    """Return the row's text if it is short enough to be a total's label, or else ""."""
    if not all(isinstance(text, str) and len(text) < _LABEL_CHARS for text in texts):
        return ""
    label = " ".join(map(str, texts))
    return label if len(label.split()) <= _LABEL_WORDS and "?" not in label else ""


def _number(cell: object) -> float | None:
    if isinstance(cell, int | float):
        return cell
    if not isinstance(cell, str) or len(cell) > _LABEL_CHARS or not _NUMBER.fullmatch(text := cell.strip()):
        return None
    if text.isdecimal():
        return int(text)
    for parse in (decimal, whole):
        with suppress(ConfigError):
            return parse("a cell", text)
    return None
