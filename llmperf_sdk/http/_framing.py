"""Cuts a body into events, without I/O. Where the reads were cut never matters.

Only CR and LF end a line: generated text may hold U+2028 or U+0085. Framing works on bytes, so a character
that is split across reads is whole again before it is decoded.
"""

import codecs
from collections.abc import Iterable
from typing import Protocol

MAX_EVENT_BYTES = 32 * 2**20
_KEEP_ALIVES = (b"ping", b"heartbeat", b"keepalive", b"keep-alive")

Event = tuple[bytes, bool]
"""The data, and whether the framing itself marks it as an error."""


class Framing(Protocol):
    """Cuts one response's body into events, for an ``HTTPBackend`` whose service has a framing of its own.

    It may also have ``close()``, which returns the last events at the end of the body.
    """

    def feed(self, data: bytes) -> Iterable[bytes]:
        """Take the next bytes, cut anywhere, and return the events that are now whole.

        Raise ValueError for bytes that are malformed.
        """


class Lines:
    """Reads one event from each line, as in newline-delimited JSON."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_cr = False
        self._first = True

    def feed(self, data: bytes) -> list[Event]:
        return [(line, False) for line in self._lines(data) if line.strip()]

    def close(self) -> list[Event]:
        """Return the last event, which needs no line end."""
        return self.feed(b"\n\n\n")

    def _lines(self, data: bytes) -> list[bytes]:
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        *lines, rest = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            if self._partial:
                lines[0] = bytes(self._partial) + lines[0]
                self._partial.clear()
            if self._first:
                lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
                self._first = False
        self._partial += rest
        check_size(len(self._partial))
        return lines


class ServerSentEvents(Lines):
    def __init__(self) -> None:
        super().__init__()
        self._data: list[bytes] = []
        self._size = 0
        self._is_error = False
        self._type = b""
        self._between_events = True

    def feed(self, data: bytes) -> list[Event]:
        if payloads := self.whole_events(data):
            self._first = False
            return [(payload, False) for payload in payloads if payload.strip()]
        events = []
        for line in self._lines(data):
            if line:
                self._field(line)
                continue
            payload = b"\n".join(self._data)
            if self._is_error or (payload.strip() and self._is_for_the_dialect(payload)):
                events.append((payload, self._is_error))
            self._data, self._size, self._is_error, self._type = [], 0, False, b""
        self._between_events = not (
            self._partial or self._data or self._type or self._is_error or self._after_cr
        )
        return events

    def whole_events(self, data: bytes) -> list[bytes] | None:
        """Return the events, if the bytes are whole events of one data line each. Nearly every read is."""
        if self._between_events and data[:6] == b"data: " and data[-2:] == b"\n\n" and 13 not in data:
            payloads = data[6:-2].split(b"\n\ndata: ")
            if 2 * len(payloads) == data.count(10):
                return payloads
        return None

    def _is_for_the_dialect(self, payload: bytes) -> bool:
        """Tell whether an event is a message. Services name theirs too, but those hold JSON."""
        if self._type in (b"", b"message"):
            return True
        return self._type not in _KEEP_ALIVES and payload.lstrip()[:1] in b'{["'

    def _field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        if name == b"event":
            self._type = value.strip()
            self._is_error = self._type == b"error"
            return
        if line.startswith(b"{"):  # some gateways append a bare error object to a stream
            value = line
        elif name == b"error":  # older llama.cpp builds send errors on a line of that name
            self._is_error = True
        elif name != b"data":
            return
        self._data.append(value.removeprefix(b" "))
        self._size += len(line)
        check_size(self._size)


class WholeBody(Lines):
    def feed(self, data: bytes) -> list[Event]:
        self._partial += data
        check_size(len(self._partial))
        return []

    def close(self) -> list[Event]:
        return [(bytes(self._partial).removeprefix(codecs.BOM_UTF8), False)]


class MalformedAfter(ValueError):
    """Bad bytes, with the events that came whole before them in the same read."""

    def __init__(self, message: str, events: list[Event]) -> None:
        super().__init__(message)
        self.events = events


class PluginFraming:
    """Gives a plugin's framing our form of events, and our limit on their size."""

    def __init__(self, framing: Framing) -> None:
        self._framing = framing
        self._unframed = 0

    def feed(self, data: bytes) -> list[Event]:
        events: list[Event] = []
        try:
            events.extend((event, False) for event in self._framing.feed(data))
        except ValueError as error:
            raise MalformedAfter(str(error), events) from error
        self._unframed = 0 if events else self._unframed + len(data)
        check_size(self._unframed)
        return events

    def close(self) -> list[Event]:
        return [(event, False) for event in getattr(self._framing, "close", tuple)() or ()]


def check_size(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise ValueError(f"one event is over the limit of {MAX_EVENT_BYTES >> 20} MiB")
