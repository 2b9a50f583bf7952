"""Watches all of a run's sockets through one descriptor, and puts reading before everything else.

Packets that wait in the kernel merge and lose their earlier stamps. So decoding is put off and done in short
slices, and a burst of sends stops now and then to read.
"""

import asyncio
import select
import selectors
import socket
import sys
from collections import deque
from typing import Any

from llmperf_sdk._core.clock import Clock
from llmperf_sdk.http._steady import FEWEST_STREAMS, Readable, SteadyStreams
from llmperf_sdk.http._timestamps import Stamps

_SLICE = 0.001
# How long reads may wait undecoded. An error event on a connection that stays open is seen this late.
_DECODE_AFTER = 0.1


class _Selector:
    """Stands in for epoll on other systems than Linux."""

    def __init__(self) -> None:
        self._selector = selector = selectors.DefaultSelector()
        self.fileno, self.unregister, self.close = selector.fileno, selector.unregister, selector.close

    def register(self, descriptor: int, events: int) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ)

    def modify(self, descriptor: int, events: int) -> None:
        writing = selectors.EVENT_WRITE if events & select.POLLOUT else 0
        self._selector.modify(descriptor, selectors.EVENT_READ | writing)

    def poll(self, timeout: float) -> list[tuple[int, int]]:
        return [
            (key.fd, select.POLLOUT if events & selectors.EVENT_WRITE else select.POLLIN)
            for key, events in self._selector.select(timeout)
        ]


class Poller:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.stamps = Stamps()
        self._clock = Clock()
        self.now = self._clock.now
        self._selector: Any = select.epoll() if sys.platform == "linux" else _Selector()
        self._connections: dict[int, Readable] = {}
        self._descriptor: int = self._selector.fileno()
        self._polled_at = 0.0
        self._undecoded: deque[tuple[float, Readable]] = deque()
        self._timer: asyncio.Handle | None = None
        self._steady: SteadyStreams | None = None
        self.loop.add_reader(self._descriptor, self._read)

    def watch(self, sock: socket.socket, connection: Readable) -> None:
        self._selector.register(sock.fileno(), select.POLLIN)
        self._connections[sock.fileno()] = connection

    def watch_writing(self, sock: socket.socket, is_writing: bool) -> None:
        """Go on with a long request between reads. Waiting for the loop's next turn would add to its ttft."""
        self._selector.modify(sock.fileno(), select.POLLIN | (select.POLLOUT if is_writing else 0))

    def forget(self, sock: socket.socket) -> None:
        self._selector.unregister(sock.fileno())
        del self._connections[sock.fileno()]

    def read_on_a_timer(self, sock: socket.socket) -> bool:
        """Have a steady stream read with the others, if there are enough for that to pay. Linux only."""
        if len(self._connections) < FEWEST_STREAMS:
            return False
        try:
            self._steady = self._steady or SteadyStreams(self._connections, self.now, self._read)
            self._steady.add(sock.fileno())
        except OSError:  # no descriptor is left
            return False
        self._selector.modify(sock.fileno(), select.EPOLLRDHUP)
        return True

    def read_at_once(self, sock: socket.socket) -> None:
        assert self._steady
        self._steady.remove(sock.fileno())
        self._selector.modify(sock.fileno(), select.POLLIN)

    def close(self) -> None:
        for connection in list(self._connections.values()):
            connection.close()
        if self._timer:
            self._timer.cancel()
        if self._steady:
            self._steady.close()
        self.loop.remove_reader(self._descriptor)
        self._selector.close()

    def catch_up(self, clock: Clock | None = None) -> None:
        """Read, unless that was just done."""
        self._clock = clock or self._clock
        if self.now() - self._polled_at > _SLICE:
            self._read()
            # Once tokens merge anyway, holding the load comes first, and fewer reads leave time for that.
            if self._steady and not self._steady.is_behind:
                self._steady.read_some()

    def decode_later(self, connection: Readable) -> None:
        self._undecoded.append((self._polled_at + _DECODE_AFTER, connection))
        self._timer = self._timer or self.loop.call_later(_DECODE_AFTER, self._decode)

    def _read(self) -> None:
        now = self._polled_at = self.now()
        self._clock.beat(now)
        stalled_since = self._clock.stalled_since(now)
        if self.stamps.clock_was_set() and self._steady:
            self._steady.read_all()
        for descriptor, events in self._selector.poll(0):
            if events & select.POLLOUT:
                self._connections[descriptor].write()
            self._connections[descriptor].read(stalled_since)

    def _decode(self) -> None:
        began = now = self.now()
        while self._undecoded and self._undecoded[0][0] <= now + _DECODE_AFTER / 4 and now - began < _SLICE:
            self._undecoded.popleft()[1].decode()
            now = self.now()
        self._timer = None
        if self._undecoded:
            wait = self._undecoded[0][0] - now
            self._timer = self.loop.call_later(max(wait, 0), self._decode)
