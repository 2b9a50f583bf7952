"""The one clock of a run."""

import asyncio
import time
from collections.abc import Callable

import anyio
import anyio.lowlevel

_BEAT = 0.002
_CATCH_UP = 2 * _BEAT
STALL = _BEAT + max(0.003, 2 * time.get_clock_info("monotonic").resolution)


def running_asyncio_loop() -> asyncio.AbstractEventLoop | None:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return None
    return task.get_loop() if task else None


def _time_source() -> Callable[[], float]:
    """Return the event loop's own clock if it is exact or virtual, and else the system's finest."""
    if (loop := running_asyncio_loop()) is None:
        return anyio.current_time
    # uvloop rounds its time to a millisecond, and asyncio's is coarser still on Windows.
    is_custom = isinstance(loop, asyncio.BaseEventLoop) and type(loop).time is not asyncio.BaseEventLoop.time
    return loop.time if is_custom else time.perf_counter


class Clock:
    """Tells the time in monotonic seconds, and when the event loop was stalled.

    An idle loop and a blocked one both go long without reading. A heartbeat tells them apart: only a blocked
    loop misses it.
    """

    def __init__(self, now: Callable[[], float] | None = None) -> None:
        self.now = now or _time_source()
        self._timer_error = 0.001 if running_asyncio_loop() else 0.0
        self.last_beat = self.now()
        self._stall = (-float("inf"), -float("inf"))

    def beat(self, now: float) -> None:
        if now - self.last_beat > STALL:
            self._stall = (self._stall_start(), now)
        self.last_beat = now

    def stalled_since(self, now: float) -> float | None:
        """Return when the current stall began, if the loop is in one or still catching up on one."""
        if now - self.last_beat > STALL:
            return self._stall_start()
        start, end = self._stall
        return start if now - end <= _CATCH_UP else None

    def _stall_start(self) -> float:
        """Return when the stall began. One that starts while the loop catches up continues the last."""
        start, end = self._stall
        return start if self.last_beat - end <= _CATCH_UP else self.last_beat

    async def keep_beating(self) -> None:
        if (loop := running_asyncio_loop()) is None:
            while True:
                self.beat(self.now())
                await anyio.sleep(_BEAT)

        try:
            self._beat_on(loop)
            await anyio.sleep_forever()
        finally:
            self._timer.cancel()

    def _beat_on(self, loop: asyncio.AbstractEventLoop) -> None:
        """Beat, and set a timer for the next. That costs half as much as a task that sleeps."""
        self.beat(self.now())
        self._timer = loop.call_later(_BEAT, self._beat_on, loop)

    def is_late(self) -> bool:
        """Tell whether the loop has missed a beat, in real time. Any thread may ask."""
        return self.now is time.perf_counter and self.now() - self.last_beat > _BEAT

    async def yield_if_overdue(self) -> None:
        """Let other tasks run, but only if they are overdue: a turn of a busy loop takes milliseconds."""
        if self.now() - self.last_beat > 1.5 * _BEAT:
            await anyio.lowlevel.checkpoint()

    async def sleep_until(self, deadline: float) -> None:
        """Sleep until the deadline, and never wake early, although a loop's timers may."""
        while (remaining := deadline - self.now()) > 1e-9:
            await anyio.sleep(remaining)

    async def wake_at(self, deadline: float) -> None:
        """Wake at the deadline exactly. Timers count whole milliseconds, so it spins through the last."""
        await self.sleep_until(deadline - self._timer_error)
        while deadline - self.now() > 1e-9:
            await anyio.lowlevel.checkpoint()
