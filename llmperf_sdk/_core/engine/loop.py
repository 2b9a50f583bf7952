"""Runs the engine on an event loop of its own, and ends the run without it if a backend never lets go."""

import asyncio
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Protocol

import anyio

from llmperf_sdk._core.engine.messages import INTERRUPTED
from llmperf_sdk._core.engine.session import Session
from llmperf_sdk._core.protocols import Finding

_TICK = 0.1
_SECONDS_PAST_TIMEOUT = 5.0
_SECONDS_TO_CANCEL, _SECONDS_TO_CLOSE = 1.5, 10.0
_STUCK = Finding(
    "stopped_early",
    f"The run stopped early: the backend had not returned {_SECONDS_PAST_TIMEOUT:g} s after the timeout of "
    "every request in flight. It blocks, or it ignores cancellation.",
    "Have generate await its I/O, or measure a blocking client with from_function.",
)


class Engine(Protocol):
    async def run(self) -> None: ...


class OwnLoop:
    """A new loop in a new thread, which leaves the caller's loop and signal handlers alone."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._outcome: Future[None] = Future()
        self._cancel: Callable[[], object] = lambda: None
        self._is_stopping = False

    def stop(self) -> None:
        """Cancel the run. Any thread may call it, at any time."""
        self._is_stopping = True
        with suppress(RuntimeError):  # the loop has just closed
            self._cancel()

    def run(self) -> None:
        """Run the engine, and raise what it raises. If it is stuck, its thread is left behind."""
        thread = threading.Thread(target=self._host, name="llmperf engine", daemon=True)
        thread.start()
        # Ticks are counted and not timed, so that a suspended process does not look stuck.
        stopping_for = overdue_for = 0.0
        while not wait([self._outcome], _TICK).done:
            if not isinstance(session := self._engine, Session):  # workers watch their own loops
                continue
            stopping_for += _TICK if self._is_stopping else 0.0
            overdue_for = overdue_for + _TICK if session.is_overdue else 0.0
            if stopping_for > (_SECONDS_TO_CANCEL if session.is_sending else _SECONDS_TO_CLOSE):
                return session.end(INTERRUPTED)
            if overdue_for > _SECONDS_PAST_TIMEOUT:
                self.stop()
                return session.end(_STUCK)
        thread.join(_SECONDS_TO_CANCEL)  # closing the loop waits for a backend's own threads
        self._outcome.result()

    def _host(self) -> None:
        runner = asyncio.Runner(loop_factory=_new_loop)
        try:
            self._outcome.set_result(runner.run(self._main()))
        except BaseException as error:
            self._outcome.set_exception(error)
        finally:
            runner.close()

    async def _main(self) -> None:
        with anyio.CancelScope() as scope:
            loop = asyncio.get_running_loop()
            self._cancel = lambda: loop.call_soon_threadsafe(scope.cancel)
            if not self._is_stopping:
                await self._engine.run()


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.ProactorEventLoop()
    import uvloop

    return uvloop.new_event_loop()
