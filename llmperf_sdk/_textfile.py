"""Reads text files as people save them, within limits on size and nesting.

That is UTF-8, UTF-16 or UTF-32, with or without a BOM, and with any line ends. Nothing is ever unpacked.
"""

import codecs
import io
import json
import os
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import TextIO

from llmperf_sdk._errors import ConfigError

MAX_FILE_BYTES = 256 * 2**30
MAX_LINE_CHARS = 64 * 2**20
MAX_DEPTH = 100
TOO_DEEP = f"values are nested too deeply; the limit is {MAX_DEPTH} levels"
_BLOCK = 2**20
_BRACKET_FIRST = re.compile(r"\s*[\[{]")
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_PLAIN = bytes(set(range(256)) - set(b'[]{}"'))
_UNDECODED = re.compile("[\ud800-\udfff]")
# Bad bytes become a character that no valid text holds, so that the error can name their line.
_MARK = "llmperf_sdk.mark"
codecs.register_error(_MARK, lambda error: ("\udcff", getattr(error, "end", 0)))


@contextmanager
def open_text(path: Path, limit: int = MAX_FILE_BYTES) -> Iterator[TextIO]:
    """Line ends all read as "\\n". Pass what is read to ``check_decoded``."""
    if "\0" in str(path):
        raise ConfigError(f"{str(path)!r} is not a file's name")
    try:
        with open(path, "rb") as raw:
            if os.fstat(raw.fileno()).st_size > limit:
                raise _too_large(path, limit)
            encoding = json.detect_encoding(raw.peek(4)[:4])
            with io.TextIOWrapper(raw, encoding, errors=_MARK) as text:
                yield text
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def _too_large(path: str | PathLike[str], limit: int) -> ConfigError:
    shift, unit = next(pair for pair in ((30, "GiB"), (20, "MiB"), (0, "bytes")) if not limit % 2 ** pair[0])
    return ConfigError(f"{path} is over the limit of {limit >> shift:,} {unit}")


def check_decoded(text: str, path: Path, first_line: int) -> None:
    if not text.isascii() and (bad := _UNDECODED.search(text)):
        line = first_line + text.count("\n", 0, bad.start())
        raise ConfigError(f"{path}, line {line}: this is not UTF-8 or UTF-16 text; save the file as UTF-8")


def opening(path: str | PathLike[str], *, chars: int = 65536) -> str:
    """The start of a text file, to tell its format by."""
    with open_text(Path(path)) as text:
        return text.read(chars)


def numbered_lines(path: Path, *, torn_end: bool = False) -> Iterator[tuple[int, str]]:
    """Lines with their ends. With ``torn_end``, the last may stop inside a character."""
    with open_text(path) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARS:
                raise ConfigError(
                    f"{path}, line {number}: a line may have {MAX_LINE_CHARS:,} characters at most"
                )
            if torn_end:
                line = line.removesuffix("\udcff")
            check_decoded(line, path, number)
            yield number, line


def read_text(path: str | PathLike[str], *, limit: int = 64 * 2**20) -> str:
    """A whole file as people save it: UTF-8 or UTF-16, with or without a BOM, with any line ends.

    Raises ConfigError, naming the cause, if it cannot be read, has more than ``limit`` bytes, or is JSON
    that nests more than 100 levels deep.
    """
    blocks, size = [], 0
    with open_text(Path(path), limit) as text:
        while size <= limit and (block := text.read(_BLOCK)):  # a pipe has no size to ask for
            blocks.append(block)
            size += len(block)
    if size > limit:
        raise _too_large(path, limit)
    whole = "".join(blocks)
    check_decoded(whole, Path(path), 1)
    if _BRACKET_FIRST.match(whole) and too_deep(whole):
        raise ConfigError(f"{path}: {TOO_DEEP}")
    return whole


def too_deep(spelled: str) -> bool:
    """Whether JSON text passes the limit. It is judged undecoded, since decoders recurse."""
    if spelled.count("[") + spelled.count("{") <= MAX_DEPTH:
        return False
    depth = 0
    for steps in _brackets(spelled):
        if max(accumulate(steps, initial=depth)) > MAX_DEPTH:
            return True
        depth += sum(steps)
    return False


def _brackets(spelled: str) -> Iterator["array[int]"]:
    """In blocks: 1 for each that opens and -1 for each that closes, apart from those in strings."""
    in_string, escape = 0, b""
    for start in range(0, len(spelled), _BLOCK):
        block = escape + spelled[start : start + _BLOCK].encode(errors="replace")
        block = block.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if block.endswith(b"\\") else b""
        parts = block.translate(_STEPS, _PLAIN).split(b'"')
        yield array("b", b"".join(parts[in_string::2]))
        in_string = (in_string + len(parts) - 1) % 2
