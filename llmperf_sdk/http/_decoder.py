"""Decodes one HTTP response into a reply, without I/O. Both transports feed it, so they cannot disagree."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import httpx
import msgspec

from llmperf_sdk._core.errors import explain
from llmperf_sdk._core.mask import Mask, mask_of
from llmperf_sdk._core.reply import Reply, log_behind
from llmperf_sdk._core.reply_log import ErrorKind, is_passing
from llmperf_sdk._core.text import fix_surrogates
from llmperf_sdk.http._bulk import ReadPlain, take_plain
from llmperf_sdk.http._dialect import Dialect
from llmperf_sdk.http._endpoint import credential_headers
from llmperf_sdk.http._framing import (
    Event,
    Lines,
    MalformedAfter,
    PluginFraming,
    ServerSentEvents,
    WholeBody,
)
from llmperf_sdk.http._message import with_body
from llmperf_sdk.http._reads import Reads
from llmperf_sdk.http._refusals import OUT_OF_CREDIT, retry_after, tells_of_passing_fault

MAX_REPLY_BYTES = 512 * 2**20
LINGER = 0.25
"""Seconds to wait for the body to end after the end marker. Past that, the connection is given up."""
_ERROR_BODY_BYTES = 64 * 1024
_QUOTED_CHARS = 400


class ResponseDecoder:
    def __init__(
        self, dialect: Dialect, credentials: Mask, reply: Reply, read_plain: ReadPlain | None
    ) -> None:
        self._read_plain = read_plain
        self.expected_tokens = reply.request.output_tokens
        self._credentials = credentials
        self._dialect = dialect
        self._reply = reply
        self.log = log_behind(reply)
        if self.log.chunk_times and self.log.first_sent is None:  # a wrapper sends again for the same reply
            self.log.first_sent = self.log.sent
        self.log.sent = self.log.arrival = None
        self.over = False
        """Nothing more that arrives can matter."""
        self._sent: tuple[httpx.URL, Mapping[str, str]] | None = None
        self._signatures: Sequence[str] = ()
        self._framing: Lines | PluginFraming | None = None
        self._unframed = b""
        self._inflater: zlib._Decompress | None = None
        self._headers: Mapping[str, str] = {}
        self._refused = False
        self._received = 0

    def note_sent(self, url: httpx.URL, headers: Mapping[str, str], signatures: Sequence[str] = ()) -> None:
        """Take note of a URL and headers that may hold credentials of this request alone."""
        self._sent, self._signatures = (url, headers), signatures

    def as_response(self) -> httpx.Response | None:
        """Return what an auth is shown of the response: its head, and the body of a refusal."""
        if (status := self.log.http_status) is None:
            return None
        head = httpx.Response(
            status, headers=[(n.encode(), value.encode()) for n, value in self._headers.items()]
        )
        return with_body(head, self._unframed if self._refused else b"")

    def take_back(self) -> None:
        """Forget a refusal, since the request goes again with new credentials."""
        log = self.log
        log.failure = log.http_status = log.retry_after = log.should_retry = log.ended = None
        log.rate_limited = False

    def head(self, status: int, headers: Mapping[str, str]) -> None:
        """Take the response's status and headers, whose names are in lower case."""
        self.log.http_status = status
        self._headers = headers
        self._refused = not 200 <= status < 300
        if self._refused:
            self.log.retry_after = retry_after(headers) if status in (429, 503, 529) else None
            self.log.rate_limited = (
                self._dialect.refuses_for_load(status, headers) or self.log.retry_after is not None
            )
            told = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
            self.log.should_retry = (is_passing(status) or status == 429 or None) if told is None else told
        encoding = (headers.get("content-encoding") or "identity").lower()
        if encoding in ("gzip", "deflate"):
            self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        elif encoding != "identity" and not self._refused:
            self._fail("protocol", f"the reply is compressed with {encoding}, which was not asked for")
        for name in self._dialect.keep_headers:
            if name in headers:
                self.log.notes[name] = headers[name]
        try:
            self._dialect.read_headers(headers, self._reply)
        except Exception as error:
            self._blame(error, b"the headers")

    def feed(
        self, data: bytes, arrival: float, stalled_since: float | None = None, exact: bool = False
    ) -> None:
        """Take one read of the body. ``exact`` says that ``arrival`` is the kernel's timestamp."""
        if self.over:
            return
        log = self.log
        previous, log.arrival = log.arrival, arrival
        try:
            events = self._frame(data)
        except (ValueError, zlib.error) as error:
            if isinstance(error, MalformedAfter):
                self._decode(error.events)
            return None if self.over else self._fail("protocol", f"the reply cannot be read: {error}")
        except Exception as error:
            return self._fail("adapter", f"the adapter's framing raised {explain(error)}")
        if stalled_since is None:
            return self._decode(events)
        # The kernel merges packets that wait, and keeps the later stamp: only the last event is sure of it.
        last_is_sure = exact and bool(events) and _ends_with(data, events[-1][0])
        doubtful = len(events) - 1 if last_is_sure else len(events)
        chunks = len(log.chunk_times)
        self._decode(events[:doubtful])
        if len(log.chunk_times) > chunks or not (exact or log.streamed):
            log.note_lag(max(stalled_since, previous or stalled_since), arrival)
        self._decode(events[doubtful:])

    def feed_all(self, reads: Reads) -> None:
        """Take several reads of the body, with the same outcome as ``feed`` gives for each."""
        numbers: Iterable[int] = range(len(reads.data))
        received = self._received + sum(map(len, reads.data))
        if self._read_plain and len(reads.data) > 1 and received <= MAX_REPLY_BYTES and not self._inflater:
            numbers = self._not_plain(reads, self._read_plain)
        for number in numbers:
            self.feed(reads.data[number], reads.arrivals[number], *reads.doubts.get(number, ()))
            if self.over:
                return
        self._received = max(received, self._received)

    def _not_plain(self, reads: Reads, read_plain: ReadPlain) -> Iterator[int]:
        """Yield the reads that need feeding, and report the plain ones between them."""
        if first := int(self._framing is None):  # the first read decides the framing
            yield 0
        if type(self._framing) is ServerSentEvents and not self.over:
            yield from take_plain(reads, first, self._framing, read_plain, self._reply)
        else:
            yield from range(first, len(reads.data))

    def end(self, arrival: float, broken: str | None = None) -> None:
        """Take the end of the body. ``broken`` says how it broke off, if it is not complete."""
        log = self.log
        log.ended = arrival
        if self._refused:
            self._fail("http", self._refusal())
            self._note_cause(self._unframed)
        elif not self.over and self._framing:
            early = "the stream ended in the middle of an event" if log.streamed else None
            self._decode(self._last_events(broken), unterminated=broken or early)
        if broken:
            log.cut("connection" if log.http_status is None else "truncated", broken)
        elif self._framing is None:
            log.cut("protocol", f"HTTP {log.http_status} came with an empty body")
        elif self._dialect.ends_with_body and not log.failure:
            self._reply.finish()
        self.settle()

    def settle(self) -> None:
        """Decide the outcome, also of a reply that a timeout or a cancellation kept from its end."""
        log = self.log
        if log.finished and not (log.chunk_times or log.finish_reason):
            log.fail("protocol", "the reply ended with no output and no finish reason")
        if log.failure:
            log.failure = log.failure[0], self._mask(log.failure[1])
        if self._sent:
            self._hide_own_credentials()
        log.arrival, self.over = None, True

    def _hide_own_credentials(self) -> None:
        log, reply, hide = self.log, self._reply, self._own_mask().data
        for pieces in (log.text, log.reasoning, *(arguments for _, arguments in log.tool_calls.values())):
            pieces[:] = filter(None, [hide("".join(pieces))])
        log.notes.update({name: hide(note) for name, note in log.notes.items() if isinstance(note, str)})
        if isinstance(reply.response_id, str):
            reply.response_id = hide(reply.response_id)

    def _last_events(self, broken: str | None) -> list[Event]:
        assert self._framing
        try:
            return self._framing.close()
        except ValueError as error:
            self.log.cut("truncated", broken or f"the stream ended in the middle of an event: {error}")
        except Exception as error:
            self._fail("adapter", f"the adapter's framing raised {explain(error)}")
        return []

    def _frame(self, data: bytes) -> list[Event]:
        if self._inflater:
            data = self._inflater.decompress(data, MAX_REPLY_BYTES // 8)
            if self._inflater.unconsumed_tail:
                raise ValueError(f"one read inflates to over {MAX_REPLY_BYTES // 8 >> 20} MiB")
        self._received += len(data)
        if self._received > MAX_REPLY_BYTES:
            raise ValueError(f"it is over the limit of {MAX_REPLY_BYTES >> 20} MiB")
        if self._framing is None and not (self._refused or isinstance(own := self._dialect.framing, str)):
            self._framing = PluginFraming(own()) if self._dialect.stream else WholeBody()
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
        """Choose by what came, since servers ignore ``stream``, and gateways answer in HTML."""
        if self._dialect.stream and self._dialect.framing == "ndjson":
            return Lines()
        if first_byte in b"{[<":
            self.log.streamed = False
            return WholeBody()
        return ServerSentEvents()

    def _decode(self, events: list[Event], *, unterminated: str | None = None) -> None:
        """Hand events to the dialect. ``unterminated`` is the error for one that proves incomplete."""
        log, dialect = self.log, self._dialect
        read = dialect.read_body if type(self._framing) is WholeBody else dialect.read_event
        for data, is_error in events:
            if self.over:
                return
            log.chunk_open = log.blank_open = False
            try:
                if is_error:
                    self._reply.fail(self._message_in(data) or "the server sent an error event")
                try:
                    self.over = is_error or bool(read(data, self._reply))
                except msgspec.DecodeError:
                    if b"\\ud" not in data.lower():
                        raise
                    self.over = bool(read(_with_whole_characters(data), self._reply))
                if log.failure:
                    self.over = True
                    self._note_cause(data)
            except Exception as error:
                if unterminated and isinstance(error, ValueError):  # half an event is how a cut stream looks
                    log.cut("truncated", unterminated)
                else:
                    self._blame(error, data)

    def _note_cause(self, data: bytes) -> None:
        log = self.log
        if OUT_OF_CREDIT.search(data):  # it comes as a 429 too, but no wait mends it
            log.rate_limited = log.should_retry = False
            return
        with suppress(ValueError, RecursionError):
            log.rate_limited |= self._dialect.is_overload(error := msgspec.json.decode(data))
            if not self._refused and tells_of_passing_fault(error):
                log.should_retry = True

    def _blame(self, error: Exception, data: bytes) -> None:
        if isinstance(error, ValueError | RecursionError):
            self._fail("protocol", f"the server sent something malformed ({error}): {self._quote(data)}")
        else:
            self._fail("adapter", f"the adapter raised {explain(error)}, on reading {self._quote(data)}")

    def _fail(self, kind: ErrorKind, message: str) -> None:
        self.log.fail(kind, message)
        self.over = True

    def _refusal(self) -> str:
        status = self.log.http_status or 0
        if 300 <= status < 400:
            target = self._headers.get("location", "").partition("?")[0]
            return f"HTTP {status}: redirects are not followed; use the new address as the URL: {target}"
        hint = self._dialect.url_hint if status in (404, 405) else ""
        return f"HTTP {status}: {self._message_in(self._unframed)}".removesuffix(": ") + hint

    def _message_in(self, body: bytes) -> str:
        try:
            return self._quote(self._dialect.error_message(msgspec.json.decode(body)).encode())
        except (ValueError, RecursionError):
            return self._quote(body)

    def _mask(self, text: str) -> str:
        return self._own_mask()(mask_of(self._dialect)(self._credentials(text)))

    def _own_mask(self) -> Mask:
        """Return a mask for the credentials that only this request carried."""
        mask = Mask()
        mask.add_fields(self._reply.request.extra_body)
        if self._sent:
            url, headers = self._sent
            mask.add_url(str(url), model=self._dialect.model)
            mask.add_headers(credential_headers(headers))
        for signature in self._signatures:
            mask.add_headers({"authorization": signature})
        return mask

    def _quote(self, data: bytes) -> str:
        # Masked before it is cut short, or half a key could remain.
        text = " ".join(self._mask(data[: 2 * _ERROR_BODY_BYTES].decode(errors="replace")).split())
        return text if len(text) <= _QUOTED_CHARS else f"{text[:_QUOTED_CHARS]}..."


def _with_whole_characters(event: bytes) -> bytes:
    """Return an event's JSON without halves of characters, which JSON can spell and msgspec refuses."""
    return json.dumps(fix_surrogates(json.loads(event))).encode()


def _ends_with(read: bytes, event: bytes) -> bool:
    """Tell whether a read ends with this event. If anything follows it, the timestamp is not its own."""
    read, event = read.rstrip(), event.rstrip()
    return read.endswith(event) or event.endswith(read)
