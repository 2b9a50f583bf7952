"""asyncio loops with clocks of their own, so that the default transport runs in made-up time."""

import asyncio
import selectors
import time

EPOCH = 1e9  # far from the kernel's timestamps, which are then left unused
TURN = 1e-5


class _JumpingSelector(selectors.DefaultSelector):
    """Jumps to the next timer when no socket is ready. Loopback delivers at once, so nothing is under way."""

    now = EPOCH

    def select(self, timeout=None):
        ready = super().select(None if timeout is None else 0)
        self.now += TURN if ready or not timeout else max(timeout, TURN)
        return ready


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


def on_virtual_clock(coroutine):
    """The server must run on the same loop. Each turn of the loop takes ``TURN``."""
    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        return runner.run(coroutine)


def on_fast_clock(coroutine, speed):
    class FastSelector(selectors.DefaultSelector):
        def select(self, timeout=None):
            return super().select(timeout and timeout / speed)

    class FastLoop(asyncio.SelectorEventLoop):
        def time(self):
            return EPOCH + time.monotonic() * speed

    with asyncio.Runner(loop_factory=lambda: FastLoop(FastSelector())) as runner:
        return runner.run(coroutine)
