"""Streams the rows of a JSON array, of JSON Lines, or of objects that follow each other."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._textfile import MAX_LINE_CHARS, TOO_DEEP, check_decoded, open_text, too_deep

_CHUNK = 2**18
_SPACE = re.compile(r"[ \t\n\ufeff]*")  # joined files keep their BOMs
_MESSAGE_LIST = re.compile(r'\[\s*\{\s*"(role|from|content|value)"\s*:')


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} comes twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


class _Scanner:
    def __init__(self, text: TextIO, path: Path) -> None:
        self._text, self._path = text, path
        self._buffer, self._at = "", 0
        self.line = 1

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._buffer) or not self._read():
                return self._buffer[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        if found := self.peek() == mark:
            self._at += 1
        return found

    def value(self) -> tuple[int, Any]:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._buffer) - 16 or error.msg.startswith("Unterminated")
                if not (cut and self._read()):
                    raise self._syntax_fault(error) from None
            except ValueError as error:
                raise self.fault(str(error)) from None
            except RecursionError:
                raise self._past_limit(TOO_DEEP) from None
            else:
                if too_deep(self._buffer[self._at : end]):
                    raise self._past_limit(TOO_DEEP)
                line = self.line
                self._advance(end)
                return line, value

    def fault(self, cause: str) -> ConfigError:
        return ConfigError(f"{self._path}, line {self.line}: this is not valid JSON: {cause}")

    def _past_limit(self, cause: str) -> ConfigError:
        return ConfigError(f"{self._path}, line {self.line}: {cause}")

    def _syntax_fault(self, error: json.JSONDecodeError) -> ConfigError:
        before = self._buffer[self._at : error.pos].rstrip()
        after = self._buffer[error.pos : error.pos + 30].partition("\n")[0]
        # What is missing belongs to the line where the good text ends, not to the row after it.
        self.line += before.count("\n")
        if before.endswith(",") and after.startswith(("}", "]")):
            return self.fault("remove the trailing comma")
        return self.fault(f"{error.msg.removesuffix(' at')} at {repr(after) if after else 'the end'}")

    def _advance(self, end: int) -> None:
        self.line += self._buffer.count("\n", self._at, end)
        self._at = end

    def _read(self) -> bool:
        rest = self._buffer[self._at :]
        if len(rest) > MAX_LINE_CHARS:
            raise self._past_limit(f"a row may have {MAX_LINE_CHARS:,} characters at most")
        if more := self._text.read(min(max(_CHUNK, len(rest)), MAX_LINE_CHARS + 1 - len(rest))):
            check_decoded(more, self._path, self.line + rest.count("\n"))
            self._buffer, self._at = rest + more, 0
        return bool(more)


def json_rows(path: Path, start: str) -> Iterator[tuple[int, Any]]:
    """Each row with the line where it begins. ``start`` is the file's opening."""
    lists_are_rows = _MESSAGE_LIST.match(start.lstrip())
    with open_text(path) as text:
        scanner = _Scanner(text, path)
        while mark := scanner.peek():
            if mark == ",":
                raise scanner.fault("remove the trailing comma, or put all rows inside [ and ]")
            if not lists_are_rows and scanner.take("["):
                yield from _elements(scanner)
            else:
                yield scanner.value()


def _elements(scanner: _Scanner) -> Iterator[tuple[int, Any]]:
    while not scanner.take("]"):
        yield scanner.value()
        if scanner.take(","):
            line = scanner.line
            if scanner.peek() == "]":
                scanner.line = line
                raise scanner.fault("remove the trailing comma")
        elif (mark := scanner.peek()) != "]":
            raise scanner.fault("a comma is missing before this row" if mark else "the closing ] is missing")
