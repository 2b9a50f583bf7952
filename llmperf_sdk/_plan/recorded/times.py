"""Reads a trace's timestamps, and refuses those that could mean two things."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.recorded.values import decimal

ORDERS = ("mdy", "dmy", "ymd")
_ISO = re.compile(r"\d{4}-\d\d-\d\d.\d\d:\d\d:\d\d|\d{8}T\d{6}")
_SECONDS = re.compile(r"(?<![\d:])\d{1,2}:\d\d:\d\d")
_SHORT_DATE = re.compile(r"(?<![\d:./-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(?![\d:])")
_FIX = "write times like 2023-11-16 18:15:46.68"
_MANGLED = f"as happens when a spreadsheet saves the file; use the original, or {_FIX}"

Moment = datetime | float


class Timeline:
    """Gives seconds since the first row. A date such as 01/02/2024 is read in every order that fits."""

    def __init__(self, orders: Sequence[str] = ORDERS) -> None:
        self.orders = list(orders)
        self.doubts: dict[tuple[str, str], tuple[int, object]] = {}
        """For two orders, the first line and value at which they give different offsets."""
        self._first: dict[str, Moment] = {}
        self._last = dict.fromkeys(orders, 0.0)

    def offset(self, line: int, value: object, kind: str, *, dots_group: bool) -> float:
        offsets = {}
        for order, moment in self._moments(value, kind, dots_group).items():
            first = self._first.setdefault(order, moment)
            seconds = _between(first, moment, value) / (1000 if kind == "Mooncake" else 1)
            if seconds >= self._last[order]:
                offsets[order] = seconds
        if not offsets:
            raise ConfigError(f"the time {value!r} is before that of the row above; sort the rows by time")
        self.orders, self._last = list(offsets), offsets
        if len(set(offsets.values())) > 1:
            for pair in ((a, b) for a in offsets for b in offsets if offsets[a] < offsets[b]):
                self.doubts.setdefault(pair, (line, value))
        return offsets[self.orders[0]]

    def doubt(self) -> str | None:
        """After the last row: the line and cause, if the dates are still ambiguous."""
        for pair, (line, value) in self.doubts.items():
            if set(pair) <= set(self.orders):
                return f"line {line}: the order of day and month in {value!r} is ambiguous; {_FIX}"
        return None

    def _moments(self, value: object, kind: str, dots_group: bool) -> dict[str, Moment]:
        if not isinstance(value, str) or not (":" in value or _ISO.match(value)):
            return dict.fromkeys(self.orders, _number(value, kind, dots_group))
        if kind == "Mooncake":
            raise ConfigError(f"a Mooncake timestamp is a number of milliseconds, not {value!r:.60}")
        text = value.strip()
        if _ISO.match(text):
            with suppress(ValueError):
                return dict.fromkeys(self.orders, datetime.fromisoformat(text))
        if not _SECONDS.search(text):
            raise ConfigError(f"the time {value!r:.60} has lost its hours or seconds, {_MANGLED}")
        moments: dict[str, Moment] = {}
        for order in self.orders:
            with suppress(ValueError, ArithmeticError):
                moments[order] = _parse(text, order)
        if not moments:
            raise ConfigError(f"cannot read the time {value!r:.60}; {_FIX}, in every row")
        return moments


def _number(value: object, kind: str, dots_group: bool) -> float:
    if isinstance(value, str) and re.search(r"\dE\+\d|\d[/-]\d", value):
        raise ConfigError(f"the time {value!r:.60} has lost digits or its time of day, {_MANGLED}")
    number = decimal("the time", value, dots_group=dots_group)
    if kind == "Azure" and number < 1e9:
        raise ConfigError(f"the time {value!r} is a number where a date belongs, {_MANGLED}")
    if kind != "Mooncake" and number > 1e11:
        raise ConfigError(f"the time {value!r} is too large for seconds; convert the column to seconds")
    return number


def _parse(text: str, order: str) -> datetime:
    from dateutil import parser

    # Left to itself, dateutil swaps day and month for each row anew.
    if date := _SHORT_DATE.search(text):
        part = dict(zip(order, map(int, date.group(1, 3, 4)), strict=True))
        day = datetime(part["y"] + 2000 * (part["y"] < 100), part["m"], part["d"])
        text = f"{text[: date.start()]}{day:%Y-%m-%d}{text[date.end() :]}"
    elif re.match(r"\d{1,2}[./-]\d{1,2}\b", text):
        raise ValueError("a day and a month without a year")
    return parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_zone)


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"the zone {name} has no single offset")
    return offset


def _between(first: Moment, moment: Moment, value: object) -> float:
    if isinstance(first, float) and isinstance(moment, float):
        return round(moment - first, 6)
    with suppress(TypeError):  # a number and a date, or one date with a zone and one without
        return (moment - first).total_seconds()  # type: ignore[operator,union-attr]
    raise ConfigError(
        f"the time {value!r} is unlike the first row's; use numbers throughout, or dates that all have a "
        "zone or all lack one"
    )
