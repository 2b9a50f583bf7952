"""HTTP/1.1 for the simulated server, and the loop that plays the batching model in real time."""

import asyncio
import socket
import time
from http import HTTPStatus
from typing import cast

import httptools
import msgspec

from llmperf_sdk.testing._api import Api, ErrorResponse
from llmperf_sdk.testing._generations import Generation

_TIMER_RESOLUTION = 0.001


async def serve(listener: socket.socket, api: Api) -> None:
    batcher, work = api.generations.batcher, asyncio.Event()
    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: _Connection(api, work), sock=listener, backlog=4096):
        while await work.wait():
            while batcher.running or batcher.waiting:
                deadline = (step := batcher.begin_step()).end
                # The loop's timers round up to a millisecond, so the thread sleeps the last one itself.
                await asyncio.sleep(deadline - time.monotonic() - _TIMER_RESOLUTION)
                if (rest := deadline - time.monotonic()) > 0:
                    time.sleep(rest)
                api.generations.end_step(step)
            work.clear()


class _Connection(asyncio.Protocol):
    def __init__(self, api: Api, work: asyncio.Event) -> None:
        self.api, self.work = api, work
        self.parser = httptools.HttpRequestParser(self)
        self.job: Generation | None = None
        self.keep_alive = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.job:
            self.api.generations.cancel(self.job)

    def data_received(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keep_alive = False
            self._respond_json(ErrorResponse(400, f"bad HTTP/1.1 request: {error}").body, 400)

    def on_message_begin(self) -> None:
        self.url, self.body = b"", bytearray()

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        arrived = time.monotonic()  # before tokenizing, whose real cost then hides inside the modelled one
        if self.job:  # a pipelined request: the two replies would interleave
            self.transport.close()
            return
        self.keep_alive = self.parser.should_keep_alive()
        route = (self.parser.get_method() + b" " + self.url.partition(b"?")[0]).decode("latin-1")
        try:
            self._route(route, bytes(self.body), arrived)
        except ErrorResponse as error:
            self._respond_json(error.body, error.status)

    def _route(self, route: str, data: bytes, arrived: float) -> None:
        match route:
            case "POST /v1/chat/completions" | "POST /v1/completions":
                body = self.api.parse(data)
                write = self._write_chunk if body.stream else self._respond
                self.job = self.api.submit(body, "/chat/" in route, arrived, write)
                if body.stream:
                    self._write(self._head(200, "text/event-stream", "transfer-encoding: chunked"), False)
                self.work.set()
            case "POST /v1/embeddings" | "POST /v1/rerank":
                self.job = self.api.submit_batch(
                    self.api.parse(data), "rerank" in route, arrived, self._respond
                )
                self.work.set()
            case "POST /tokenize":
                self._respond_json(self.api.tokenize(self.api.parse(data)))
            case "GET /v1/models":
                self._respond_json(self.api.models())
            case "GET /health":
                self._respond_json({"status": "ok"})
            case "GET /metrics":
                self._respond(self.api.metrics().encode(), kind="text/plain; version=0.0.4")
            case _:
                raise ErrorResponse(404, f"no such route: {route}")

    def _head(self, status: int, kind: str, framing: str) -> bytes:
        return (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: {kind}\r\n{framing}\r\n"
            f"connection: {'keep-alive' if self.keep_alive else 'close'}\r\n\r\n"
        ).encode()

    def _respond_json(self, body: object, status: int = 200) -> None:
        self._respond(msgspec.json.encode(body), status=status)

    def _respond(
        self, data: bytes, last: bool = True, *, status: int = 200, kind: str = "application/json"
    ) -> None:
        self._write(self._head(status, kind, f"content-length: {len(data)}") + data, last)

    def _write_chunk(self, data: bytes, last: bool) -> None:
        self._write(b"%x\r\n%b\r\n%b" % (len(data), data, b"0\r\n\r\n" if last else b""), last)

    def _write(self, data: bytes, last: bool) -> None:
        if self.transport.is_closing():
            return
        self.transport.write(data)
        if self.job and self.job.done:
            self.job = None
        if last and not self.keep_alive:
            self.transport.close()
