"""A thread that works beside the event loop without getting in its way."""

import threading
import time
from collections.abc import Callable

import anyio

_SLICE = 0.0005


class Helper:
    def __init__(self, name: str, work: Callable[[], None]) -> None:
        self.stopping = threading.Event()
        # A daemon, so that a workload or callback that hangs cannot keep the process from exiting.
        self.thread = threading.Thread(target=work, name=f"llmperf {name}", daemon=True)
        self._awake_since = 0.0

    def rest(self, seconds: float) -> bool:
        """True once it is time to stop."""
        stopping = self.stopping.wait(seconds)
        self._awake_since = time.perf_counter()
        return stopping

    def give_way(self) -> None:
        """Call between small jobs. Each system call of the loop would otherwise wait 5 ms for the GIL."""
        if time.perf_counter() - self._awake_since > _SLICE:
            self.rest(_SLICE)


async def dismiss(*helpers: Helper) -> None:
    """Stop helpers without blocking the loop. One that hangs in the user's code is left behind."""
    for helper in helpers:
        if not helper.stopping.is_set():
            helper.stopping.set()
            with anyio.move_on_after(1, shield=True):
                while helper.thread.is_alive():
                    await anyio.sleep(0.001)
