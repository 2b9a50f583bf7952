"""The seam through which a run reaches other processes, here or on other machines."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, runtime_checkable


class Link(Protocol):
    """One end of a two-way connection. Both methods block, and each is called by one thread at a time.

    Messages may hold credentials, so they must not reach a disk or a log.
    """

    def send(self, message: bytes) -> None:
        """Send a message. Raise OSError or EOFError if the other end is gone."""

    def receive(self) -> bytes:
        """Return the next message. After the last one, raise EOFError if the other end is gone."""


@runtime_checkable
class Executor(Protocol):
    """Starts the workers of a run, on this machine or on a cluster."""

    def start(self, workers: int, main: Callable[[Link], None]) -> AbstractContextManager[Sequence[Link]]:
        """Call ``main``, which can be pickled, in that many new processes, and yield a link to each.

        It should return quickly: a link may tell of a start that failed, by raising LLMPerfError.
        Leaving the context ends the processes, and with that any call that still waits on a link.
        """
