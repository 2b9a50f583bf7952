"""Reads HELM's JSON. Python wrote it, so it may hold NaN and Infinity, which msgspec's decoder refuses."""

import json
from os import PathLike
from typing import Any, TypeVar

import msgspec

import llmperf_sdk as lp
from llmperf_sdk import readers

T = TypeVar("T")
_MAX_BYTES = 2**30


def read_json(path: str | PathLike[str], shape: type[T]) -> T:
    text = readers.read_text(path, limit=_MAX_BYTES)
    try:
        return msgspec.convert(json.loads(text, object_pairs_hook=_once_each), shape)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise lp.ConfigError(f"{path} is not as HELM writes it: {error}") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, written in pairs:
        value = _whole(written)
        if found.setdefault(key, value) != value and value == value:  # NaN differs from itself
            raise ValueError(f"the key {key!r} has two values")
    return found


def _whole(value: Any) -> Any:
    """JSON can spell half of a character, which no file of ours can hold."""
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return list(map(_whole, value)) if isinstance(value, list) else value
