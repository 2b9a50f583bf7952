"""Detects a file's format by its keys, decodes it, and says what is wrong with it."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

import llmperf_sdk as lp
from llmperf_sdk import readers

MAX_BYTES = 4 * 2**30

# The upper limits keep out infinity, and values that would overflow a record or a date.
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Epoch = Annotated[float, msgspec.Meta(ge=0, le=1e10)]
Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

Formats = Mapping[tuple[str, ...], Callable[[Iterator[Any]], list[lp.Result]]]
"""Maps the keys that identify a format, all found near the file's start, to the parser of its JSON values.

A parser raises ValueError for a damaged file.
"""

# A result after a comment or in a code fence is still claimed, so that the error names the line to remove.
_STARTS = ("{", "[", "```", "//", "/*", "#")
_T = TypeVar("_T")


def read(path: Path, tool: str, formats: Formats) -> list[lp.Result] | None:
    """Return the runs in a file, or None if it has none of the formats."""
    if not path.is_file() or not (opening := readers.opening(path)).lstrip().startswith(_STARTS):
        return None
    parse = next((parse for keys, parse in formats.items() if _has(opening, keys)), None)
    if parse is None:
        return None
    try:
        if runs := parse(readers.read_json_values(path, limit=MAX_BYTES)):
            return runs
        cause = "it holds no measured requests"
    except RecursionError:
        cause = "its JSON is nested too deeply"
    except (ValueError, ArithmeticError) as error:
        cause = str(error).replace(f"{path}, ", "", 1).replace(f"{path} ", "it ", 1)
    raise lp.LLMPerfError(f"{path} looks like a result of {tool}, but cannot be read: {cause}")


def each(parse: Callable[[Any], list[lp.Result]]) -> Callable[[Iterator[Any]], list[lp.Result]]:
    """Return a parser that applies ``parse`` to each object, for files that were appended to or joined."""
    return lambda values: [run for value in elements(values) for run in parse(value)]


def elements(values: Iterator[Any]) -> Iterator[Any]:
    """Yield a file's objects, whether they follow each other or are in an array."""
    for value in values:
        yield from value if isinstance(value, list) else [value]


def convert(value: Any, shape: type[_T]) -> _T:
    # Not strict, since Ray's llmperf and vLLM write some numbers as strings.
    return msgspec.convert(value, shape, strict=False)


def _has(opening: str, keys: tuple[str, ...]) -> bool:
    return all(re.search(rf'"{key}"\s*:', opening) for key in keys)
