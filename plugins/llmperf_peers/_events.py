"""Finds the events of an HTTP reply in the reads that another tool kept."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from llmperf_peers._files import mended

DONE = "[DONE]"
_LINE_END = re.compile(r"\r\n|\r|\n")
_STREAM = re.compile(r"\s*(data|event|id|retry|error)?:")


class Event(NamedTuple):
    at: float
    value: Any
    """Decoded JSON, ``DONE``, or else the text as it came."""
    cut: bool = False


def decoded(text: str) -> Any:
    try:
        return json.loads(mended(text))
    except ValueError:
        return text.strip()


def is_stream(reads: Sequence[tuple[float, str]]) -> bool:
    return bool(_STREAM.match("".join(text for _, text in reads)))


def whole_body(reads: Sequence[tuple[float, str]]) -> Iterator[Event]:
    if body := "".join(text for _, text in reads).strip():
        value = decoded(body)
        yield Event(reads[-1][0], value, cut=isinstance(value, str) and body.startswith(("{", "[")))


def stream_events(reads: Sequence[tuple[float, str]]) -> Iterator[Event]:
    """A read may hold several events, or part of one. Each has the time of the read that completed it."""
    data, kind = "", ""
    for at, line in _lines(reads):
        name, _, text = line.partition(":")
        if name == "error":  # as llama.cpp's server once sent them
            yield Event(at, {"error": decoded(text)})
        elif name == "data":
            data += f"{text}\n"
            if _is_whole(value := decoded(data)):
                yield Event(at, {"error": value} if kind == "error" and "error" not in value else value)
                data = ""
        elif name == "event":
            kind = text.strip()
        elif not line.strip():
            if data.strip():
                yield Event(at, {"error": data.strip()} if kind == "error" else data.strip())
            data = ""
        elif name not in ("", "id", "retry"):  # a bare error, or damage that may have swallowed an event
            yield Event(at, decoded(line))
    if data.strip():
        yield Event(reads[-1][0], data.strip(), cut=True)


def _is_whole(value: Any) -> bool:
    return isinstance(value, dict) or value == DONE


def _lines(reads: Sequence[tuple[float, str]]) -> Iterator[tuple[float, str]]:
    rest = ""
    for at, text in reads:
        if rest.startswith(":") and text.startswith("data:"):
            rest = ""
        *lines, rest = _LINE_END.split(rest + text)
        # Some versions of perf_analyzer drop the line end of a read.
        if rest.startswith("data:") and rest.endswith(("}", DONE)) and _is_whole(decoded(rest[5:])):
            lines, rest = [*lines, rest], ""
        yield from ((at, line) for line in lines)
    if rest:
        yield reads[-1][0], rest
