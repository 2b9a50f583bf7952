"""Reads a plan in TOML, within limits."""

import re
import tomllib
import unicodedata
from os import PathLike
from typing import Any

from llmperf_sdk._core.errors import MAX_FILE_DEPTH, TOO_DEEP, ConfigError
from llmperf_sdk._core.reading import read_text

_MAX_BYTES = 2**20
# The parser's time and memory grow with the square of a key's parts.
_LONG_KEY = re.compile(
    rf"""(?:^|[\[{{,])(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){{{MAX_FILE_DEPTH}}}""",
    re.MULTILINE,
)


def read_toml(path: str | PathLike[str]) -> dict[str, Any]:
    """Return a TOML file's tables. It may have 1 MiB at most, and cannot set ``trust_remote_code``."""
    text = read_text(path, limit=_MAX_BYTES)
    try:
        if _LONG_KEY.search(text):
            raise ValueError(TOO_DEEP)
        tables = tomllib.loads(text)
        _check("", tables, 1)
    except RecursionError:
        raise ConfigError(f"{path}: {TOO_DEEP}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}{_pasted_in(text, str(error))}") from None
    return tables


def _pasted_in(text: str, error: str) -> str:
    """Return a remedy if the parser stopped at something that pasting brings in, or else "".

    The line itself is never quoted, since it may hold a key.
    """
    if not (place := re.search(r"\(at line (\d+), column (\d+)\)$", error)):
        return ""
    rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
    if rest.startswith(("```", "~~~")):
        return "; remove the lines of the Markdown code fence"
    if not rest[:1].isascii():
        return f"; retype the {unicodedata.name(rest[0], ascii(rest[0]))} there in ASCII"
    return ""


def _check(name: str, value: object, depth: int) -> None:
    if name.replace("-", "_") == "trust_remote_code" and value is not False:
        raise ValueError("a file cannot set trust_remote_code; use flags or Python for such a model")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} is too large: TOML's whole numbers have 64 bits")
    if isinstance(value, dict | list):
        if depth > MAX_FILE_DEPTH:
            raise ValueError(TOO_DEEP)
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            _check(key, item, depth + 1)
