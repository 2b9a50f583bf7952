"""Decodes one HTTP response into a reply, without I/O. Both transports feed it, so they cannot disagree."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from llmperf_sdk._errors import explain
from llmperf_sdk._protocols import Reply
from llmperf_sdk._protocols.reply import ErrorKind
from llmperf_sdk.http._framing import Event, Lines, ServerSentEvents, WholeBody
from llmperf_sdk.http._limits import retry_after
from llmperf_sdk.http._secrets import Mask, secrets_in

if TYPE_CHECKING:
    from llmperf_sdk.http._backend import HTTPBackend

MAX_REPLY_BYTES = 512 * 2**20
LINGER = 0.25
"""Seconds to wait for the body to end after the end marker. Past that, the connection is given up."""
_ERROR_BODY_BYTES = 64 * 1024
_QUOTED_CHARS = 400


class Exchange:
    def __init__(self, dialect: "HTTPBackend", reply: Reply) -> None:
        self._dialect = dialect
        self._reply = reply
        self.transcript = reply._transcript
        self.transcript.sent = None
        self.over = False
        """Nothing more that arrives can matter."""
        self._framing: Lines | None = None
        self._unframed = b""
        self._inflater: zlib._Decompress | None = None
        self._headers: Mapping[str, str] = {}
        self._refused = False
        self._received = 0
        self._last_arrival: float | None = None

    def head(self, status: int, headers: Mapping[str, str]) -> None:
        """Header names are in lower case."""
        self.transcript.http_status = status
        self._headers = headers
        self._refused = not 200 <= status < 300
        if self._refused:
            self.transcript.retry_after = retry_after(headers) if status in (429, 503, 529) else None
            self.transcript.rate_limited = status in (429, 529) or self.transcript.retry_after is not None
        encoding = headers.get("content-encoding", "identity").lower()
        if encoding in ("gzip", "deflate"):
            self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        elif encoding != "identity" and not self._refused:
            self._fail("protocol", f"the reply is compressed with {encoding}, which was not asked for")
        try:
            self._dialect.read_headers(headers, self._reply)
        except Exception as error:
            self._blame(error, b"the headers")

    def feed(
        self, data: bytes, arrival: float, blind_since: float | None = None, exact: bool = False
    ) -> None:
        """One read. ``exact`` says that ``arrival`` is the kernel's stamp, and not when we got to it."""
        if self.over:
            return
        transcript = self.transcript
        previous, transcript.arrival, self._last_arrival = self._last_arrival, arrival, arrival
        try:
            events = self._frame(data)
        except (ValueError, zlib.error) as error:
            return self._fail("protocol", f"the reply cannot be read: {error}")
        if blind_since is None:
            return self._decode(events)
        # The kernel merges packets that wait, and keeps the later stamp: only the last event is sure of it.
        doubtful = len(events) - (exact and bool(events) and _ends_with(data, events[-1][0]))
        chunks = len(transcript.chunk_times)
        self._decode(events[:doubtful])
        if len(transcript.chunk_times) > chunks or not (exact or transcript.streamed):
            transcript.note_lag(max(blind_since, previous or blind_since), arrival)
        self._decode(events[doubtful:])

    def end(self, arrival: float, broken: str | None = None) -> None:
        """The body is complete, or else ``broken`` says how it broke off."""
        transcript = self.transcript
        transcript.ended = arrival
        if self._refused:
            self._fail("http", self._refusal())
            self._note_overload(self._unframed)
        elif not self.over and self._framing:
            transcript.arrival = self._last_arrival
            early = "the stream ended in the middle of an event" if transcript.streamed else None
            self._decode(self._framing.close(), unterminated=broken or early)
        if broken:
            transcript.cut("connection" if transcript.http_status is None else "truncated", broken)
        elif self._framing is None:
            transcript.cut("protocol", f"HTTP {transcript.http_status} came with an empty body")
        elif self._dialect.ends_with_body and not transcript.failure:
            self._reply.finish()
        self.settle()

    def settle(self) -> None:
        """The last word, also on a reply that a timeout or a cancellation kept from its end."""
        transcript = self.transcript
        if transcript.finished and not (transcript.chunk_times or transcript.finish_reason):
            transcript.fail("protocol", "the reply ended with no output and no finish reason")
        if transcript.failure:
            transcript.failure = transcript.failure[0], self._mask(transcript.failure[1])
        self.over = True

    def _frame(self, data: bytes) -> list[Event]:
        if self._inflater:
            data = self._inflater.decompress(data, MAX_REPLY_BYTES // 8)
            if self._inflater.unconsumed_tail:
                raise ValueError(f"one read inflates to over {MAX_REPLY_BYTES // 8 >> 20} MiB")
        self._received += len(data)
        if self._received > MAX_REPLY_BYTES:
            raise ValueError(f"it is over the limit of {MAX_REPLY_BYTES >> 20} MiB")
        if self._framing is None:
            data = self._unframed = (self._unframed + data).lstrip()
            if self._refused:
                self.over = len(data) > _ERROR_BODY_BYTES
                return []
            if not (first := data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1]):
                return []
            self._framing = self._choose_framing(first)
        return self._framing.feed(data) if data else []

    def _choose_framing(self, first_byte: bytes) -> Lines:
        """By what came, not by what was asked for: servers ignore ``stream``, and gateways answer in HTML."""
        if self._dialect.stream and self._dialect.framing == "ndjson":
            return Lines()
        if first_byte in b"{[<":
            self.transcript.streamed = False
            return WholeBody()
        return ServerSentEvents()

    def _decode(self, events: list[Event], *, unterminated: str | None = None) -> None:
        """``unterminated`` is what to say if an event turns out to be only a part of one."""
        transcript, dialect = self.transcript, self._dialect
        read = dialect.read_body if type(self._framing) is WholeBody else dialect.read_event
        for data, is_error in events:
            if self.over:
                return
            transcript.chunk_open = False
            try:
                if is_error:
                    self._reply.fail(self._message_in(data) or "the server sent an error event")
                self.over = is_error or bool(read(data, self._reply))
                if transcript.failure:
                    self.over = True
                    self._note_overload(data)
            except Exception as error:
                if unterminated and isinstance(error, ValueError):  # half an event is how a cut stream looks
                    transcript.cut("truncated", unterminated)
                else:
                    self._blame(error, data)

    def _note_overload(self, data: bytes) -> None:
        with suppress(ValueError, RecursionError):
            self.transcript.rate_limited |= self._dialect.is_overload(msgspec.json.decode(data))

    def _blame(self, error: Exception, data: bytes) -> None:
        if isinstance(error, ValueError | RecursionError):
            self._fail("protocol", f"the server sent something malformed ({error}): {self._quote(data)}")
        else:
            self._fail("adapter", f"the adapter raised {explain(error)}, on reading {self._quote(data)}")

    def _fail(self, kind: ErrorKind, message: str) -> None:
        self.transcript.fail(kind, message)
        self.over = True

    def _refusal(self) -> str:
        status = self.transcript.http_status or 0
        if 300 <= status < 400:
            target = self._headers.get("location", "").partition("?")[0]
            return f"HTTP {status}: redirects are not followed; use the new address as the URL: {target}"
        return f"HTTP {status}: {self._message_in(self._unframed)}".removesuffix(": ")

    def _message_in(self, body: bytes) -> str:
        try:
            return self._quote(self._dialect.error_message(msgspec.json.decode(body)).encode())
        except (ValueError, RecursionError):
            return self._quote(body)

    def _mask(self, text: str) -> str:
        """A server may echo a credential that only this request carried."""
        return Mask(secrets_in(self._reply.request.extra_body), ())(self._dialect.mask(text))

    def _quote(self, data: bytes) -> str:
        # Masked before it is cut short, or half a key could remain.
        text = " ".join(self._mask(data[: 2 * _ERROR_BODY_BYTES].decode(errors="replace")).split())
        return text if len(text) <= _QUOTED_CHARS else f"{text[:_QUOTED_CHARS]}..."


def _ends_with(read: bytes, event: bytes) -> bool:
    """False if a comment or the start of another event follows, since the stamp is then that one's."""
    read, event = read.rstrip(), event.rstrip()
    return read.endswith(event) or event.endswith(read)
