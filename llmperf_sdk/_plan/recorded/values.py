"""Names and numbers as people spell them."""

import json
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.lengths import MAX_TOKENS
from llmperf_sdk._textfile import TOO_DEEP, too_deep

_WHOLE = re.compile(r"[+-]?\d{1,30}(?=([.,]0+)?$)")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,.'\u2019\s])\d{3}((?P=mark)\d{3})*")
_DECIMAL = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+|E-\d+)?")  # E+ is a spreadsheet's rounding
_GROUPED_DECIMAL = re.compile(rf"(?P<whole>{_GROUPED.pattern})((?!(?P=mark))[.,](?P<part>\d+))?")
_ONE_GROUP = re.compile(r"[1-9]\d{0,2}([.,])(\d{3})")


@lru_cache(4096)
def plain_name(name: object) -> str:
    """The same for max_tokens, "Max Tokens" and maxTokens."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def by_alias(aliases: Mapping[str, str]) -> dict[str, str]:
    """From each field's other names, apart by spaces, a table of plain names to fields."""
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
    raise ConfigError(f"{name} must be a whole number in plain digits, not {value!r:.60}")


def token_count(name: str, value: object) -> int:
    if (count := whole(name, value)) > MAX_TOKENS:
        raise ConfigError(f"{name} may be {MAX_TOKENS:,} tokens at most, not {value!r:.60}")
    return count


def decimal(name: str, value: object, *, dots_group: bool = False) -> float:
    """``dots_group`` says that the file may come from where 1.500 means 1500."""
    if isinstance(value, str):
        text = value.strip()
        if (group := _ONE_GROUP.fullmatch(text)) and (group[1] == "," or dots_group):
            raise _ambiguous(name, text)
        if _DECIMAL.fullmatch(text):
            value = float(text.replace(",", "."))
        elif grouped := _GROUPED_DECIMAL.fullmatch(text):
            value = float(f"{grouped['whole'].replace(grouped['mark'], '')}.{grouped['part'] or 0}")
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e30:
        return float(value)
    raise ConfigError(f"{name} must be a number in plain digits, not {value!r:.60}")


def _ambiguous(name: str, text: str) -> ConfigError:
    small = float(text.replace(",", "."))
    return ConfigError(
        f"{name} {text!r} may mean {small:g} or {round(small * 1000)}; "
        "write it without a thousands separator, and not with exactly three decimals"
    )


def nested(name: str, value: object) -> Any:
    """A list or object, which a table's cell holds as JSON."""
    if isinstance(value, str) and too_deep(value):
        raise ConfigError(f"{name}: {TOO_DEEP}")
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ConfigError(f"{name} must hold JSON, and {value!r:.60} does not: {error}") from None


def native(value: object) -> Any:
    """Python's own types in place of NumPy's, and None for the NaN that marks a gap."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return None if isinstance(value, float) and math.isnan(value) else value
