"""Reads text files as people save them, within limits on size.

That is UTF-8, UTF-16 or UTF-32, with or without a BOM, and with any line ends.
"""

import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import Any, TextIO

from llmperf_sdk._core.errors import ConfigError

MAX_FILE_BYTES = 256 * 2**30
MAX_LINE_CHARS = 64 * 2**20
_BLOCK = 2**20


class CutCharacter(ConfigError):
    """The file ends in the middle of a character."""


@contextmanager
def open_text(
    path: str | PathLike[str], limit: int = MAX_FILE_BYTES, errors: str = "strict"
) -> Iterator[TextIO]:
    """Open a text file. Whatever keeps it from being read raises a ConfigError that names the cause."""
    with open_bytes(path, limit) as raw, decoded(raw, path, errors) as text:
        yield text


@contextmanager
def open_bytes(path: str | PathLike[str], limit: int = MAX_FILE_BYTES) -> Iterator[io.BufferedIOBase]:
    """Open a file. Raise ConfigError if it cannot be read, or has over ``limit`` bytes."""
    if "\0" in str(path):
        raise ConfigError(f"{str(path)!r} is not a file's name")
    try:
        with open(path, "rb") as raw:
            if os.fstat(raw.fileno()).st_size > limit:
                raise _too_large(path, limit)
            yield raw
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def decoded(
    raw: Any,
    path: str | PathLike[str],
    errors: str = "strict",
    encoding: str | None = None,
    remedy: str = "save the file as UTF-8",
) -> Iterator[TextIO]:
    """Read an open file as text. Bytes that are not text raise a ConfigError with the line and the remedy."""
    with io.TextIOWrapper(raw, encoding or json.detect_encoding(raw.peek(4)[:4]), errors) as text:
        try:
            yield text
        except UnicodeError as error:
            cause = f"this is not {encoding or 'UTF-8 or UTF-16'} text; {remedy}"
            raise _not_text(path, raw, error, cause) from None


def _too_large(path: str | PathLike[str], limit: int) -> ConfigError:
    shift, unit = next(pair for pair in ((30, "GiB"), (20, "MiB"), (0, "bytes")) if not limit % 2 ** pair[0])
    return ConfigError(f"{path} is over the limit of {limit >> shift:,} {unit}")


def _not_text(
    path: str | PathLike[str], raw: io.BufferedIOBase, error: UnicodeError, cause: str
) -> ConfigError:
    if not isinstance(error, UnicodeDecodeError):
        return ConfigError(f"{path}: {cause}")
    where = f"{path}, line {_line_of(raw, error)}" if raw.seekable() else path
    kind = CutCharacter if error.reason in ("unexpected end of data", "truncated data") else ConfigError
    return kind(f"{where}: {cause}")


def _line_of(raw: io.BufferedIOBase, error: UnicodeDecodeError) -> int:
    offset = raw.tell() - len(error.object) + error.start
    raw.seek(0)
    return 1 + sum(raw.read(min(_BLOCK, offset - at)).count(b"\n") for at in range(0, offset, _BLOCK))


def opening(path: str | PathLike[str], *, chars: int = 65536) -> str:
    """Return the start of a file, to tell its format by. Bytes that are not text read as U+FFFD."""
    with open_text(path, errors="replace") as text:
        return text.read(chars)


def numbered_lines(path: str | PathLike[str]) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, from 1."""
    with open_text(path) as text:
        yield from lines_of(text, path)


def lines_of(text: TextIO, path: str | PathLike[str]) -> Iterator[tuple[int, str]]:
    """Yield each line of an open file with its number, from 1."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARS:
            raise ConfigError(f"{path}, line {number}: a line may have {MAX_LINE_CHARS:,} characters at most")
        yield number, line


def read_text(path: str | PathLike[str], *, limit: int = 64 * 2**20) -> str:
    """Return a whole file's text. Raise ConfigError if it cannot be read, or has over ``limit`` bytes."""
    blocks, size = [], 0
    with open_text(path, limit) as text:
        while size <= limit and (block := text.read(_BLOCK)):  # a pipe has no size to ask for
            blocks.append(block)
            size += len(block)
    if size > limit:
        raise _too_large(path, limit)
    return "".join(blocks)


def check_format(header: object, name: str, version: int) -> None:
    """Raise ValueError unless a stored file's header has this format and a version that can be read."""
    if not isinstance(header, Mapping) or header.get("format") != name:
        raise ValueError(f"this is not a file of the format {name}")
    if type(found := header.get("version")) is not int:
        raise ValueError(
            f"the format version is missing or wrong: it must be a whole number, not {found!r:.60}"
        )
    if not 1 <= found <= version:
        versions = f"the file has format version {found}, and this release reads up to version {version}"
        raise ValueError(f"{versions}; upgrade llmperf_sdk")
