"""Reads a trace's timestamps, and refuses those that could mean two things."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._datasets.values import decimal, scientific
from llmperf_sdk._traces.time_units import NAME_UNIT, PER_SECOND, may_be_days, unit_of

ORDERS = ("mdy", "dmy", "ymd")
_ISO = re.compile(r"\d{4}-\d\d-\d\d.\d\d:\d\d:\d\d|\d{8}T\d{6}")
_SECONDS = re.compile(r"(?<![\d:])\d{1,2}:\d\d:\d\d")
_SHORT_DATE = re.compile(r"(?<![\d:./-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(?![\d:])")
_FIX = "write times like 2023-11-16 18:15:46.68"
_MANGLED = f"as happens when a spreadsheet saves the file; use the original, or {_FIX}"
_MAX_DAYS = 100_000

Moment = datetime | float


class Timeline:
    """Converts timestamps to seconds since the first row.

    A date such as 01/02/2024 is read in every order of day, month and year that fits. Numbers are in
    ``unit``, or else in the one that their column's name, their size or the trace's format settles.
    """

    def __init__(self, orders: Sequence[str] = ORDERS, unit: str | None = None) -> None:
        self.orders = list(orders)
        self._given_unit = unit
        self._inferred_unit: str | None = None
        self._first_row = ""
        self._conflicts: dict[tuple[str, str], tuple[str, object]] = {}
        """For two orders, the first row and value at which they give different offsets."""
        self._first: dict[str, Moment] = {}
        self._last = dict.fromkeys(orders, 0.0)

    def offset(self, where: str, value: object, kind: str, unit: str | None, *, dot_may_group: bool) -> float:
        """Return the seconds since the first row, and rule out date orders in which time runs backwards."""
        offsets = {}
        unit = self._given_unit or unit
        for order, moment in self._moments(value, dot_may_group).items():
            if isinstance(moment, float) and not unit:
                unit = self._infer_unit(where, value, moment, kind)
            first = self._first.setdefault(order, moment)
            seconds = _between(first, moment, value, PER_SECOND[unit or "s"])
            if seconds >= self._last[order]:
                offsets[order] = seconds
        if not offsets:
            raise ConfigError(f"the time {value!r} is before that of the row above; sort the rows by time")
        self.orders, self._last = list(offsets), offsets
        if len(set(offsets.values())) > 1:
            for pair in ((a, b) for a in offsets for b in offsets if offsets[a] < offsets[b]):
                self._conflicts.setdefault(pair, (where, value))
        return offsets[self.orders[0]]

    def ambiguity(self) -> tuple[str, str] | None:
        """Return the row and cause if the times are still ambiguous after the last row, or else None."""
        for pair, (where, value) in self._conflicts.items():
            if set(pair) <= set(self.orders):
                return where, f"the order of day and month in {value!r} is ambiguous; {_FIX}"
        first, span = self._first.get(self.orders[0]), self._last[self.orders[0]]
        if self._inferred_unit == "s" and isinstance(first, float) and may_be_days(first, first + span):
            doubt = f"the time {first} may be in seconds, or a spreadsheet's date in days"
            return self._first_row, f'{doubt}; {NAME_UNIT}: "s" or "days"'
        return None

    def _infer_unit(self, where: str, value: object, number: float, kind: str) -> str:
        unit = unit_of(value, number, kind, is_first=not self._inferred_unit)
        if not self._inferred_unit:
            self._inferred_unit, self._first_row = unit, where
        elif unit != self._inferred_unit:
            raise ConfigError(
                f"the time {value!r} seems to be in {unit}, and the first in {self._inferred_unit}; use one "
                f"unit throughout, or {NAME_UNIT}"
            )
        return unit

    def _moments(self, value: object, dot_may_group: bool) -> dict[str, Moment]:
        # Workbooks and Parquet have types for times.
        if isinstance(value, timedelta) and 0 <= value.days < _MAX_DAYS:
            value = datetime.min + value
        elif isinstance(value, time):
            value = datetime.combine(datetime.min, value)
        if isinstance(value, datetime):
            return dict.fromkeys(self.orders, value)
        if not isinstance(value, str) or not (":" in value or _ISO.match(value)):
            return dict.fromkeys(self.orders, _number(value, dot_may_group))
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


def _number(value: object, dot_may_group: bool) -> float:
    if isinstance(value, str) and (re.search(r"\d[/-]\d", value) or _is_rounded(value.strip())):
        raise ConfigError(f"the time {value!r:.60} has lost digits or its time of day, {_MANGLED}")
    return decimal("the time", value, dot_may_group=dot_may_group)


def _is_rounded(text: str) -> bool:
    """Tell whether a number is in a spreadsheet's scientific format, with too few digits for its size."""
    number = scientific(text) if "E+" in text else None
    return number is not None and int(number.as_tuple().exponent) > 0


def _parse(text: str, order: str) -> datetime:
    from dateutil import parser

    # Left to itself, dateutil swaps day and month for each row anew.
    if date := _SHORT_DATE.search(text):
        part = dict(zip(order, map(int, date.group(1, 3, 4)), strict=True))
        year = part["y"] + 2000 if part["y"] < 100 else part["y"]
        day = datetime(year, part["m"], part["d"])
        text = f"{text[: date.start()]}{day:%Y-%m-%d}{text[date.end() :]}"
    elif re.match(r"\d{1,2}[./-]\d{1,2}\b", text):
        raise ValueError("a day and a month without a year")
    return parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_zone)


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"the zone {name} has no single offset")
    return offset


def _between(first: Moment, moment: Moment, value: object, per_second: float) -> float:
    if isinstance(first, float) and isinstance(moment, float):
        return round((moment - first) / per_second, 6)
    with suppress(TypeError):  # a number and a date, or one date with a zone and one without
        return (moment - first).total_seconds()  # type: ignore[operator,union-attr]
    raise ConfigError(
        f"the time {value!r} is unlike the first row's; use numbers throughout, or dates that all have a "
        "zone or all lack one"
    )
