"""Bytes that are written once and read many times: in memory at first, and then in a temporary file."""

import os
import sys
import tempfile
import threading
import weakref
from bisect import bisect_right
from contextlib import suppress
from typing import IO

IN_MEMORY_BYTES = 32 * 2**20


class Spool:
    """One thread appends. Any thread may read, and so may a forked process."""

    def __init__(self, in_memory_bytes: int = IN_MEMORY_BYTES) -> None:
        self._in_memory_bytes = in_memory_bytes
        self._starts = [0]
        self._segments: list[_Memory | _File] = [_Memory()]
        self._size = 0

    def append(self, data: bytes) -> int:
        """Add the data, and return its offset. If the disk fails, it and all that follows stay in memory."""
        offset = self._size
        try:
            if len(self._segments) == 1 and offset > self._in_memory_bytes:
                self._begin(_File())
            self._segments[-1].append(data)
        except OSError:
            self._begin(_Memory())
            self._segments[-1].append(data)
        self._size += len(data)
        return offset

    def read(self, offset: int, size: int) -> bytes:
        """Return part or all of what one ``append`` wrote."""
        number = bisect_right(self._starts, offset) - 1
        return self._segments[number].read(offset - self._starts[number], size)

    def _begin(self, segment: "_Memory | _File") -> None:
        self._segments.append(segment)
        self._starts.append(self._size)


class _Memory:
    def __init__(self) -> None:
        self._data = bytearray()
        self.append = self._data.extend

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self._data[offset : offset + size])


class _File:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, _close, self._file).atexit = False

    def append(self, data: bytes) -> None:
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            if self._file.write(data) != len(data):
                raise OSError("a short write")

    def read(self, offset: int, size: int) -> bytes:
        if sys.platform != "win32":  # forked processes share the file's position, so it must play no part
            return os.pread(self._file.fileno(), size, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):
        file.close()
