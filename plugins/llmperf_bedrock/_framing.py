"""Cuts AWS's binary event stream into messages.

A message is its total length, its headers' length, a checksum of those two, the headers, the payload, and a
checksum of all that.
"""

import struct
import zlib
from collections.abc import Iterator

import msgspec

_PRELUDE, _CHECKSUM = struct.Struct(">III"), 4
_MAX_HEADERS, _MAX_PAYLOAD = 128 * 2**10, 24 * 2**20
_TEXT, _BYTES = 7, 6
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class EventStream:
    """Gives each message as JSON: an array of its text headers and its payload."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._buffer += data
        return self._whole_messages()

    def close(self) -> list[bytes]:
        if self._buffer:
            raise ValueError(f"{len(self._buffer)} bytes of a message are left over")
        return []

    def _whole_messages(self) -> Iterator[bytes]:
        buffer = self._buffer
        while len(buffer) >= _PRELUDE.size:
            total, of_headers, checksum = _PRELUDE.unpack_from(buffer)
            payload_at = _PRELUDE.size + of_headers
            if zlib.crc32(buffer[:8]) != checksum:
                raise ValueError(f"it is no event stream, or a damaged one: {bytes(buffer[:60])!r}")
            if of_headers > _MAX_HEADERS or not 0 <= total - payload_at - _CHECKSUM <= _MAX_PAYLOAD:
                raise ValueError(f"a message claims {total:,} bytes, with {of_headers:,} of headers")
            if len(buffer) < total:
                return
            message = bytes(buffer[: total - _CHECKSUM])
            if zlib.crc32(message) != int.from_bytes(buffer[total - _CHECKSUM : total]):
                raise ValueError("a message's checksum is wrong")
            del buffer[:total]
            headers = msgspec.json.encode(_text_headers(message[_PRELUDE.size : payload_at]))
            yield b"[%b,%b]" % (headers, message[payload_at:] or b"{}")


def _text_headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        name, at = data[at + 1 : at + 1 + data[at]], at + 1 + data[at]
        kind, at = data[at] if at < len(data) else None, at + 1
        if kind in (_TEXT, _BYTES):
            size, at = int.from_bytes(data[at : at + 2]), at + 2
        elif kind in _FIXED_SIZES:
            size = _FIXED_SIZES[kind]
        else:
            raise ValueError(f"a header has the unknown type {kind}")
        if at + size > len(data):
            raise ValueError("a header runs past the end of the headers")
        if kind == _TEXT:
            headers[name.decode()] = data[at : at + size].decode()
        at += size
    return headers
