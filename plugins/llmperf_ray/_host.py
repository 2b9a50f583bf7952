"""What runs in an actor: the worker in a thread, and its end of the link."""

import pickle
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata

from llmperf_ray._stream import framed, take_message

_POLL_SECONDS = 1.0
_ORPHANED_AFTER_SECONDS = 30.0
_MAX_UNSENT_BYTES = 16_000_000


def sdk_version() -> str | None:
    """Return the installed version, or None if the code was shipped without being installed."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("llmperf-sdk")
    return None


class MessageBuffer:
    """Buffers both ways. The worker calls ``send`` and ``receive``, the coordinator ``put`` and ``take``."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._incoming, self._outgoing = bytearray(), bytearray()
        lock = threading.Lock()
        self._arrived, self._queued, self._taken = (threading.Condition(lock) for _ in range(3))
        self._polled_at = self._now()
        self._closed = False

    def send(self, message: bytes) -> None:
        with self._queued:
            while len(self._outgoing) > _MAX_UNSENT_BYTES:
                self._wait(self._taken)
            self._outgoing += framed(message)
            self._queued.notify()

    def receive(self) -> bytes:
        with self._arrived:
            while (message := take_message(self._incoming)) is None:
                self._wait(self._arrived)
            return message

    def put(self, piece: bytes) -> None:
        with self._arrived:
            self._polled_at = self._now()
            self._incoming += piece
            self._arrived.notify()

    def take(self, most: int) -> bytes | None:
        """Return up to ``most`` bytes, or None once the worker has ended and all are taken.

        If nothing comes for a second, return no bytes as a heartbeat.
        """
        with self._queued:
            self._polled_at = self._now()
            self._queued.wait_for(lambda: self._outgoing or self._closed, _POLL_SECONDS)
            piece = bytes(self._outgoing[:most])
            del self._outgoing[:most]
            self._taken.notify()
            return None if self._closed and not piece else piece

    def close(self) -> None:
        with self._queued:
            self._closed = True
            self._queued.notify()

    def _wait(self, change: threading.Condition) -> None:
        # A worker that is cut off from the coordinator must not go on loading the server.
        if not change.wait(_POLL_SECONDS) and self._now() - self._polled_at > _ORPHANED_AFTER_SECONDS:
            raise EOFError


class Host:
    """The actor that runs one worker. It takes no arguments, since Ray keeps those in its control store."""

    def __init__(self) -> None:
        self._buffer = MessageBuffer()

    def version(self) -> str | None:
        return sdk_version()

    def begin(self, main: bytes) -> None:
        threading.Thread(target=self._work, args=[main], name="llmperf worker", daemon=True).start()

    def put(self, piece: bytes) -> None:
        self._buffer.put(piece)

    def take(self, most: int) -> bytes | None:
        return self._buffer.take(most)

    def _work(self, main: bytes) -> None:
        # A traceback would go to Ray's log files, and its text may quote a credential.
        with suppress(BaseException):
            pickle.loads(main)(self._buffer)
        self._buffer.close()
