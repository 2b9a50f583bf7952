"""Parses names and numbers as people spell them in files."""

import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from llmperf_sdk._core.errors import TOO_DEEP, ConfigError, check_depth
from llmperf_sdk._core.request import MAX_TOKENS

_WHOLE = re.compile(r"[+-]?\d{1,30}(?=([.,]0+)?$)")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,.'\u2019\s])\d{3}((?P=mark)\d{3})*")
_DECIMAL = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_EXPONENT = re.compile(r"[+-]?\d{1,30}([.,]\d{1,30})?[eE][+-]?\d{1,3}")
_MISSING = frozenset(["na", "n/a", "#n/a", "<na>", "nan", "null", "none"])
_GROUPED_DECIMAL = re.compile(rf"(?P<whole>{_GROUPED.pattern})((?!(?P=mark))[.,](?P<part>\d+))?")
_ONE_GROUP = re.compile(r"[1-9]\d{0,2}([.,])(\d{3})")


@lru_cache(4096)
def plain_name(name: object) -> str:
    """Return a name without case or separators: the same for max_tokens, "Max Tokens" and maxTokens."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", str(name)).casefold())


def by_alias(aliases: Mapping[str, str]) -> dict[str, str]:
    """Return a table from plain names to fields, given each field's aliases with spaces between them."""
    return {plain_name(name): field for field, names in aliases.items() for name in [field, *names.split()]}


def whole(name: str, value: object) -> int:
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if isinstance(value, str):
        text = value.strip()
        if (group := _ONE_GROUP.fullmatch(text)) and group[2] == "000":
            raise _ambiguous(name, text)
        if digits := _WHOLE.match(text):
            return int(digits[0])
        if len(text) < 30 and _GROUPED.fullmatch(text):
            return int(re.sub(r"\D", "", text))
        # A spreadsheet keeps 15 digits, so a longer number has lost some.
        if (number := scientific(text)) is not None and number == int(number) and abs(number) < 10**15:
            return int(number)
    raise ConfigError(f"{name} must be a whole number in plain digits, not {value!r:.60}")


def scientific(text: str) -> Decimal | None:
    """Return the value of a number that is written with an exponent, or None for any other text."""
    return Decimal(text.replace(",", ".")) if _EXPONENT.fullmatch(text) else None


def is_missing(value: object) -> bool:
    """Tell whether a value that should not be text is how R, pandas, SQL or Excel write a missing one."""
    return isinstance(value, str) and value.strip().lower() in _MISSING


def token_count(name: str, value: object) -> int:
    if (count := whole(name, value)) > MAX_TOKENS:
        raise ConfigError(f"{name} may be {MAX_TOKENS:,} tokens at most, not {value!r:.60}")
    return count


def decimal(name: str, value: object, *, dot_may_group: bool = False) -> float:
    """Parse a number. ``dot_may_group`` says that the file may be from where 1.500 means 1500."""
    if isinstance(value, str):
        text = value.strip()
        if (group := _ONE_GROUP.fullmatch(text)) and (group[1] == "," or dot_may_group):
            raise _ambiguous(name, text)
        if _DECIMAL.fullmatch(text):
            value = float(text.replace(",", "."))
        elif grouped := _GROUPED_DECIMAL.fullmatch(text):
            value = float(f"{grouped['whole'].replace(grouped['mark'], '')}.{grouped['part'] or 0}")
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e30:
        return float(value)
    raise ConfigError(f"{name} must be a number in plain digits, not {value!r:.60}")


def flag(name: str, value: object) -> bool:
    if (word := str(value).strip().lower()) not in ("true", "false"):
        raise ConfigError(f"{name} must be true or false, not {value!r:.60}")
    return word == "true"


def _ambiguous(name: str, text: str) -> ConfigError:
    small = float(text.replace(",", "."))
    return ConfigError(
        f"{name} {text!r} may mean {small:g} or {round(small * 1000)}; "
        "write it without a thousands separator, and not with exactly three decimals"
    )


def nested(name: str, value: object) -> Any:
    """Return a list or object, parsing it if a table's cell holds it as JSON."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except RecursionError:
        raise ConfigError(f"{name}: {TOO_DEEP}") from None
    except ValueError as error:
        raise ConfigError(f"{name} must hold JSON, and {value!r:.60} does not: {error}") from None
    check_depth(name, value)
    return value


def native(value: object) -> Any:
    """Return a NumPy value as Python's own type, and None for the NaN that marks a missing value."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return None if isinstance(value, float) and math.isnan(value) else value
