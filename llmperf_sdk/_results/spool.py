"""Bytes that are written once and read many times: in memory at first, and then in a temporary file."""

import io
import tempfile
import threading
import weakref
from bisect import bisect_right
from contextlib import suppress
from typing import BinaryIO

IN_MEMORY_BYTES = 32 * 2**20


class Spool:
    def __init__(self) -> None:
        self._starts = [0]
        self._segments: list[BinaryIO] = [io.BytesIO()]
        self._lock = threading.Lock()
        self._size = 0

    def append(self, data: bytes) -> int:
        """Gives the offset. If the disk fails, this and all that follows stay in memory."""
        with self._lock:
            offset = self._size
            try:
                if len(self._segments) == 1 and offset > IN_MEMORY_BYTES:
                    self._begin(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
                self._write(data)
            except OSError:
                self._begin(io.BytesIO())
                self._write(data)
            self._size += len(data)
            return offset

    def read(self, offset: int, size: int) -> bytes:
        """Part or all of what one ``append`` wrote."""
        with self._lock:
            number = bisect_right(self._starts, offset) - 1
            self._segments[number].seek(offset - self._starts[number])
            return self._segments[number].read(size)

    def _begin(self, segment: BinaryIO) -> None:
        self._starts.append(self._size)
        self._segments.append(segment)
        weakref.finalize(self, _close, segment).atexit = False

    def _write(self, data: bytes) -> None:
        self._segments[-1].seek(self._size - self._starts[-1])
        if self._segments[-1].write(data) != len(data):
            raise OSError("a short write")


def _close(segment: BinaryIO) -> None:
    with suppress(OSError):
        segment.close()
