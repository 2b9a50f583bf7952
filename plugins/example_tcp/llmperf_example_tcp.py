"""A plugin for a protocol that is not HTTP, with tickets that expire, and a workload of exact lengths.

Each frame is a letter, a length of four bytes and a JSON value. The client sends L (log in with a key) or
G (generate, with a ticket). The server sends K (a ticket), T (tokens), D (done) or E (an error).
"""

import json
import struct
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from random import Random
from typing import Any

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

import llmperf_sdk as lp

HEAD = struct.Struct(">cI")
_MAX_FRAME_BYTES = 2**24
_STATUSES = {"busy": 503, "denied": 401}


def frame(letter: bytes, value: object) -> bytes:
    body = json.dumps(value).encode()
    return HEAD.pack(letter, len(body)) + body


class Connection:
    def __init__(self, stream: ByteStream) -> None:
        self.stream, self._reader = stream, BufferedByteReceiveStream(stream)

    async def exchange(self, message: bytes) -> AsyncIterator[tuple[bytes, Any]]:
        """Send a frame, and yield the answer's. The engine retries a ConnectionError, if it is asked to."""
        try:
            await self.stream.send(message)
            letter = b"T"
            while letter == b"T":
                letter, size = HEAD.unpack(await self._reader.receive_exactly(HEAD.size))
                if size > _MAX_FRAME_BYTES:
                    raise ConnectionError("the server does not speak this protocol")
                yield letter, json.loads(await self._reader.receive_exactly(size))
        except (anyio.IncompleteRead, anyio.BrokenResourceError) as error:
            raise ConnectionError("the server hung up") from error


class Frames:
    """The backend. It holds only settings, so that runs can share it and workers can be sent a copy."""

    name = "frames"

    def __init__(self, *, port: int, host: str = "127.0.0.1", api_key: str = "") -> None:
        self.host, self.port, self.api_key = host, port, api_key
        self.mask = lp.Mask(api_key)

    def describe(self) -> dict[str, object]:
        return {"url": f"tcp://{self.host}:{self.port}"}

    def prepare(self, request: lp.Request) -> None:
        if not isinstance(request.prompt, str) or request.tools or request.constraint or request.stop:
            raise lp.ConfigError("this protocol takes only a text prompt and an output length")

    async def generate(self, request: lp.Request, reply: lp.Reply) -> None:
        async with lp.inner_session(self) as session:  # only a backend that wraps this one comes here
            await session.generate(request, reply)

    @asynccontextmanager
    async def session(self) -> AsyncIterator["_Session"]:
        session = _Session(self)
        try:
            yield session
        finally:
            for connection in session.idle:
                await anyio.aclose_forcefully(connection.stream)


class _Session(Frames):
    """One run's connections and ticket."""

    def __init__(self, backend: Frames) -> None:
        vars(self).update(vars(backend))
        self.idle: list[Connection] = []
        self._ticket, self._renew_at, self._renewing = "", 0.0, anyio.Lock()

    async def generate(self, request: lp.Request, reply: lp.Reply) -> None:
        connection = (
            self.idle.pop() if self.idle else Connection(await anyio.connect_tcp(self.host, self.port))
        )
        try:
            if await self._has_ticket(connection, reply):
                await self._stream(connection, request, reply)
        except BaseException:
            await anyio.aclose_forcefully(connection.stream)
            raise
        self.idle.append(connection)

    async def _has_ticket(self, connection: Connection, reply: lp.Reply) -> bool:
        async with self._renewing:
            if time.monotonic() >= self._renew_at:
                async for letter, value in connection.exchange(frame(b"L", self.api_key)):
                    if letter == b"E":
                        _fail(reply, value)
                        continue
                    self.mask.add(value["ticket"])
                    self._ticket, self._renew_at = value["ticket"], time.monotonic() + value["seconds"] / 2
            return time.monotonic() < self._renew_at

    async def _stream(self, connection: Connection, request: lp.Request, reply: lp.Reply) -> None:
        message = frame(
            b"G", {"ticket": self._ticket, "prompt": request.prompt, "limit": request.output_tokens}
        )
        reply.sent()  # connecting and logging in are no part of the server's latency
        tokens = 0
        async for letter, value in connection.exchange(message):
            if letter == b"T":
                tokens += len(value)
                with reply.event():
                    for text in value:
                        reply.text(text)
                    reply.usage(output_tokens=tokens)
            elif letter == b"D":
                reply.note(replica=value["replica"])
                reply.finish(value["reason"], prompt_tokens=value["prompt_tokens"])
            else:
                _fail(reply, value)


def _fail(reply: lp.Reply, error: dict[str, Any]) -> None:
    reply.fail(error["message"], http_status=_STATUSES.get(error["code"]), retry_after=error.get("wait"))


class Questions:
    """A workload of questions about a document, each padded to an exact length."""

    name = "questions"
    generates_prompts = True
    source_files = ()

    def __init__(self, prompt_tokens: int = 256, output_tokens: int = 16) -> None:
        self._prompt_tokens, self._output_tokens = prompt_tokens, output_tokens

    def describe(self) -> dict[str, object]:
        return {"prompt_tokens": self._prompt_tokens, "output_tokens": self._output_tokens}

    def requests(self, context: lp.Context) -> Iterator[lp.Request]:
        random = Random(context.seed)
        while True:
            question = f"{random.randrange(10**9)}: what does this document say?"
            request = lp.Request(question, output_tokens=self._output_tokens, cache_salt=context.cache_salt)
            yield context.fit(request, tokens=self._prompt_tokens)


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    return {"frames": Frames}


@lp.hookimpl
def llmperf_workloads() -> dict[str, Callable[..., lp.Workload]]:
    return {"questions": Questions}
