"""Opens a link once, although both its sending and its receiving thread ask for that."""

import threading
from collections.abc import Callable

import llmperf_sdk as lp


class Once:
    """Calls ``wait`` once. If that failed, every call fails in the same way."""

    def __init__(self, wait: Callable[[], None]) -> None:
        self._wait: Callable[[], None] | None = wait
        self._failure: Exception | None = None
        self._lock = threading.Lock()

    def __call__(self) -> None:
        with self._lock:
            wait, self._wait = self._wait, None
            try:
                if wait:
                    wait()
            except (lp.LLMPerfError, EOFError, OSError) as error:
                self._failure = error
        if self._failure:
            raise self._failure
