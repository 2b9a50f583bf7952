"""The one clock of a run. It also knows when the event loop was not watching."""

import asyncio
import time
from collections.abc import Callable

import anyio
import anyio.lowlevel

_BEAT = 0.002
_CATCH_UP = 2 * _BEAT
_STALL = _BEAT + max(0.003, 2 * time.get_clock_info("monotonic").resolution)


def running_asyncio_loop() -> asyncio.AbstractEventLoop | None:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return None
    return task.get_loop() if task else None


class Clock:
    """Monotonic seconds.

    An idle loop and a blocked one both go long without reading. A heartbeat tells them apart: only a blocked
    loop misses it.
    """

    def __init__(self) -> None:
        # uvloop's own time is rounded to a millisecond. Trio's is exact, and tests can make it virtual.
        self.now: Callable[[], float] = time.perf_counter if running_asyncio_loop() else anyio.current_time
        self._timer_error = 0.001 if running_asyncio_loop() else 0.0
        self.last_beat = self.now()
        self._stall = (-float("inf"), -float("inf"))

    def beat(self, now: float) -> None:
        if now - self.last_beat > _STALL:
            self._stall = (self._stall_start(), now)
        self.last_beat = now

    def blind_since(self, now: float) -> float | None:
        """When the loop last looked, if it is in a stall or still catching up on one."""
        if now - self.last_beat > _STALL:
            return self._stall_start()
        start, end = self._stall
        return start if now - end <= _CATCH_UP else None

    def _stall_start(self) -> float:
        """A stall that begins before the loop has caught up on the last one continues it."""
        start, end = self._stall
        return start if self.last_beat - end <= _CATCH_UP else self.last_beat

    async def keep_beating(self) -> None:
        while True:
            self.beat(self.now())
            await anyio.sleep(_BEAT)

    async def share_loop(self) -> None:
        """Yield, but only if the others are overdue: a turn of a busy loop takes milliseconds."""
        if self.now() - self.last_beat > 1.5 * _BEAT:
            await anyio.lowlevel.checkpoint()

    async def sleep_until(self, deadline: float) -> None:
        """Never wakes early, although a loop's timers may."""
        while (remaining := deadline - self.now()) > 1e-9:
            await anyio.sleep(remaining)

    async def wake_at(self, deadline: float) -> None:
        """Timers count whole milliseconds, so the last one is spent in turns of the loop."""
        await self.sleep_until(deadline - self._timer_error)
        while deadline - self.now() > 1e-9:
            await anyio.lowlevel.checkpoint()
