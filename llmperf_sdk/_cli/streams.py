"""Standard output and error that never raise: a log that cannot be written must not end a measurement."""

import io
import os
import select
import sys
from typing import Any, TextIO


class GuardedStream(io.RawIOBase):
    """Writes to a standard stream until that fails, and from then on drops what it is given."""

    def __init__(self, original: TextIO | None, descriptor: int) -> None:
        self._descriptor = descriptor
        self.failure: OSError | None = None
        if original is None:  # it was closed, and the next file to be opened must not take its number
            os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
            self._raw: Any = io.FileIO(descriptor, "w", closefd=False)
        else:
            self._raw = getattr(original.buffer, "raw", original.buffer)
        self.text = io.TextIOWrapper(
            io.BufferedWriter(self),
            getattr(original, "encoding", None),
            "backslashreplace",
            line_buffering=True,
        )

    def write(self, data: Any) -> int:
        try:
            while self.failure is None:
                if (written := self._raw.write(data)) is not None:
                    return int(written)
                select.select([], [self._descriptor], [])  # a pipe that does not block is full
        except OSError as error:
            self.failure = error
        return len(data)

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def fileno(self) -> int:
        return self._descriptor


def guard_streams() -> None:
    sys.stdout, sys.stderr = GuardedStream(sys.stdout, 1).text, GuardedStream(sys.stderr, 2).text


def failure_of(stream: TextIO | Any) -> OSError | None:
    """Flush a standard stream, and return the error that made it drop output, if there was one."""
    stream.flush()
    raw = getattr(getattr(stream, "buffer", None), "raw", None)
    return raw.failure if isinstance(raw, GuardedStream) else None
