"""Copies to and from a caller's binary file object, which need not seek and is never closed."""

import inspect
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from tempfile import SpooledTemporaryFile
from typing import IO, Protocol

from llmperf_sdk._core.errors import ConfigError, LLMPerfError, WriteError, explain
from llmperf_sdk._core.reading import MAX_FILE_BYTES

_BLOCK = 2**20
_IN_MEMORY_BYTES = 32 * 2**20


class Readable(Protocol):
    """A binary file object to read, such as ``open(path, "rb")``, ``io.BytesIO`` or ``gzip.open(path)``."""

    def read(self, size: int, /) -> bytes: ...


class Writable(Protocol):
    """A binary file object to write, such as ``open(path, "wb")`` or ``io.BytesIO``."""

    def write(self, data: bytes, /) -> object: ...


def name_of(file: object) -> str:
    """Return what messages call a file object."""
    name = getattr(file, "name", None)
    return os.fsdecode(name) if name and isinstance(name, str | PathLike) else f"the {type(file).__name__}"


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """Give a file of our own, which is in memory unless it grows large."""
    try:
        with SpooledTemporaryFile(_IN_MEMORY_BYTES) as scratch:
            yield scratch
    except OSError as error:
        raise WriteError(f"cannot write a temporary file: {error.strerror or error}") from None


def blocks_of(file: Readable) -> Iterator[bytes]:
    """Yield the rest of a file object's content."""
    _check_method(file, "read")
    size = 0
    while True:
        try:
            # Asking for nothing tells text from bytes without decoding any.
            block = "" if not size and isinstance(file.read(0), str) else file.read(_BLOCK)
        except Exception as error:  # each decompressor and client has errors of its own
            raise ConfigError(f"cannot read {name_of(file)}: {explain(error)}") from error
        if isinstance(block, str):
            raise _text_mode(file, "rb")
        if not isinstance(block, bytes | bytearray | memoryview):
            raise ConfigError(f"cannot read {name_of(file)}: its read must wait, and return bytes")
        if not block:
            return
        if (size := size + len(block)) > MAX_FILE_BYTES:
            raise ConfigError(f"{name_of(file)} is over the limit of {MAX_FILE_BYTES >> 30} GiB")
        yield block


def check_writable(file: Writable) -> None:
    _check_method(file, "write")
    try:
        file.write(b"")
    except TypeError:
        raise _text_mode(file, "wb") from None
    except Exception as error:
        raise ConfigError(f"cannot write {name_of(file)}: {explain(error)}") from error


def copy_to(file: Writable, source: IO[bytes]) -> None:
    """Write the rest of the source to a file object, and flush that."""
    try:
        while block := source.read(_BLOCK):
            while block:
                block = block[_write_some(file, block) :]
        if callable(flush := getattr(file, "flush", None)):
            flush()
    except LLMPerfError:
        raise
    except Exception as error:
        raise WriteError(f"cannot write {name_of(file)}: {explain(error)}") from error


def _write_some(file: Writable, block: bytes) -> int:
    """Return how much was written. An unbuffered file may take only a part, and others may not say."""
    written = file.write(block)
    if written == 0 or (written is None and isinstance(file, io.RawIOBase)):
        raise WriteError(f"cannot write {name_of(file)}: it takes no more data")
    return written if type(written) is int and written > 0 else len(block)


def _check_method(file: object, method: str) -> None:
    if not callable(call := getattr(file, method, None)):
        raise ConfigError(f"give a path or a binary file object, not a {type(file).__name__}")
    if inspect.iscoroutinefunction(call):
        raise ConfigError(f"the {method} of {name_of(file)} is async; go through an io.BytesIO")


def _text_mode(file: object, mode: str) -> ConfigError:
    return ConfigError(f'{name_of(file)} is in text mode; open it with "{mode}", or use io.BytesIO')
