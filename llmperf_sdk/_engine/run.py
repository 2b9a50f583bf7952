"""The two ways in: ``arun`` on the caller's event loop, and ``run`` on one of its own."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from os import PathLike
from typing import TypeVar

import anyio

from llmperf_sdk._engine.options import Options, Progress
from llmperf_sdk._engine.session import Session
from llmperf_sdk._plan.loads import Load
from llmperf_sdk._protocols import Backend, Workload
from llmperf_sdk._results.objective import Objective
from llmperf_sdk._results.prices import Prices
from llmperf_sdk._results.result import Result

T = TypeVar("T")


async def arun(
    backend: Backend,
    workload: Workload,
    load: Load,
    *,
    requests: int | None = None,
    duration: float | None = None,
    warmup: int = 0,
    timeout: float = 600,
    objectives: Iterable[Objective | str] = (),
    prices: Prices | None = None,
    out: str | PathLike[str] | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Result:
    """As ``run``, on the caller's event loop: asyncio or Trio."""
    options = Options(load, requests, duration, warmup, timeout, objectives, prices, out, progress)
    return await Session(backend, workload, options).run()


def run(
    backend: Backend,
    workload: Workload,
    load: Load,
    *,
    requests: int | None = None,
    duration: float | None = None,
    warmup: int = 0,
    timeout: float = 600,
    objectives: Iterable[Objective | str] = (),
    prices: Prices | None = None,
    out: str | PathLike[str] | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Result:
    """Measure a backend. It works in any thread and in a notebook, and returns even if every request fails.

    Args:
        requests: stop after this many measured requests.
        duration: stop sending after this many seconds, counted from the end of warm-up and ramp.
            With both, whichever comes first. Requests in flight then finish.
        warmup: requests to send first, on top of ``requests``. They are kept in ``warmup_records``.
        timeout: seconds for one request, connecting included.
        objectives: limits to judge the run by, such as "ttft.p99 <= 500ms".
        prices: for a million tokens, {"input": ..., "output": ...}, or for the deployment, {"hour": ...}.
        out: a new file, to which records are appended as they finish.
        progress: called five times a second and at the end, from a helper thread.

    On Ctrl-C, the KeyboardInterrupt's ``result`` attribute holds what was measured, or None.
    """
    options = Options(load, requests, duration, warmup, timeout, objectives, prices, out, progress)
    session = Session(backend, workload, options)
    try:
        return run_blocking(session.run)
    except KeyboardInterrupt as interrupt:
        interrupt.result = session.result  # type: ignore[attr-defined]
        raise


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
