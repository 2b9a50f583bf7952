"""Makes a backend of any function that yields a reply's text."""

import inspect
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from contextlib import suppress

import anyio
import anyio.to_thread

from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._core.protocols import FORMS, Backend, Form
from llmperf_sdk._core.reply import Reply, is_sealed, log_behind
from llmperf_sdk._core.request import Request

Pieces = Iterable[str | None] | AsyncIterable[str | None]
Answer = Callable[[Request], Pieces | Awaitable[Pieces]]


def from_function(answer: Answer, *, name: str | None = None, form: Form = "text") -> Backend:
    """Return a backend that calls ``answer(request)``: a generator of a reply's text, sync or async.

    A sync one runs in a thread for each request in flight, and each piece is timed there. A function that
    returns one whole string gives a latency, and no time to first token. Ending is success; raising fails
    the request.

    Args:
        name: what results call it. The default is the function's name.
        form: "chat" if the prompt ends up in a chat template, so that exact lengths count the template too.
    """
    if not callable(answer):
        raise ConfigError(f"from_function takes a function of a request, not {type(answer).__name__}")
    check_choice("form", form, FORMS)
    return _FunctionBackend(answer, name or getattr(answer, "__name__", type(answer).__name__), form)


class _FunctionBackend:
    def __init__(self, answer: Answer, name: str, form: Form) -> None:
        self._answer, self.name, self.form = answer, name, form
        self._is_async = inspect.isasyncgenfunction(answer) or inspect.iscoroutinefunction(answer)

    async def generate(self, request: Request, reply: Reply) -> None:
        def call() -> object:
            reply.sent()
            returned = self._answer(request)
            return returned if _needs_the_loop(returned) else _read(returned, reply)

        returned = call() if self._is_async else await _in_thread(call)
        if isinstance(returned, Awaitable):
            returned = await returned
        if isinstance(returned, AsyncIterable):
            await _read_async(returned, reply)
        elif isinstance(returned, str):
            _read(returned, reply)
        elif returned is not _READ:
            await _in_thread(lambda: _read(returned, reply))

    def __repr__(self) -> str:
        return f"<backend of the function {self.name}>"


_READ = object()


def _needs_the_loop(returned: object) -> bool:
    return isinstance(returned, Awaitable | AsyncIterable)


async def _in_thread(work: Callable[[], object]) -> object:
    # The shared limiter has 40 threads, and a wait for one would be the service's latency.
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))


def _read(pieces: object, reply: Reply) -> object:
    """Report a whole reply, or a blocking stream. It stops at the next piece after a timeout."""
    if isinstance(pieces, str):
        log_behind(reply).streamed = False
        pieces = [pieces]
    if not isinstance(pieces, Iterable):
        raise TypeError(f"the function must yield or return text, and it returned {type(pieces).__name__}")
    stream: Iterator[object] = iter(pieces)
    try:
        for piece in stream:
            arrived = time.perf_counter()
            if is_sealed(reply):
                break
            with reply.event(arrived):
                _report(piece, reply)
    finally:
        if inspect.isgenerator(stream):
            stream.close()
    reply.finish("stop")
    return _READ


async def _read_async(pieces: AsyncIterable[object], reply: Reply) -> None:
    try:
        async for piece in pieces:
            _report(piece, reply)
    finally:
        if inspect.isasyncgen(pieces):
            with suppress(RuntimeError):  # it yielded again while it was being closed
                await pieces.aclose()
    reply.finish("stop")


def _report(piece: object, reply: Reply) -> None:
    """Report a piece. Clients give None or empty text for events that hold no output."""
    if not isinstance(piece, str | None):
        raise TypeError(f"the function must yield text, and it yielded {type(piece).__name__}")
    if piece:
        reply.text(piece)
