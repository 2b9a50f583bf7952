"""Starts a run: ``arun`` on the caller's event loop, and ``run`` and ``start`` on one of their own."""

import importlib
from typing import Unpack

import anyio
import anyio.lowlevel

from llmperf_sdk._core.engine.options import RunOptions, spell_out_options
from llmperf_sdk._core.loads import Load
from llmperf_sdk._core.mask import masking_errors
from llmperf_sdk._core.protocols import Backend, Workload
from llmperf_sdk._result import Result
from llmperf_sdk._run.job import Job, result_or_interrupt
from llmperf_sdk._run.parts import RunParts


@spell_out_options
def run(backend: Backend, workload: Workload, load: Load, **options: Unpack[RunOptions]) -> Result:
    """Measure a backend. It works in any thread and in a notebook, and returns even if every request fails.

    Sending stops at ``requests`` or ``duration``, whichever comes first, and requests in flight then finish.
    On Ctrl-C, the KeyboardInterrupt's ``result`` attribute holds what was measured, or None.
    """
    return result_or_interrupt(Job(RunParts(backend, workload, load, options, None)))


@spell_out_options
def start(backend: Backend, workload: Workload, load: Load, **options: Unpack[RunOptions]) -> Job:
    """Begin to measure a backend as ``run`` does, and return at once. Bad options raise here.

    The run has an event loop of its own. Async callbacks run on the caller's loop, if it has one.
    """
    importlib.import_module("numpy")  # else the first snapshot would import it while requests are timed
    try:
        callers_loop = anyio.lowlevel.current_token()
    except RuntimeError:  # no loop runs in this thread
        callers_loop = None
    return Job(RunParts(backend, workload, load, options, callers_loop))


@spell_out_options
async def arun(backend: Backend, workload: Workload, load: Load, **options: Unpack[RunOptions]) -> Result:
    """Measure a backend as ``run`` does, on the caller's event loop: asyncio or Trio.

    If it is cancelled, the cancellation's ``result`` attribute holds what was measured, or None.
    """
    parts = RunParts(backend, workload, load, options, anyio.lowlevel.current_token())
    try:
        with masking_errors(parts.mask):
            await parts.engine.run()
        await _let_callbacks_finish(parts)
    except BaseException as error:
        parts.callbacks.hurry()
        try:
            with anyio.CancelScope(shield=True):
                await _let_callbacks_finish(parts)
        finally:
            parts.finish(error)
        raise
    result = parts.finish()
    assert result is not None
    return result


async def _let_callbacks_finish(parts: RunParts) -> None:
    while parts.callbacks.are_finishing():
        await anyio.sleep(0.001)
