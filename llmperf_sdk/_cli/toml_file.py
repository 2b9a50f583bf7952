"""Reads the TOML of a sweep or a mix, within limits."""

import re
import tomllib
from pathlib import Path
from typing import Any

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._textfile import MAX_DEPTH, TOO_DEEP, read_text

_MAX_BYTES = 2**20
# The parser's time and memory grow with the square of a key's parts.
_LONG_KEY = re.compile(
    rf"""(?:^|[\[{{,])(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){{{MAX_DEPTH}}}""",
    re.MULTILINE,
)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, limit=_MAX_BYTES)
    try:
        if _LONG_KEY.search(text):
            raise ValueError(TOO_DEEP)
        tables = tomllib.loads(text)
        _check("", tables, 1)
    except RecursionError:
        raise ConfigError(f"{path}: {TOO_DEEP}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
    return tables


def _check(name: str, value: object, depth: int) -> None:
    if name.replace("-", "_") == "trust_remote_code" and value is not False:
        raise ValueError("a file cannot set trust_remote_code; use flags or Python for such a model")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} is too large: TOML's whole numbers have 64 bits")
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            _check(key, item, depth + 1)
