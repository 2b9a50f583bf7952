"""Calls the caller's ``progress`` and ``on_record``, each from a thread of its own."""

import asyncio
import inspect
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import anyio
import anyio.from_thread
from anyio.lowlevel import EventLoopToken

from llmperf_sdk._core.engine.options import RunOptions
from llmperf_sdk._core.engine.recorder import Recorder
from llmperf_sdk._core.engine.threads import BackgroundThread
from llmperf_sdk._core.errors import explain
from llmperf_sdk._core.protocols import Finding

_PROGRESS_EVERY, _RECORDS_EVERY = 0.2, 0.05
_SECONDS_FOR_A_RECORD = 5.0
_SECONDS_IN_A_HURRY = 1.0
_UNAFFECTED = "The measurement is unaffected."


class _Caller:
    """Calls a callback from one thread. An async one runs on the caller's loop, or else on a private one."""

    def __init__(self, loop: EventLoopToken | None = None) -> None:
        self._loop = loop
        self._private = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def call(self, callback: Callable[..., object], *arguments: object) -> None:
        if not inspect.isawaitable(returned := callback(*arguments)):
            return
        if self._loop:
            try:
                return anyio.from_thread.run(_wait_for, returned, token=self._loop)
            except anyio.RunFinishedError:
                self._loop = None
        self._private.run(_wait_for(returned))

    def close(self) -> None:
        self._private.close()


async def _wait_for(returned: Awaitable[Any]) -> None:
    await returned


def wait_in_thread(returned: Awaitable[Any]) -> None:
    """Await a callback from blocking code. The calling thread may have a loop running, as in a notebook."""
    with ThreadPoolExecutor(1, "llmperf callback") as thread:
        thread.submit(asyncio.run, _wait_for(returned)).result()


class Callbacks:
    def __init__(self, options: RunOptions, recorder: Recorder, loop: EventLoopToken | None) -> None:
        self._recorder, self._loop = recorder, loop
        self._progress, self._on_record = options["progress"], options["on_record"]
        self._progress_thread = BackgroundThread("progress", self._report_progress)
        self._records_thread = BackgroundThread("on_record", self._hand_over_records)
        self._handed_over = 0
        self._last_returned_at = 0.0
        self._ended_at = self._give_up_at = math.inf
        if self._progress:
            self._progress_thread.start()
        if self._on_record:
            self._records_thread.start()

    def hurry(self) -> None:
        """Wait only a moment more for the callbacks, and then drop the calls that are left."""
        self._give_up_at = min(self._give_up_at, time.perf_counter() + _SECONDS_IN_A_HURRY)

    def are_finishing(self) -> bool:
        """Have the callbacks make their last calls, and tell whether to wait for them still."""
        now = time.perf_counter()
        self._ended_at = min(self._ended_at, now)
        self._progress_thread.stopping.set()
        self._records_thread.stopping.set()
        if self._progress_thread.is_alive() and now < self._ended_at + _SECONDS_IN_A_HURRY:
            return True
        is_stuck = now > max(self._ended_at, self._last_returned_at) + _SECONDS_FOR_A_RECORD
        if self._records_thread.is_alive() and not is_stuck and now < self._give_up_at:
            return True
        if self._on_record and self._handed_over < (total := len(self._recorder.records)):
            message = (
                f"The run did not wait for on_record, which had taken {self._handed_over} of {total} records."
            )
            self._recorder.report(Finding("on_record_failed", message, _UNAFFECTED))
        return False

    def _report_progress(self) -> None:
        assert self._progress
        caller, stopping = _Caller(self._loop), False
        try:
            while not stopping:
                stopping = self._progress_thread.rest(_PROGRESS_EVERY)
                if self._recorder.has_begun:
                    caller.call(self._progress, self._recorder.progress())
        except BaseException as error:
            message = f"The progress callback raised {explain(error)}, and was not called again."
            self._recorder.report(Finding("progress_failed", message, _UNAFFECTED))
        finally:
            caller.close()

    def _hand_over_records(self) -> None:
        assert self._on_record
        caller, records, stopping = _Caller(self._loop), self._recorder.records, False
        while not stopping:
            stopping = self._records_thread.rest(_RECORDS_EVERY)
            while self._handed_over < len(records) and time.perf_counter() < self._give_up_at:
                try:
                    caller.call(self._on_record, records.in_stored_order(self._handed_over))
                except BaseException as error:
                    message = f"on_record raised {explain(error)}. It was still called for later records."
                    self._recorder.report(Finding("on_record_failed", message, _UNAFFECTED))
                self._handed_over += 1
                self._last_returned_at = time.perf_counter()
                self._records_thread.yield_gil()
        caller.close()
