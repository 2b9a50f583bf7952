"""Event loops and processes that the engine may call its own."""

import asyncio
import gc
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

import anyio

T = TypeVar("T")


def tune_process() -> None:
    """For the command line and for workers. Never for a caller's process."""
    gc.freeze()  # a full collection over transformers' objects stalls the loop for tens of milliseconds
    gc.set_threshold(50_000)  # requests in flight come and go by the thousand, and are not garbage
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def run_blocking(work: Callable[[], Awaitable[T]]) -> T:
    """Run on a new loop in a new thread, which leaves the caller's loop and signal handlers alone."""
    outcome: Future[T] = Future()
    interrupted = threading.Event()
    cancellers: list[Callable[[], object]] = []

    async def main() -> T | None:
        with anyio.CancelScope() as scope:
            loop = asyncio.get_running_loop()
            cancellers.append(lambda: loop.call_soon_threadsafe(scope.cancel))
            if not interrupted.is_set():
                return await work()
        return None

    def host() -> None:
        try:
            with asyncio.Runner(loop_factory=_new_loop) as runner:
                value = runner.run(main())
            outcome.set_result(value)  # type: ignore[arg-type]
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=host, name="llmperf engine", daemon=True)
    thread.start()
    try:
        while not outcome.done():
            wait([outcome], timeout=0.2)  # a signal may land on another thread, and not end this wait
    except BaseException:
        interrupted.set()
        for cancel in cancellers:
            with suppress(RuntimeError):  # the loop has just closed
                cancel()
        raise
    finally:
        thread.join()
    return outcome.result()


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.ProactorEventLoop()
    import uvloop

    return uvloop.new_event_loop()
