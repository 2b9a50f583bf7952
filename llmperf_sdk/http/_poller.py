"""Watches all of a run's sockets through one descriptor, and puts reading before everything else.

Packets that wait in the kernel merge and lose their earlier stamps. So decoding is put off and done in short
slices, and a burst of sends stops now and then to read.
"""

import asyncio
import selectors
import socket
import time
from collections import deque
from typing import TYPE_CHECKING

from llmperf_sdk._protocols.clock import Clock
from llmperf_sdk.http._stamps import Stamps

if TYPE_CHECKING:
    from llmperf_sdk.http._connection import Connection

_SLICE = 0.001
# How long reads may wait undecoded. An error event on a connection that stays open is seen this late.
_DECODE_AFTER = 0.1


class Poller:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.stamps = Stamps()
        self._clock = Clock()
        self._selector = selectors.DefaultSelector()
        self._descriptor: int = self._selector.fileno()
        self._polled_at = 0.0
        self._undecoded: deque[tuple[float, Connection]] = deque()
        self._timer: asyncio.Handle | None = None
        self.loop.add_reader(self._descriptor, self._read)

    def watch(self, sock: socket.socket, connection: "Connection") -> None:
        self._selector.register(sock, selectors.EVENT_READ, connection)

    def forget(self, sock: socket.socket) -> None:
        self._selector.unregister(sock)

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            key.data.close()
        if self._timer:
            self._timer.cancel()
        self.loop.remove_reader(self._descriptor)
        self._selector.close()

    def catch_up(self, clock: Clock) -> None:
        """Read, unless that was just done."""
        self._clock = clock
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
        for key, _ in self._selector.select(0):
            key.data.read(blind_since)

    def _decode(self) -> None:
        began = now = time.perf_counter()
        while self._undecoded and self._undecoded[0][0] <= now + _DECODE_AFTER / 4 and now - began < _SLICE:
            self._undecoded.popleft()[1].decode()
            now = time.perf_counter()
        self._timer = None
        if self._undecoded:
            wait = self._undecoded[0][0] - now
            self._timer = self.loop.call_later(max(wait, 0), self._decode)
