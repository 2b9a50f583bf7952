"""Reads text files as people save them: UTF-8, UTF-16 or UTF-32, with or without a BOM, any line ends."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TextIO

from llmperf_sdk._errors import ConfigError

MAX_LINE_CHARS = 64 * 2**20
_UNDECODED = re.compile("[\ud800-\udfff]")
# Bad bytes become a character that no valid text holds, so that the error can name their line.
_MARK = "llmperf_sdk.mark"
codecs.register_error(_MARK, lambda error: ("\udcff", getattr(error, "end", 0)))


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Line ends all read as "\\n". Pass what is read to ``check_decoded``."""
    try:
        with open(path, "rb") as raw:
            encoding = json.detect_encoding(raw.peek(4)[:4])
            with io.TextIOWrapper(raw, encoding, errors=_MARK) as text:
                yield text
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def check_decoded(text: str, path: Path, first_line: int) -> None:
    if not text.isascii() and (bad := _UNDECODED.search(text)):
        line = first_line + text.count("\n", 0, bad.start())
        raise ConfigError(f"{path}, line {line}: this is not UTF-8 or UTF-16 text; save the file as UTF-8")


def opening(path: str | PathLike[str], chars: int = 65536) -> str:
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


def read_text(path: str | PathLike[str], *, limit: int = 2**30) -> str:
    """A whole file as people save it: UTF-8 or UTF-16, with or without a BOM, with any line ends.

    Raises ConfigError, naming the cause, if it cannot be read or has more than ``limit`` characters.
    """
    blocks, size = [], 0
    with open_text(Path(path)) as text:
        while size <= limit and (block := text.read(2**20)):
            blocks.append(block)
            size += len(block)
    if size > limit:
        raise ConfigError(f"{path} is over the limit of {limit:,} characters")
    whole = "".join(blocks)
    check_decoded(whole, Path(path), 1)
    return whole
