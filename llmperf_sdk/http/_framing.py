"""Cuts a body into events, without I/O. Where the reads were cut never matters.

Only CR and LF end a line: generated text may hold U+2028 or U+0085. Framing works on bytes, so a character
that is split across reads is whole again before it is decoded.
"""

import codecs

MAX_EVENT_BYTES = 32 * 2**20

Event = tuple[bytes, bool]
"""The data, and whether the framing itself marks it as an error."""


class Lines:
    """One event a line, as in newline-delimited JSON."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_cr = False
        self._first = True

    def feed(self, data: bytes) -> list[Event]:
        return [(line, False) for line in self._lines(data) if line.strip()]

    def close(self) -> list[Event]:
        """The last event needs no line end."""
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
        self._between_events = True

    def feed(self, data: bytes) -> list[Event]:
        # Nearly every read holds whole, plain events, and most hold one.
        if self._between_events and data[:6] == b"data: " and data[-2:] == b"\n\n" and 13 not in data:
            self._first, inner = False, data[6:-2]
            if 10 not in inner:
                return [(inner, False)] if inner.strip() else []
            if 2 * len(payloads := inner.split(b"\n\ndata: ")) == data.count(10):
                return [(payload, False) for payload in payloads if payload.strip()]
        events = []
        for line in self._lines(data):
            if line:
                self._field(line)
                continue
            payload = b"\n".join(self._data)
            if payload.strip() or self._is_error:
                events.append((payload, self._is_error))
            self._data, self._size, self._is_error = [], 0, False
        self._between_events = not (self._partial or self._data or self._is_error or self._after_cr)
        return events

    def _field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        if name == b"event":
            self._is_error = value.strip() == b"error"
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


def check_size(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise ValueError(f"one event is over the limit of {MAX_EVENT_BYTES >> 20} MiB")
