"""One HTTP/1.1 connection of the tuned transport. httptools parses, and TLS runs over memory buffers."""

import asyncio
import socket
import ssl
import time
from contextlib import suppress
from typing import Any, Self

import httptools

from llmperf_sdk.http._exchange import LINGER, Exchange
from llmperf_sdk.http._poller import Poller
from llmperf_sdk.http._stamps import CONTROL_BYTES, Packets, request_stamps

_READ_BYTES = 65536
_MAX_HEAD_BYTES = 2**20
_MAX_UNDECODED_READS = 64


class _Tls:
    """An SSL socket would do the reading itself, and lose the kernel's stamps."""

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self.closed = False

    async def handshake(self, poller: Poller, sock: socket.socket) -> None:
        loop = poller.loop
        while True:
            poller.catch_up()  # a wave of handshakes takes longer than the gap between two tokens
            with suppress(ssl.SSLWantReadError):
                self._session.do_handshake()
                return await loop.sock_sendall(sock, self._outgoing.read())
            await loop.sock_sendall(sock, self._outgoing.read())
            if not (data := await loop.sock_recv(sock, _READ_BYTES)):
                raise ConnectionError("the server hung up during the TLS handshake")
            self._incoming.write(data)

    def encrypt(self, data: bytes) -> bytes:
        self._session.write(data)
        return self._outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        self._incoming.write(data)
        plain = b""
        try:
            while not self.closed and (self._incoming.pending or self._session.pending()):
                plain += (record := self._session.read(_READ_BYTES))
                self.closed = not record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.closed = True
        return plain


class _Response:
    """httptools calls the ``on_`` methods."""

    def __init__(self) -> None:
        self.body: list[bytes] = []
        self.on_body = self.body.append
        self.parser = httptools.HttpResponseParser(self)

    def expect(self) -> None:
        """Before each request."""
        self.headers: dict[str, str] = {}
        self.head_bytes = 0
        self.status: int | None = None
        self.complete = False
        self.reusable = False

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("a second response")

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status is None:
            key, text = name.decode("latin-1").lower(), value.decode("latin-1").strip()
            self.headers[key] = f"{self.headers[key]}, {text}" if key in self.headers else text

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.status = status
        else:
            self.headers.clear()

    def on_message_complete(self) -> None:
        self.complete = self.status is not None
        self.reusable = self.complete and self.parser.should_keep_alive()

    @property
    def ends_at_close(self) -> bool:
        return self.status is not None and not {"content-length", "transfer-encoding"} & self.headers.keys()


class Connection:
    def __init__(self, sock: socket.socket, tls: _Tls | None, poller: Poller) -> None:
        self._sock = sock
        self._tls = tls
        self._poller = poller
        self._packets = Packets(sock)
        self._response = _Response()
        self.is_open = True
        self._unsent = memoryview(b"")
        self._exchange: Exchange | None = None
        self._reads: list[tuple[bytes, float, float | None, bool]] = []
        self._lingering: asyncio.Handle | None = None
        poller.watch(sock, self)

    @classmethod
    async def open(cls, address: Any, context: ssl.SSLContext | None, host: str, poller: Poller) -> Self:
        family, kind, protocol, _, target = address
        sock = socket.socket(family, kind, protocol)
        try:
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            request_stamps(sock)
            await poller.loop.sock_connect(sock, target)
            tls = _Tls(context, host) if context else None
            if tls:
                await tls.handshake(poller, sock)
            return cls(sock, tls, poller)
        except BaseException:
            poller.loop.remove_reader(sock)
            poller.loop.remove_writer(sock)
            sock.close()
            raise

    async def request(self, message: bytes, exchange: Exchange) -> bool:
        """False if the connection closed without a byte of reply."""
        if not self.is_open:  # the server hung up as soon as it had accepted
            return False
        self._exchange = exchange
        response = self._response
        response.expect()
        self._done: asyncio.Future[str | None] = self._poller.loop.create_future()
        self._unsent = memoryview(self._tls.encrypt(message) if self._tls else message)
        exchange.transcript.sent = self._latest = time.perf_counter()
        self._write()
        try:
            broken = await self._done
            self._poller.catch_up(exchange.transcript.clock)
        except asyncio.CancelledError:
            self.read(None)
            raise
        finally:
            self.decode()
            self._exchange = None
            if self._lingering:
                self._lingering.cancel()
                self._lingering = None
            if self._unsent or not response.reusable:
                self.close()
        if response.head_bytes:
            exchange.end(self._latest, broken)
        return bool(response.head_bytes)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            if self._unsent:
                self._poller.loop.remove_writer(self._sock.fileno())
            self._poller.forget(self._sock)
            self._sock.close()
            del self._response.parser  # a cycle, which would wait for the garbage collector

    def _write(self, waited: bool = False) -> None:
        try:
            self._unsent = self._unsent[self._sock.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:  # the read side tells what happened, and may still hold an early refusal
            self._unsent = self._unsent[:0]
        if self._unsent and not waited:
            self._poller.loop.add_writer(self._sock.fileno(), self._write, True)
        elif waited and not self._unsent:
            self._poller.loop.remove_writer(self._sock.fileno())

    def read(self, blind_since: float | None) -> None:
        """Receive, stamp and queue. Decoding comes later."""
        try:
            raw, control, _, _ = self._sock.recvmsg(_READ_BYTES, CONTROL_BYTES)
            data = self._tls.decrypt(raw) if self._tls else raw
        except BlockingIOError:
            return
        except OSError as error:
            return self._hang_up(f"the connection broke during the reply ({error.strerror})")
        self._packets.reads += 1
        if data:
            if self._exchange is None or self._response.complete:
                return self._hang_up(None)  # nobody asked for this
            stamp = self._poller.stamps.arrival(control, self._latest)
            self._latest = stamp or time.perf_counter()
            if blind_since is not None and stamp is not None and not self._packets.may_have_merged():
                blind_since = None
            self._parse(self._exchange, data, blind_since, exact=stamp is not None)
        if not raw or (self._tls and self._tls.closed):
            orderly = self._exchange is not None and self._response.ends_at_close
            self._hang_up(None if orderly else "the connection closed before the reply was complete")

    def _parse(self, exchange: Exchange, data: bytes, blind_since: float | None, exact: bool) -> None:
        response = self._response
        had_head = response.status is not None
        fault = None
        try:
            response.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            fault = f"the reply is not valid HTTP: {error}"
        if not had_head:
            response.head_bytes += len(data)
            if response.status is not None:
                exchange.head(response.status, response.headers)
            elif fault or response.head_bytes > _MAX_HEAD_BYTES:
                fault = fault or "the reply's headers are over the limit of 1 MiB"
                exchange.transcript.fail("protocol", fault)
        if response.body:
            if not self._reads:
                self._poller.decode_later(self)
            self._reads.append((b"".join(response.body), self._latest, blind_since, exact))
            response.body.clear()
            if len(self._reads) >= _MAX_UNDECODED_READS:
                self.decode()
        if response.complete:
            self._finish(None)
        if fault:
            self._hang_up(fault)
        elif exchange.over:  # the headers alone can settle it
            self.decode()

    def decode(self) -> None:
        if not (exchange := self._exchange):
            return
        reads, self._reads = self._reads, []
        for read in reads:
            exchange.feed(*read)
        if exchange.over and not self._lingering and not self._done.done():
            exchange.end(self._latest)
            self._lingering = self._poller.loop.call_later(LINGER, self._finish, None)

    def _hang_up(self, broken: str | None) -> None:
        self.close()
        if self._exchange and not self._done.done():
            self._latest = time.perf_counter()
            self._finish(broken)

    def _finish(self, broken: str | None) -> None:
        if not self._done.done():
            self._done.set_result(broken)
