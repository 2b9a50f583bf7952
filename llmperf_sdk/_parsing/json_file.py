"""Reads JSON as people and other tools write it: one value or many, with NaN and Infinity allowed."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from os import PathLike
from typing import Any, TextIO

from llmperf_sdk._core.errors import TOO_DEEP, ConfigError
from llmperf_sdk._core.reading import MAX_LINE_CHARS, open_text
from llmperf_sdk._core.text import fix_surrogates

_DEFAULT_LIMIT = 64 * 2**20
_ROWS_BLOCK, _WHOLE_BLOCK = 2**18, 2**26
_SPACE = re.compile(r"[ \t\n\ufeff]*")  # joined files keep their BOMs
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_UNFINISHED_WORD = re.compile(r"\s*[\w.+\\-]*\s*")


def read_json(path: str | PathLike[str], *, limit: int = _DEFAULT_LIMIT) -> Any:
    """Return the one JSON value in a file, read as by ``read_json_values``."""
    match list(islice(read_json_values(path, limit=limit), 2)):
        case [value]:
            return value
        case []:
            raise ConfigError(f"{path} is empty")
    raise ConfigError(f"{path} holds more than one JSON value")


def read_json_values(path: str | PathLike[str], *, limit: int = _DEFAULT_LIMIT) -> Iterator[Any]:
    """Yield the JSON values that follow each other in a file, as in JSON Lines.

    Half of a character becomes U+FFFD. Raise ConfigError, naming the cause and the line, if the file is cut
    off, is not JSON, gives one key two values, or has over ``limit`` bytes.
    """
    with open_text(path, limit) as text:
        scanner = _Scanner(text, path, _WHOLE_BLOCK, limit, verbatim=False)
        while scanner.peek():
            yield scanner.value()[1]


def json_rows(text: TextIO, path: str | PathLike[str], *, lists_are_rows: bool) -> Iterator[tuple[int, Any]]:
    """Yield the rows of a JSON array or of JSON Lines, each with its first line, without holding the file.

    Rows are to be sent, so nothing in them is repaired.
    """
    scanner = _Scanner(text, path, _ROWS_BLOCK, MAX_LINE_CHARS, verbatim=True)
    while mark := scanner.peek():
        if mark == ",":
            raise scanner.fault("remove the trailing comma, or put all rows inside [ and ]")
        if not lists_are_rows and scanner.take("["):
            yield from _elements(scanner)
        else:
            yield scanner.value()


def _object(pairs: list[tuple[str, Any]], *, verbatim: bool) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if key in seen and (verbatim or repr(seen[key]) != repr(value)):  # NaN differs from itself
                raise ValueError(f"the key {key!r} comes twice")
            seen[key] = value
    return found


class _Scanner:
    """Decodes one value at a time, and reads more text whenever a value runs past the buffer."""

    def __init__(
        self, text: TextIO, path: str | PathLike[str], block: int, limit: int, *, verbatim: bool
    ) -> None:
        self._text, self._path = text, path
        self._block, self._limit, self._verbatim = block, limit, verbatim
        self._decoder = json.JSONDecoder(object_pairs_hook=partial(_object, verbatim=verbatim))
        self._buffer, self._at = "", 0
        self.line = 1

    def peek(self) -> str:
        """Return the next character that is not white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._buffer) or not self._read():
                return self._buffer[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        """Skip this character if it comes next, and tell whether it did."""
        if found := self.peek() == mark:
            self._at += 1
        return found

    def value(self) -> tuple[int, Any]:
        """Return the next value, with the line where it begins."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._at)
                if not self._verbatim and _SURROGATE.search(self._buffer, self._at, end):
                    value = fix_surrogates(value)
            except json.JSONDecodeError as error:
                may_go_on = error.pos > len(self._buffer) - 16 or error.msg.startswith("Unterminated")
                if not (may_go_on and self._read()):
                    raise self._syntax_fault(error) from None
            except ValueError as error:
                raise self.fault(str(error)) from None
            except RecursionError:
                raise self._past_limit(TOO_DEEP) from None
            else:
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
        cause = f"{error.msg.removesuffix(' at')} at {repr(after) if after else 'the end'}"
        ends_here = error.msg.startswith("Unterminated") or _UNFINISHED_WORD.fullmatch(
            self._buffer, error.pos
        )
        if before and ends_here:
            return ConfigError(
                f"{self._path} is cut off at line {self.line}: this is not valid JSON: {cause}"
            )
        return self.fault(cause)

    def _advance(self, end: int) -> None:
        self.line += self._buffer.count("\n", self._at, end)
        self._at = end

    def _read(self) -> bool:
        rest = self._buffer[self._at :]
        if len(rest) > self._limit:
            raise self._past_limit(f"a value may have {self._limit:,} characters at most")
        if more := self._text.read(min(max(self._block, len(rest)), self._limit + 1 - len(rest))):
            self._buffer, self._at = rest + more, 0
        return bool(more)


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
