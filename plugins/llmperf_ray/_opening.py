"""The wait for a link to open, which the thread that sends and the one that receives share."""

import threading
from collections.abc import Callable

import llmperf_sdk as lp


class Opening:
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
