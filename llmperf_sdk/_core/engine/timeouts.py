"""Times requests out. A timer and a cancel scope for each would be a sixth of the cost of sending it."""

from typing import Any

import anyio

from llmperf_sdk._core.clock import Clock


class Timeouts:
    """Watches all requests from one task. All have the same timeout, so the oldest runs out first."""

    def __init__(self, clock: Clock, seconds: float) -> None:
        self.now, self.seconds = clock.now, seconds
        self.deadlines: dict[RequestTimeout, float] = {}
        self._clock = clock

    async def enforce(self) -> None:
        while True:
            limit, deadline = next(iter(self.deadlines.items()), (None, self.now() + max(self.seconds, 1e-6)))
            await self._clock.sleep_until(deadline)
            if limit and self.deadlines.get(limit) == deadline:
                del self.deadlines[limit]
                limit.cancel()


class RequestTimeout:
    """Acts as ``move_on_after`` for one task's requests, with a scope that stays open between them.

    The task must call ``close`` before it leaves any scope that it was in at first use.
    """

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._scope: anyio.CancelScope | None = None
        self.cancel_called = False

    def __enter__(self) -> None:
        timeouts, self.cancel_called = self._timeouts, False
        self._scope = self._scope or anyio.CancelScope().__enter__()
        timeouts.deadlines[self] = timeouts.now() + timeouts.seconds

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        self._timeouts.deadlines.pop(self, None)
        return (self.cancel_called or kind is not None) and self.close(kind, error, traceback)

    def cancel(self) -> None:
        assert self._scope
        self.cancel_called = True
        self._scope.cancel()

    def close(self, kind: Any = None, error: Any = None, traceback: Any = None) -> bool:
        scope, self._scope = self._scope, None
        return bool(scope and scope.__exit__(kind, error, traceback))
