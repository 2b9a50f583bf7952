"""Opens a run's backend, and any of the SDK's own backends that it turns out to wrap."""

import threading
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

import anyio
from attrs import Factory, define

from llmperf_sdk._core.abilities import OpensSessions, describe, opens_sessions
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.mask import Mask, include
from llmperf_sdk._core.protocols import Backend

_MAX_INNER_SESSIONS = 64  # a wrapper may build a new backend for each request
_entered: set[int] = set()
_entering = threading.Lock()


@asynccontextmanager
async def opened(backend: Backend) -> AsyncIterator[Backend]:
    """Set a backend up for one run, and yield what serves the run."""
    if opens_sessions(backend):
        async with backend.session() as session:
            yield session
    elif isinstance(backend, AbstractAsyncContextManager):
        with _entering:
            if id(backend) in _entered:
                raise ConfigError(
                    f"another run is using this {type(backend).__name__}, and the first to end would close "
                    "it. Give each run its own, or give it a session() method"
                )
            _entered.add(id(backend))
        try:
            async with backend:
                yield backend
        finally:
            _entered.remove(id(backend))
    else:
        yield backend


def setup_requests_of(backend: object) -> tuple[str, ...]:
    with suppress(Exception):  # a backend that cannot describe itself any more must not cost the run
        return tuple(map(str, describe(backend).get("setup_requests", ())))
    return ()


@define
class _Inner:
    backend: OpensSessions
    opening: anyio.CancelScope = Factory(anyio.CancelScope)
    is_settled: anyio.Event = Factory(anyio.Event)
    session: Any = None
    error: Exception | None = None


class InnerSessions:
    """Opens each wrapped backend's session at its first request, and keeps it while the run lasts."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self.setup_requests: list[str] = []
        """Those of the sessions that have closed."""

    @asynccontextmanager
    async def hosting(self) -> AsyncIterator[None]:
        """Serve the requests that are sent inside this block."""
        self._open: dict[int, _Inner] = {}
        self._closing = anyio.Event()
        async with anyio.create_task_group() as self._tasks:
            token = _hosting.set(self)
            try:
                yield
            finally:
                _hosting.reset(token)
                self._closing.set()
                for inner in self._open.values():
                    if inner.session is None:
                        inner.opening.cancel()

    async def session_of(self, backend: OpensSessions) -> Any:
        """Return the backend's session, or None if too many are open."""
        if (inner := self._open.get(id(backend))) is None:
            if len(self._open) == _MAX_INNER_SESSIONS:
                return None
            inner = self._open[id(backend)] = _Inner(backend)
            include(self._mask, backend)
            self._tasks.start_soon(self._hold, inner)
        if inner.session is None:
            await inner.is_settled.wait()
        if inner.error:
            raise inner.error
        return inner.session

    async def _hold(self, inner: _Inner) -> None:
        """Keep a session open. It has a task of its own, since it outlasts the request that needed it."""
        with inner.opening:
            try:
                async with inner.backend.session() as inner.session:
                    inner.is_settled.set()
                    try:
                        await self._closing.wait()
                    finally:
                        self.setup_requests += setup_requests_of(inner.session)
            except Exception as error:
                inner.error = error
                del self._open[id(inner.backend)]  # the next request tries again
                inner.is_settled.set()


_hosting: ContextVar[InnerSessions | None] = ContextVar("inner_sessions", default=None)


@asynccontextmanager
async def inner_session(backend: Any) -> AsyncIterator[Any]:
    """Yield a backend's ``session()`` for one request, when another backend that wraps it has called it.

    The run opens it at the first request and keeps it to the end. Its mask then applies to the run, and
    its set-up requests are listed.
    """
    run = _hosting.get()
    if run and (kept := await run.session_of(backend)) is not None:
        yield kept
        return
    async with backend.session() as session:
        yield session
    if run:
        run.setup_requests += setup_requests_of(session)
