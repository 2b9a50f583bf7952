"""Sends one request through a backend, and retries it."""

import asyncio
import socket
from random import Random

import anyio
import anyio.lowlevel

from llmperf_sdk._core.clock import Clock, running_asyncio_loop
from llmperf_sdk._core.engine.budget import Budget
from llmperf_sdk._core.engine.feeder import PreparedRequest
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.engine.timeouts import RequestTimeout
from llmperf_sdk._core.errors import explain
from llmperf_sdk._core.protocols import Backend
from llmperf_sdk._core.reply import Reply, seal
from llmperf_sdk._core.reply_log import ReplyLog
from llmperf_sdk._core.results.build import DueRequest

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 8.0
_TIMER_ERROR = 0.001
_MAX_CAUSES = 8


async def attempt(
    backend: Backend,
    due: DueRequest,
    prepared: PreparedRequest,
    clock: Clock,
    timeout: float,
    shared: RequestTimeout | None = None,
) -> ReplyLog:
    """Send a request once, and leave the outcome on ``due``, also when the run is cancelled.

    ``shared`` is a stream's reusable timeout of the same length.
    """
    due.request, due.status = prepared.request, "cancelled"
    limit = shared or anyio.move_on_after(timeout)
    with limit:
        due.log = log = ReplyLog(clock)
        log.streamed = getattr(backend, "stream", True) is not False
        reply = Reply(log, prepared.request, prepared.prepared)
        try:
            await backend.generate(prepared.request, reply)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
                raise
            # A worker thread of the adapter's may see the timeout first, and raise it as its own.
            if not (isinstance(error, asyncio.CancelledError) and limit.cancel_called):
                _record_exception(log, error)
        finally:
            seal(reply)
            log.response_id = reply.response_id
            reply.state = None  # it may refer back to the reply
            if log.ended is None:
                log.ended = clock.now()
    await anyio.lowlevel.checkpoint_if_cancelled()  # the backend may have swallowed the run's cancellation
    deadline = log.began + timeout
    if limit.cancel_called:
        log.time_out(deadline - _TIMER_ERROR, timeout)
    elif (log.ended or deadline) > deadline:  # it blocked the loop, so that no timer ran
        log.time_out(deadline, timeout)
    due.status = log.close()
    return log


def _record_exception(log: ReplyLog, error: BaseException) -> None:
    if _is_connection_error(error):
        log.cut("connection", f"the connection failed: {explain(error)}")
    else:
        log.fail("adapter", f"the adapter raised {explain(error)}")


def _is_connection_error(error: BaseException | None, depth: int = 0) -> bool:
    """Tell whether an error is a ConnectionError, or a client library's own error for one."""
    if error is None or depth > _MAX_CAUSES:
        return False
    if isinstance(error, BaseExceptionGroup):
        return all(_is_connection_error(inner, depth + 1) for inner in error.exceptions)
    # A built-in error that merely came up while another was handled is the adapter's own mistake.
    is_builtin = type(error).__module__ == "builtins"
    cause = error.__cause__ or (None if is_builtin else error.__context__)
    return isinstance(error, ConnectionError | socket.gaierror) or _is_connection_error(cause, depth + 1)


def _is_being_cancelled() -> bool:
    """Tell whether this task is cancelled. An adapter's own cancelled future raises the same error."""
    task = asyncio.current_task() if running_asyncio_loop() else None
    return task is not None and task.cancelling() > 0


async def retry(
    backend: Backend,
    due: DueRequest,
    prepared: PreparedRequest,
    began: float,
    plan: RunPlan,
    budget: Budget | None,
) -> ReplyLog:
    """Send a failed request again. Its timeout covers all attempts, and the waits between them."""
    log = due.log
    assert log
    clock, ends_at = log.clock, began + plan.options["timeout"]
    while log.failure and len(due.earlier_errors) < plan.options["retries"] and is_retryable(log):
        # The spread keeps requests that failed together from coming back together.
        backoff = min(_FIRST_BACKOFF * 2 ** min(len(due.earlier_errors), 8), _LONGEST_BACKOFF)
        wait = backoff * Random(due.number).uniform(0.5, 1) if log.retry_after is None else log.retry_after
        if clock.now() + wait >= ends_at or (budget and not budget.reserve(due.number, prepared)):
            break
        await clock.sleep_until(clock.now() + wait)
        due.earlier_errors += (log.failure[1],)
        due.retry_time = clock.now() - began
        log = await attempt(backend, due, prepared, clock, plan.options["timeout"] - due.retry_time)
        if budget:
            budget.settle(due.number, prepared, log)
    return log


def is_retryable(log: ReplyLog) -> bool:
    kind, _ = log.failure or (None, None)
    if log.should_retry is not None:
        return log.should_retry
    return log.rate_limited or kind in ("connection", "truncated")
