"""A socket between the caller and the driver's process, which carries one link's messages and errors."""

import socket
import threading
from contextlib import suppress
from typing import Self

import llmperf_sdk as lp
from llmperf_ray._stream import framed, take_message

_MESSAGE, _BAD_INPUT, _FAILURE = b"m", b"c", b"e"


class Channel:
    """Sends and receives whole messages and errors over one socket."""

    def __init__(self, end: socket.socket) -> None:
        end.settimeout(None)  # whatever the caller's default is
        self._socket = end
        self._received = bytearray()
        self._sending = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self._socket.close()

    def send(self, message: bytes) -> None:
        self._write(_MESSAGE + message)

    def fail(self, error: lp.LLMPerfError) -> None:
        """Send an error, which ``receive`` raises at the other end."""
        kind = _BAD_INPUT if isinstance(error, lp.ConfigError) else _FAILURE
        with suppress(OSError):
            self._write(kind + str(error).encode())

    def shutdown(self) -> None:
        """Shut the socket down, which also wakes the threads that wait on either end."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def receive(self, timeout: float | None = None) -> bytes:
        """Return the next message. Give a timeout only while no other thread uses the channel."""
        if timeout is not None:
            self._socket.settimeout(timeout)
            try:
                return self.receive()
            finally:
                self._socket.settimeout(None)
        while (frame := take_message(self._received)) is None:
            if not (piece := self._socket.recv(65536)):
                raise EOFError
            self._received += piece
        kind, body = frame[:1], frame[1:]
        if kind == _BAD_INPUT:
            raise lp.ConfigError(body.decode())
        if kind != _MESSAGE:
            raise lp.LLMPerfError(body.decode())
        return body

    def _write(self, frame: bytes) -> None:
        with self._sending:
            self._socket.sendall(framed(frame))
