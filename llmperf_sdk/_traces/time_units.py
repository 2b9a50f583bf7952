"""Decides the unit of a trace's numeric times, or refuses where the file does not settle it."""

import re
from typing import Literal

from llmperf_sdk._core.errors import ConfigError

TimeUnit = Literal["s", "ms", "us", "ns", "days"]
PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9, "days": 1 / 86400}
SPELLINGS = {
    "s": "s sec secs seconds",
    "ms": "ms msec millis milliseconds",
    "us": "us µs usec micros microseconds",
    "ns": "ns nanos nanoseconds",
}
"""How a column's name may end, to state its unit."""
NAME_UNIT = "name the unit with time_unit= (--time-unit)"
MOONCAKE_KEYS = "Mooncake without hash_ids"

_FIRST_EPOCH, _LAST_EPOCH = 1e9, 4.1e9  # seconds from 1970 to the years 2001 and 2099
_MAX_SECONDS = 1e11


def unit_of(value: object, number: float, kind: str, *, is_first: bool) -> str:
    """Return the unit of a time, by its size and its format. ``value`` is the number as the file has it."""
    if unit := epoch_unit(number):
        return unit
    if number > _MAX_SECONDS:
        raise ConfigError(f"the time {value!r} is too large for seconds, and is no Unix time; {NAME_UNIT}")
    if kind == "Azure" and number < _FIRST_EPOCH:
        raise ConfigError(
            f"the time {value!r} is a number where a date belongs, as happens when a spreadsheet saves the "
            f"file; use the original, or {NAME_UNIT}"
        )
    if kind not in ("Mooncake", MOONCAKE_KEYS):
        return "s"
    # Mooncake writes whole milliseconds from the start. Other tools use its keys for seconds.
    if kind == MOONCAKE_KEYS:
        doubt = "has no hash_ids beside it"
    elif isinstance(value, float) or not number.is_integer() or re.search(r"[.,]0{1,2}\s*$", str(value)):
        doubt = "has decimals"
    elif is_first and _is_epoch(number):
        doubt = "looks like Unix time"
    else:
        return "ms"
    raise ConfigError(
        f"the time {value!r} {doubt}, so it may be in seconds or in Mooncake's milliseconds; {NAME_UNIT}: "
        '"s" or "ms"'
    )


def epoch_unit(number: float) -> str | None:
    """Return the unit in which a number is Unix time, if that is one finer than seconds."""
    return next((unit for unit in ("ms", "us", "ns") if _is_epoch(number / PER_SECOND[unit])), None)


def may_be_days(first: float, last: float) -> bool:
    """Tell whether times that read as seconds look like up to a month of a spreadsheet's dates."""
    return (
        40_000 < first < 55_000 and 0 < last - first < 31 and not (first.is_integer() and last.is_integer())
    )


def _is_epoch(seconds: float) -> bool:
    return _FIRST_EPOCH <= seconds < _LAST_EPOCH
