"""Tells a file's form by its keys, decodes it, and names what is wrong with it."""

import json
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

Forms = Mapping[tuple[str, ...], Callable[[Iterator[Any]], list[lp.Result]]]
"""From the keys that mark a form, all found near the file's start, to what reads its JSON values.

That raises ValueError for a damaged file.
"""

_T = TypeVar("_T")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPES = re.compile(r"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)")
_SPACE = re.compile(r"[\s\ufeff]*")


def read(path: Path, tool: str, forms: Forms) -> list[lp.Result] | None:
    """None if the file has none of the forms."""
    if not path.is_file() or not (opening := readers.opening(path)).lstrip().startswith(("{", "[")):
        return None
    parse = next((parse for keys, parse in forms.items() if _has(opening, keys)), None)
    if parse is None:
        return None
    if path.stat().st_size > MAX_BYTES:
        raise lp.LLMPerfError(f"{path} is over the limit of {MAX_BYTES // 2**30} GiB for a result of {tool}")
    try:
        if runs := parse(_values(mended(readers.read_text(path, limit=MAX_BYTES)))):
            return runs
        cause = "it holds no measured requests"
    except lp.LLMPerfError:
        raise
    except json.JSONDecodeError as error:
        state = "cut off" if _is_cut(error) else "not valid JSON"
        cause = f"it is {state} at line {error.lineno}, column {error.colno} ({error.msg})"
    except RecursionError:
        cause = "its JSON is nested too deeply"
    except (ValueError, ArithmeticError, msgspec.ValidationError) as error:
        cause = str(error)
    raise lp.LLMPerfError(f"{path} looks like a result of {tool}, but cannot be read: {cause}")


def each(parse: Callable[[Any], list[lp.Result]]) -> Callable[[Iterator[Any]], list[lp.Result]]:
    """For a form in which each JSON value stands alone, as it does in files that were appended to."""
    return lambda values: [run for value in values for run in parse(value)]


def shaped(value: Any, shape: type[_T]) -> _T:
    # Not strict, since Ray's llmperf and vLLM write some numbers as strings.
    return msgspec.convert(value, shape, strict=False)


def mended(text: str) -> str:
    """JSON can spell half of a character, which no tokenizer takes and no file of ours can hold."""
    if not _SURROGATE.search(text):
        return text
    return _ESCAPES.sub(lambda escape: r"\ufffd" if escape[1] else escape[0], text)


def _has(opening: str, keys: tuple[str, ...]) -> bool:
    return all(re.search(rf'"{key}"\s*:', opening) for key in keys)


def _values(text: str) -> Iterator[Any]:
    # Python's own decoder, since these tools write NaN and Infinity.
    decoder, position = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        value, position = decoder.raw_decode(text, space.end())
        yield value


def _is_cut(error: json.JSONDecodeError) -> bool:
    """Whether the text ends inside the string, word or number at which decoding stopped."""
    rest = error.doc[error.pos :].strip()
    return bool(re.fullmatch(r"[\w.+\\-]*", rest)) or error.msg.startswith("Unterminated string")
