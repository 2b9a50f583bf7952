"""Threads that work beside the event loop without slowing it."""

import threading
import time
from collections.abc import Callable

import anyio

_SLICE_SECONDS = 0.0005
_MOST_RESTS = 20


class BackgroundThread(threading.Thread):
    def __init__(self, name: str, work: Callable[[], None]) -> None:
        # A daemon, so that a workload or callback that hangs cannot keep the process from exiting.
        super().__init__(target=work, name=f"llmperf {name}", daemon=True)
        self.stopping = threading.Event()
        self.loop_is_late: Callable[[], bool] = lambda: False
        self._awake_since = 0.0

    def rest(self, seconds: float) -> bool:
        """Sleep, and return True if it is time to stop."""
        stopping = self.stopping.wait(seconds)
        self._awake_since = time.perf_counter()
        return stopping

    def yield_gil(self) -> None:
        """Let the event loop run. Without this, each of its system calls would wait 5 ms for the GIL."""
        if time.perf_counter() - self._awake_since > _SLICE_SECONDS:
            # Two threads that each rest half the time can leave the loop nothing.
            for _ in range(_MOST_RESTS):
                if self.rest(_SLICE_SECONDS) or not self.loop_is_late():
                    break


async def stop_threads(*threads: BackgroundThread) -> None:
    """Stop threads without blocking the loop. One that hangs in the user's code is left behind."""
    for thread in threads:
        if not thread.stopping.is_set():
            thread.stopping.set()
            with anyio.move_on_after(1, shield=True):
                while thread.is_alive():
                    await anyio.sleep(0.001)
