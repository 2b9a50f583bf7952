"""Runs one request through a backend."""

import asyncio
from random import Random

import anyio

from llmperf_sdk._engine.feeder import Planned
from llmperf_sdk._engine.options import Options
from llmperf_sdk._engine.timeouts import Limit
from llmperf_sdk._engine.transcribe import Job
from llmperf_sdk._errors import explain
from llmperf_sdk._protocols import Backend, Reply
from llmperf_sdk._protocols.clock import Clock, running_asyncio_loop
from llmperf_sdk._protocols.reply import Transcript

_PASSING_STATUSES = (408, 500, 502, 503, 504)
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 8.0


async def attempt(
    backend: Backend, job: Job, planned: Planned, clock: Clock, timeout: float, shared: Limit | None = None
) -> Transcript:
    """Leaves the outcome on the job, also when the run is cancelled. ``shared`` has the same timeout."""
    job.request, job.status = planned.request, "cancelled"
    limit = shared or anyio.move_on_after(timeout)
    with limit:
        job.transcript = transcript = Transcript(clock)
        transcript.streamed = getattr(backend, "stream", True) is not False
        reply = Reply(transcript, planned.request, planned.prepared)
        try:
            await backend.generate(planned.request, reply)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
                raise
            # A worker thread of the adapter's may see the timeout first, and raise it as its own.
            if not (isinstance(error, asyncio.CancelledError) and limit.cancel_called):
                transcript.fail("adapter", f"the adapter raised {explain(error)}")
        finally:
            job.response_id, reply.state = reply.response_id, None  # the state may refer back to the reply
            if transcript.ended is None:
                transcript.ended = clock.now()
    if limit.cancel_called:
        stage = "connecting" if transcript.sent is None else f"after {len(transcript.chunk_times)} chunks"
        transcript.cut("timeout", f"timed out at {timeout:g} s, {stage}")
    if not transcript.finished:
        chunks = len(transcript.chunk_times)
        transcript.fail("truncated", f"the reply was cut: it stopped after {chunks} chunks")
    job.status = "failed" if transcript.failure else "ok"
    return transcript


def _is_being_cancelled() -> bool:
    """An adapter that awaits a cancelled future of its own raises CancelledError too."""
    task = asyncio.current_task() if running_asyncio_loop() else None
    return task is not None and task.cancelling() > 0


async def retry(backend: Backend, job: Job, planned: Planned, began: float, options: Options) -> Transcript:
    """After a failed attempt. The request's timeout covers all of them, and the waits between."""
    transcript = job.transcript
    assert transcript
    clock, ends_at = transcript.clock, began + options.timeout
    while transcript.failure and len(job.earlier_errors) < options.retries and _may_pass(transcript):
        # The spread keeps requests that failed together from coming back together.
        backoff = min(_FIRST_BACKOFF * 2 ** min(len(job.earlier_errors), 8), _LONGEST_BACKOFF)
        wait = (
            backoff * Random(job.number).uniform(0.5, 1)
            if transcript.retry_after is None
            else transcript.retry_after
        )
        if clock.now() + wait >= ends_at:
            break
        await clock.sleep_until(clock.now() + wait)
        job.earlier_errors += (transcript.failure[1],)
        job.retry_time = clock.now() - began
        transcript = await attempt(backend, job, planned, clock, options.timeout - job.retry_time)
    return transcript


def _may_pass(transcript: Transcript) -> bool:
    kind, _ = transcript.failure or (None, None)
    return (
        transcript.rate_limited
        or transcript.http_status in _PASSING_STATUSES
        or kind in ("connection", "truncated")
    )
