"""Watches all of a run's sockets through one descriptor, and puts reading before everything else.

Packets that wait in the kernel merge and lose their earlier stamps. So decoding is put off and done in short
slices, and a burst of sends stops now and then to read.
"""

import asyncio
import select
import selectors
import socket
import sys
import time
from collections import deque
from typing import TYPE_CHECKING, Any

from llmperf_sdk._protocols.clock import Clock
from llmperf_sdk.http._stamps import Stamps

if TYPE_CHECKING:
    from llmperf_sdk.http._connection import Connection

_SLICE = 0.001
# How long reads may wait undecoded. An error event on a connection that stays open is seen this late.
_DECODE_AFTER = 0.1


class _Selector:
    """Elsewhere than Linux, the part of epoll's interface that is needed here."""

    def __init__(self) -> None:
        self._selector = selector = selectors.DefaultSelector()
        self.fileno, self.unregister, self.close = selector.fileno, selector.unregister, selector.close

    def register(self, descriptor: int, events: int) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ)

    def poll(self, timeout: float) -> list[tuple[int, int]]:
        return [(key.fd, events) for key, events in self._selector.select(timeout)]


class Poller:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.stamps = Stamps()
        self._clock = Clock()
        self._selector: Any = select.epoll() if sys.platform == "linux" else _Selector()
        self._connections: dict[int, Connection] = {}
        self._descriptor: int = self._selector.fileno()
        self._polled_at = 0.0
        self._undecoded: deque[tuple[float, Connection]] = deque()
        self._timer: asyncio.Handle | None = None
        self.loop.add_reader(self._descriptor, self._read)

    def watch(self, sock: socket.socket, connection: "Connection") -> None:
        self._selector.register(sock.fileno(), select.POLLIN)
        self._connections[sock.fileno()] = connection

    def forget(self, sock: socket.socket) -> None:
        self._selector.unregister(sock.fileno())
        del self._connections[sock.fileno()]

    def close(self) -> None:
        for connection in list(self._connections.values()):
            connection.close()
        if self._timer:
            self._timer.cancel()
        self.loop.remove_reader(self._descriptor)
        self._selector.close()

    def catch_up(self, clock: Clock | None = None) -> None:
        """Read, unless that was just done."""
        self._clock = clock or self._clock
        if time.perf_counter() - self._polled_at > _SLICE:
            self._read()

    def decode_later(self, connection: "Connection") -> None:
        self._undecoded.append((self._polled_at + _DECODE_AFTER, connection))
        self._timer = self._timer or self.loop.call_later(_DECODE_AFTER, self._decode)

    def _read(self) -> None:
        now = self._polled_at = time.perf_counter()
        self._clock.beat(now)
        blind_since = self._clock.blind_since(now)
        self.stamps.check_clock()
        for descriptor, _ in self._selector.poll(0):
            self._connections[descriptor].read(blind_since)

    def _decode(self) -> None:
        began = now = time.perf_counter()
        while self._undecoded and self._undecoded[0][0] <= now + _DECODE_AFTER / 4 and now - began < _SLICE:
            self._undecoded.popleft()[1].decode()
            now = time.perf_counter()
        self._timer = None
        if self._undecoded:
            wait = self._undecoded[0][0] - now
            self._timer = self.loop.call_later(max(wait, 0), self._decode)
