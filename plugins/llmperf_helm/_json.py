"""Reads HELM's JSON files."""

from os import PathLike
from typing import TypeVar

import msgspec

import llmperf_sdk as lp
from llmperf_sdk import readers

T = TypeVar("T")
_MAX_BYTES = 2**30


def read_json(path: str | PathLike[str], shape: type[T]) -> T:
    """Return a file's content as an instance of ``shape``."""
    try:
        # Not strict, since other programs save a whole number as 40.0 or as text.
        return msgspec.convert(readers.read_json(path, limit=_MAX_BYTES), shape, strict=False)
    except (msgspec.ValidationError, RecursionError) as error:
        raise lp.ConfigError(f"{path} is not in HELM's format: {error}") from None
