"""Reads steady streams on a timer, many at a time. Waking up for each token costs more than reading it.

The kernel stamps a packet when it arrives, so reading it later loses nothing, unless the next has come too.
A stream is therefore steady only in the middle of its reply, and while its chunks come several ticks apart.
"""

import asyncio
import select
from collections.abc import Callable, Mapping
from typing import Protocol

from llmperf_sdk._core.clock import STALL

TICK = 0.002
SHORTEST_GAP = 4 * TICK
FEWEST_STREAMS = 32
_READS_IN_A_SLICE = 128


class Readable(Protocol):
    """A connection, as the poller drives it."""

    def read(self, stalled_since: float | None) -> None: ...
    def write(self) -> None: ...
    def decode(self) -> None: ...
    def close(self) -> None: ...


class SteadyStreams:
    def __init__(
        self, connections: Mapping[int, Readable], now: Callable[[], float], read_others: Callable[[], None]
    ) -> None:
        self._connections, self._now, self._read_others = connections, now, read_others
        self._epoll = select.epoll()
        self._members: set[int] = set()
        self._ready: list[tuple[int, int]] = []
        self._round_size = 0
        self._polled_at = self._polled_before = 0.0
        self._timer: asyncio.Handle | None = None

    @property
    def is_behind(self) -> bool:
        """Whether more streams have data than can be read before their next tokens come."""
        return self._round_size > 2 * _READS_IN_A_SLICE and self._now() - self._polled_before > SHORTEST_GAP

    def add(self, descriptor: int) -> None:
        if not self._timer:
            self._polled_at = self._now()
            self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)
        self._epoll.register(descriptor, select.EPOLLIN)
        self._members.add(descriptor)

    def remove(self, descriptor: int) -> None:
        self._epoll.unregister(descriptor)
        self._members.remove(descriptor)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._epoll.close()

    def read_all(self) -> None:
        self._poll(self._now())
        while self._ready:
            self.read_some()

    def read_some(self) -> None:
        """Read a slice of this round's streams, and begin a round if one is due."""
        now = self._now()
        if not self._ready and self._members and now - self._polled_at > TICK / 2:
            self._poll(now)
        stalled_since = self._polled_before if now - self._polled_before > STALL else None
        ready, self._ready = self._ready[:_READS_IN_A_SLICE], self._ready[_READS_IN_A_SLICE:]
        members, connections = self._members, self._connections
        for descriptor, _ in ready:
            if descriptor in members:
                connections[descriptor].read(stalled_since)

    def _poll(self, now: float) -> None:
        if not self._ready:
            self._polled_before = self._polled_at
        self._polled_at, self._ready = now, self._epoll.poll(0, len(self._members) + 1)
        self._round_size = len(self._ready)

    def _tick(self) -> None:
        self._read_others()  # first and last tokens go first
        self.read_some()
        wait = 0 if self._ready else max(0.0, self._polled_at + TICK - self._now())
        self._timer = asyncio.get_running_loop().call_later(wait, self._tick) if self._members else None
