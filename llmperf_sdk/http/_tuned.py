"""The tuned transport: direct HTTP/1.1 and HTTPS on asyncio, stamped by the kernel where it can be."""

import asyncio
import socket
import ssl
import sys
from collections.abc import Mapping
from typing import Any

import anyio
import httpx

from llmperf_sdk._protocols.clock import running_asyncio_loop
from llmperf_sdk.http._connection import Connection
from llmperf_sdk.http._endpoint import connect_failure, origin
from llmperf_sdk.http._exchange import Exchange
from llmperf_sdk.http._poller import Poller
from llmperf_sdk.http._stamps import KERNEL_STAMPS, keep_stamping


def why_not_tuned(*, proxy: bool, http2: bool, client: bool) -> str | None:
    obstacles = {
        "a proxy": proxy,
        "HTTP/2": http2,
        "a supplied client": client,
        "Trio": running_asyncio_loop() is None,
        "Windows": sys.platform == "win32",
    }
    return next((obstacle for obstacle, present in obstacles.items() if present), None)


class TunedTransport:
    def __init__(self, headers: Mapping[str, str], tls: ssl.SSLContext | None) -> None:
        self._headers = headers
        self._tls = tls
        self._poller = Poller()
        self._stamping = keep_stamping()
        self._idle: list[Connection] = []
        self._addresses: list[Any] = []
        self._resolving = anyio.Lock(fast_acquire=True)

    def aim(self, url: httpx.URL) -> None:
        self._url = url
        headers = {"host": url.netloc.decode(), **self._headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._head = b"POST %b HTTP/1.1\r\n%bcontent-length: " % (url.raw_path, lines.encode())

    def describe(self) -> dict[str, object]:
        return {"transport": "tuned", "timestamps": "kernel" if KERNEL_STAMPS else "process"}

    async def close(self) -> None:
        self._poller.close()
        if self._stamping:
            self._stamping.close()

    async def send(self, body: bytes, exchange: Exchange) -> None:
        transcript = exchange.transcript
        message = b"%b%d\r\n\r\n%b" % (self._head, len(body), body)
        self._poller.catch_up(transcript.clock)
        while self._idle:
            connection = self._idle.pop()
            if connection.is_open:
                if await self._send_on(connection, message, exchange):
                    return
                transcript.reconnected, transcript.sent = True, None
                break
        began = transcript.clock.now()
        try:
            connection = await self._connect()
        except OSError as error:
            return transcript.fail(*connect_failure(error, self._url))
        transcript.connect_time = transcript.clock.now() - began
        self._poller.catch_up(transcript.clock)
        if not await self._send_on(connection, message, exchange):
            exchange.end(transcript.clock.now(), "the connection closed before any reply")

    async def _send_on(self, connection: Connection, message: bytes, exchange: Exchange) -> bool:
        """False if the connection closed without a byte of reply."""
        answered = await connection.request(message, exchange)
        if connection.is_open:
            self._idle.append(connection)
        return answered

    async def _connect(self) -> Connection:
        _, host, port = origin(self._url)
        if not self._addresses:
            async with self._resolving:
                self._addresses = self._addresses or await _resolve(host, port)
        errors = []
        for address in tuple(self._addresses):
            try:
                connection = await Connection.open(address, self._tls, host, self._poller)
            except ssl.SSLError:
                raise
            except OSError as error:
                errors.append(error)
            else:
                if errors:  # "localhost" often names an IPv6 address that nothing listens on
                    self._addresses.sort(key=lambda known: known != address)
                return connection
        # An address that this machine has no route to says less than one that refused.
        raise next((error for error in errors if isinstance(error, ConnectionError)), errors[-1])


async def _resolve(host: str, port: int) -> list[Any]:
    try:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        return list(await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM))
