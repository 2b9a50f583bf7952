"""One HTTP/1.1 connection of the tuned transport. httptools parses, and TLS runs over memory buffers."""

import asyncio
import socket
import ssl
from contextlib import suppress
from typing import Self

import httptools

from llmperf_sdk.http._connect import connect, discard
from llmperf_sdk.http._decoder import LINGER, ResponseDecoder
from llmperf_sdk.http._poller import Poller
from llmperf_sdk.http._reads import Reads
from llmperf_sdk.http._steady import SHORTEST_GAP
from llmperf_sdk.http._timestamps import CONTROL_BYTES, Packets
from llmperf_sdk.http._unread import RESET_SECONDS, reset_follows

_READ_BYTES = 65536
_MAX_HEAD_BYTES = 2**20
_MAX_UNDECODED_READS = 64
# A reply's first and last chunks are read at once, and one too short to have a middle is read so throughout.
_FIRST_CHUNKS, _LAST_CHUNKS, _FEWEST_STEADY_CHUNKS = 3, 2, 8
_NOTHING = memoryview(b"")
_NEVER = 2**30 - 1


class _Tls:
    """Runs TLS over memory buffers. An SSL socket would read for itself, and lose the kernel's timestamps."""

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        context.set_alpn_protocols(["http/1.1"])  # the caller's context may have been used for HTTP/2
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
    """Collects one response at a time. httptools calls the ``on_`` methods."""

    def __init__(self) -> None:
        self.body: list[bytes] = []
        self.on_body = self.body.append
        self.parser = httptools.HttpResponseParser(self)

    def expect(self) -> None:
        """Get ready for the next response."""
        self.headers: dict[str, str] = {}
        self.head_bytes = 0
        self.status: int | None = None
        self.is_chunked = False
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
            self.status, self.is_chunked = status, self.headers.get("transfer-encoding") == "chunked"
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
        self._unsent = _NOTHING
        self._was_used = self._was_reset = False
        self._half_closed: socket.socket | None = None
        self.request_was_unread = True
        """Whether the server surely did not read the last request, which may then be sent again."""
        self._decoder: ResponseDecoder | None = None
        self._reads = Reads()
        self._chunks = self._review_at = 0
        self._is_steady = False
        self._latest = 0.0
        self._lingering: asyncio.Handle | None = None
        poller.watch(sock, self)

    @classmethod
    async def open(cls, host: str, port: int, context: ssl.SSLContext | None, poller: Poller) -> Self:
        sock = await connect(host, port)
        try:
            tls = _Tls(context, host) if context else None
            if tls:
                await tls.handshake(poller, sock)
            return cls(sock, tls, poller)
        except BaseException:
            discard(sock)
            raise

    async def request(self, head: bytes, body: bytes, decoder: ResponseDecoder) -> bool:
        """Send a request and read its reply. Return False if the connection closed without a byte of one."""
        if not self.is_open:  # the server hung up as soon as it had accepted
            return False
        self._decoder, is_reused, self._was_used = decoder, self._was_used, True
        response = self._response
        response.expect()
        self._chunks, self._review_at = 0, _FIRST_CHUNKS
        self._done: asyncio.Future[str | None] = self._poller.loop.create_future()
        self._unsent = memoryview(self._tls.encrypt(head + body) if self._tls else head + body)
        decoder.log.sent = self._latest = self._poller.now()
        decoder.log.decode_now = self.decode
        self.write(waited=False)
        try:
            broken = await self._done
            self._poller.catch_up(decoder.log.clock)
            if not response.head_bytes and is_reused:
                self.request_was_unread = await self._was_unread(decoder.log.sent)
        except asyncio.CancelledError:
            self.read(None)
            raise
        finally:
            self.decode()
            self._end_steadiness()
            self._decoder = decoder.log.decode_now = None
            if self._half_closed:
                self._half_closed.close()
            if self._lingering:
                self._lingering.cancel()
                self._lingering = None
            if self._unsent or not response.reusable:
                self.close()
        if response.head_bytes:
            decoder.end(self._latest, broken)
        return bool(response.head_bytes)

    async def _was_unread(self, sent: float) -> bool:
        if self._was_reset:
            return self._latest - sent < RESET_SECONDS
        return self._half_closed is not None and await reset_follows(self._half_closed)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._end_steadiness()
            self._poller.forget(self._sock)
            self._sock.close()
            del self._response.parser  # a cycle, which would wait for the garbage collector

    def write(self, waited: bool = True) -> None:
        """Send as much of the request as the socket takes."""
        try:
            # An empty slice would keep the whole message in memory.
            self._unsent = self._unsent[self._sock.send(self._unsent) :] or _NOTHING
        except BlockingIOError:
            pass
        except OSError:  # the read side tells what happened, and may still hold an early refusal
            self._unsent, self._was_reset = _NOTHING, True
        if bool(self._unsent) != waited:
            self._poller.watch_writing(self._sock, not waited)

    def read(self, stalled_since: float | None) -> None:
        """Receive, stamp and queue. Decoding comes later."""
        try:
            raw, control, _, _ = self._sock.recvmsg(_READ_BYTES, CONTROL_BYTES)
            data = self._tls.decrypt(raw) if self._tls else raw
        except BlockingIOError:
            return
        except OSError as error:
            self._was_reset = True
            return self._hang_up(f"the connection broke during the reply ({error.strerror})")
        self._packets.reads += 1
        if data:
            response, previous = self._response, self._latest
            if self._decoder is None or response.complete:
                return self._hang_up(None)  # nobody asked for this
            stamp = self._poller.stamps.arrival(control, previous)
            self._latest = stamp or self._poller.now()
            was_chunked, body, fault = response.is_chunked, response.body, None
            had_head = was_chunked or response.status is not None
            try:
                response.parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                fault = f"the reply is not valid HTTP: {error}"
            chunks = len(body)
            if stalled_since is not None and stamp is not None:
                # A server writes a chunk at once, so a read of just one has merged with nothing.
                is_one_chunk = was_chunked and chunks == 1 and data.endswith(body[0], 0, -2)
                if is_one_chunk or not self._packets.may_have_merged():
                    stalled_since = None
            if not had_head:
                fault = self._take_head(self._decoder, len(data), fault)
            if chunks:
                reads = self._reads
                if not (queued := len(reads.data)):
                    self._poller.decode_later(self)
                if stalled_since is not None:
                    reads.doubts[queued] = stalled_since, stamp is not None
                reads.data.append(body.pop() if chunks == 1 else b"".join(body))
                reads.arrivals.append(self._latest)
                self._chunks += chunks
                if chunks > 1:
                    body.clear()
                    if self._is_steady and stalled_since is None:  # it comes in bursts
                        self._end_steadiness()
                if self._chunks >= self._review_at:
                    self._review((stamp - previous) / chunks if stamp and was_chunked else 0.0)
                if queued >= _MAX_UNDECODED_READS:
                    self.decode()
            if response.complete:
                self._finish(None)
            if fault:
                self._hang_up(fault)
            elif self._decoder.over:  # the headers alone can settle it
                self.decode()
        if not raw or (self._tls and self._tls.closed):
            orderly = self._decoder is not None and self._response.ends_at_close
            self._hang_up(None if orderly else "the connection closed before the reply was complete")

    def _take_head(self, decoder: ResponseDecoder, size: int, fault: str | None) -> str | None:
        """Hand on the head if this read completed it, and return what is wrong with the reply."""
        response = self._response
        response.head_bytes += size
        if response.status is not None:
            decoder.head(response.status, response.headers)
        elif fault or response.head_bytes > _MAX_HEAD_BYTES:
            fault = fault or "the reply's headers are over the limit of 1 MiB"
            decoder.log.fail("protocol", fault)
        return fault

    def _review(self, gap: float) -> None:
        """Decide whether the stream is read on a timer from here, and when to decide again."""
        assert self._decoder
        middle_ends = (self._decoder.expected_tokens or 0) - _LAST_CHUNKS
        if self._is_steady or middle_ends - self._chunks < _FEWEST_STEADY_CHUNKS:
            self._review_at = _NEVER
            self._end_steadiness()
        elif gap >= SHORTEST_GAP and not self._unsent and self._poller.read_on_a_timer(self._sock):
            self._is_steady, self._review_at = True, middle_ends
        else:
            self._review_at = self._chunks + max(1, self._chunks // 4)

    def _end_steadiness(self) -> None:
        if self._is_steady:
            self._is_steady, self._review_at = False, _NEVER
            self._poller.read_at_once(self._sock)

    def decode(self) -> None:
        if not (decoder := self._decoder):
            return
        if self._reads.data:
            reads, self._reads = self._reads, Reads()
            decoder.feed_all(reads)
        if decoder.over and not self._lingering and not self._done.done():
            decoder.end(self._latest)
            self._lingering = self._poller.loop.call_later(LINGER, self._finish, None)

    def _hang_up(self, broken: str | None) -> None:
        if self.is_open and self._decoder and not (self._response.head_bytes or self._done.done()):
            with suppress(OSError):
                self._half_closed = self._sock.dup()
        self.close()
        if self._decoder and not self._done.done():
            self._latest = self._poller.now()
            self._finish(broken)

    def _finish(self, broken: str | None) -> None:
        if not self._done.done():
            self._done.set_result(broken)
