"""The tuned transport: direct HTTP/1.1 and HTTPS on asyncio, stamped by the kernel where it can be."""

import ssl
import sys
from collections import defaultdict

from llmperf_sdk._core.clock import running_asyncio_loop
from llmperf_sdk.http._connection import Connection
from llmperf_sdk.http._decoder import ResponseDecoder
from llmperf_sdk.http._endpoint import Origin, connect_failure
from llmperf_sdk.http._message import Destination
from llmperf_sdk.http._poller import Poller
from llmperf_sdk.http._timestamps import keep_stamping, stamps_arrive

_NO_REPLY = "the connection closed before any reply"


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
    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._poller = Poller()
        self._stamping = keep_stamping()
        self._has_stamps = False
        self._idle = defaultdict[Origin, list[Connection]](list)

    async def check_timestamps(self) -> None:
        """Wait for the kernel to start its timestamps, or find that it gives none."""
        self._has_stamps = self._stamping is not None and await stamps_arrive()

    def describe(self) -> dict[str, object]:
        return {"transport": "tuned", "timestamps": "kernel" if self._has_stamps else "process"}

    async def close(self) -> None:
        self._poller.close()
        if self._stamping:
            self._stamping.close()

    async def send(self, destination: Destination, body: bytes, decoder: ResponseDecoder) -> None:
        log, idle = decoder.log, self._idle[destination.origin]
        head = b"%b%d\r\n\r\n" % (destination.head, len(body))
        self._poller.catch_up(log.clock)
        while idle:
            connection = idle.pop()
            if connection.is_open:
                if await self._send_on(idle, connection, head, body, decoder):
                    return
                if not connection.request_was_unread:
                    return decoder.end(log.clock.now(), _NO_REPLY)
                log.reconnected, log.sent = True, None
                break
        began = log.clock.now()
        try:
            connection = await Connection.open(*destination.origin[1:], self._tls, self._poller)
        except OSError as error:
            return log.fail(*connect_failure(error, destination.url))
        log.connect_time = log.clock.now() - began
        self._poller.catch_up(log.clock)
        if not await self._send_on(idle, connection, head, body, decoder):
            decoder.end(log.clock.now(), _NO_REPLY)

    async def _send_on(
        self,
        idle: list[Connection],
        connection: Connection,
        head: bytes,
        body: bytes,
        decoder: ResponseDecoder,
    ) -> bool:
        """Send on this connection. Return False if it closed without a byte of reply."""
        answered = await connection.request(head, body, decoder)
        if connection.is_open:
            idle.append(connection)
        return answered
