"""A run that goes on in the background, while its caller watches it, stops it or waits for it."""

import math
import threading
import time
from collections.abc import Generator
from concurrent.futures import Future, wait
from typing import Any, Self

import anyio

from llmperf_sdk._core.engine.loop import OwnLoop
from llmperf_sdk._core.engine.messages import INTERRUPTED
from llmperf_sdk._core.engine.options import Progress
from llmperf_sdk._core.errors import attach_result, check_amount, explain
from llmperf_sdk._core.mask import masking_errors
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._result import Result, as_result
from llmperf_sdk._run.parts import RunParts

_RUNNING = Finding(
    "running",
    "The run goes on. Requests in flight, slow ones above all, are missing.",
    "Decide by the job's result.",
)
_SIGNAL_SECONDS = 0.2  # a signal may land on another thread, and not end a wait
_POLL_SECONDS = 0.01


class Job:
    """A run in the background, from ``start``. Any thread may use it.

    ``await job`` waits as ``result`` does, on asyncio or Trio. Cancelling that wait leaves the run going.
    Leaving a ``with`` or ``async with`` block stops the run, and waits for it.
    """

    def __init__(self, parts: RunParts) -> None:
        self._parts = parts
        self._loop = OwnLoop(parts.engine)
        self._outcome: Future[Result] = Future()
        threading.Thread(target=self._work, name="llmperf job", daemon=True).start()

    @property
    def done(self) -> bool:
        """Whether the run has ended, so that ``result`` does not wait."""
        return self._outcome.done()

    @property
    def progress(self) -> Progress:
        """How far the run has come."""
        return self._parts.recorder.progress()

    def snapshot(self) -> Result:
        """Return the result so far, which has the finding "running" and never changes. It copies no record.

        After the end it is the result. If the run could not begin, it is empty, and a finding says why.
        """
        if not self.done:
            return as_result(self._parts.recorder.snapshot(_RUNNING))
        if (error := self._outcome.exception()) is None:
            return self._outcome.result()
        message = f"The run stopped early: {explain(error)}."
        return as_result(self._parts.recorder.snapshot(Finding("stopped_early", message, "Mend that.")))

    def stop(self) -> None:
        """End the run early, without waiting for that. Requests in flight are recorded as cancelled."""
        self._loop.stop()

    def result(self, timeout: float | None = None) -> Result:
        """Wait for the end, and return the result or raise what kept the run from starting.

        After ``timeout`` seconds it raises TimeoutError, and the run goes on.
        """
        if timeout is not None:
            check_amount("timeout", timeout, zero=True)
        self._wait(math.inf if timeout is None else timeout)
        if not self.done:
            raise TimeoutError(f"the run had not ended after {timeout:g} s")
        return self._outcome.result()

    def __await__(self) -> Generator[Any, None, Result]:
        yield from self._wait_async().__await__()
        return self._outcome.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        self._wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.stop()
        with anyio.CancelScope(shield=True):
            await self._wait_async()

    def __repr__(self) -> str:
        now = self.progress
        return f"<Job, {'done' if self.done else 'running'}: {now.succeeded} ok, {now.failed} failed>"

    def _wait(self, seconds: float = math.inf) -> None:
        give_up_at = time.monotonic() + seconds
        while not self.done and (left := give_up_at - time.monotonic()) > 0:
            wait([self._outcome], min(left, _SIGNAL_SECONDS))

    async def _wait_async(self) -> None:
        while not self.done:
            await anyio.sleep(_POLL_SECONDS)

    def _work(self) -> None:
        parts = self._parts
        try:
            try:
                with masking_errors(parts.mask):
                    self._loop.run()
            finally:
                while parts.callbacks.are_finishing():
                    time.sleep(0.001)
        except BaseException as error:
            parts.finish(error)
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(parts.finish() or as_result(parts.recorder.snapshot(INTERRUPTED)))


def result_or_interrupt(job: Job) -> Result:
    """Wait for a job. On Ctrl-C, stop it, and raise with what was measured as the exception's ``result``."""
    try:
        job._wait()
    except BaseException as interrupt:
        try:
            job.stop()
            job._parts.callbacks.hurry()
            job._wait()
        except BaseException as second_interrupt:
            attach_result(second_interrupt, _measured_by(job))
            raise
        attach_result(interrupt, _measured_by(job))
        raise
    return job.result()


def _measured_by(job: Job) -> Result | None:
    recorder = job._parts.recorder
    return as_result(recorder.snapshot(INTERRUPTED)) if recorder.has_begun else None
