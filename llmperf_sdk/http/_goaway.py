"""Lets a reply finish after an HTTP/2 server has said that it will take no further requests.

Such a GOAWAY is routine: nginx sends one after a thousand requests. It promises to finish the streams that it
covers, but httpx fails them. So it is taken out of the bytes that httpx reads.
"""

from typing import Any

_HEADER_BYTES = 9
_GOAWAY = 7


class GoAwayFilter:
    """Wraps the reads of one connection that carries one request at a time."""

    def __init__(self, stream: Any) -> None:
        self._read, stream.read = stream.read, self.read
        self._buffer = bytearray()
        self.stream_id = 1
        """The request that is under way."""
        self.is_closing = False

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        while data := await self._read(max_bytes, timeout):
            self._buffer += data
            if frames := self._whole_frames():
                return frames
        return b""

    def _whole_frames(self) -> bytes:
        kept, buffer = bytearray(), self._buffer
        while len(buffer) >= (size := _HEADER_BYTES + int.from_bytes(buffer[:3])):
            frame = buffer[:size]
            del buffer[:size]
            last_stream_id, error_code = int.from_bytes(frame[9:13]), int.from_bytes(frame[13:17])
            if frame[3] == _GOAWAY and not error_code and last_stream_id >= self.stream_id:
                self.is_closing = True
            else:
                kept += frame
        return bytes(kept)
