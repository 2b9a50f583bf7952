"""Converts the kernel's arrival timestamps to our clock.

The kernel stamps by the wall clock, which can be set while we run. It keeps a fixed offset from the monotonic
clock until that happens, so the offset is checked before every round of reads.
"""

import socket
import struct
import sys
import time
from contextlib import ExitStack, suppress

import anyio

_SO_TIMESTAMPNS = 35  # the socket module does not name it
_unpack_timespec = struct.Struct("ll").unpack
_DATA_SEGMENTS_IN = struct.Struct("152xI")  # in struct tcp_info
_TOLERANCE_NS = 20_000
_PROBES = 100

KERNEL_STAMPS = sys.platform == "linux"
CONTROL_BYTES = 64 if KERNEL_STAMPS else 0


def request_stamps(sock: socket.socket) -> None:
    if KERNEL_STAMPS:
        with suppress(OSError):  # some kernels lack the option
            sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


def keep_stamping() -> socket.socket | None:
    """Return a socket that keeps timestamps on. Linux starts them a moment after the first socket asks."""
    if not KERNEL_STAMPS:
        return None
    sock = socket.socket()
    request_stamps(sock)
    return sock


async def stamps_arrive() -> bool:
    """Tell whether bytes that this process sends to itself get timestamps. Sandboxes may give none."""
    with suppress(OSError), ExitStack() as sockets:
        listener = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
        sender = sockets.enter_context(socket.create_connection(listener.getsockname(), 1))
        receiver = sockets.enter_context(listener.accept()[0])
        sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        receiver.settimeout(1)
        request_stamps(receiver)
        for _ in range(_PROBES):
            sender.send(b".")
            if receiver.recvmsg(1, CONTROL_BYTES)[1]:
                return True
            await anyio.sleep(0.002)
    return False


def _measure_offset() -> int:
    readings = [(time.perf_counter_ns(), time.time_ns(), time.perf_counter_ns()) for _ in range(8)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2


class Stamps:
    def __init__(self) -> None:
        self._set_offset(_measure_offset())
        self._doubtful_rounds = 0

    def _set_offset(self, offset: int) -> None:
        self._offset = offset
        self._whole_seconds, self._nanoseconds = divmod(offset, 10**9)  # small numbers are quicker

    def clock_was_set(self) -> bool:
        """Follow the wall clock, before a round of reads. Tell whether it has stepped since the last."""
        if self._doubtful_rounds:
            self._doubtful_rounds -= 1
        if abs(time.time_ns() - time.perf_counter_ns() - self._offset) > _TOLERANCE_NS:
            offset = _measure_offset()
            if abs(offset - self._offset) > _TOLERANCE_NS:
                # What is waiting now may have been stamped on either side of the step.
                self._set_offset(offset)
                self._doubtful_rounds = 2
                return True
        return False

    def arrival(self, control: list[tuple[int, int, bytes]], earliest: float) -> float | None:
        """Return when a read's data arrived, or None if it has no timestamp that can be true."""
        if not control or self._doubtful_rounds:
            return None
        seconds, nanoseconds = _unpack_timespec(control[0][2])
        stamp: float = (seconds - self._whole_seconds) + (nanoseconds - self._nanoseconds) / 1e9
        return stamp if earliest <= stamp <= time.perf_counter() else None


class Packets:
    """Tells whether packets merged on a socket: the kernel then counts more of them than we did reads."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        self.reads = 0
        self._surplus = self._received()

    def may_have_merged(self) -> bool:
        """Tell whether packets may have merged since the last call."""
        before, self._surplus = self._surplus, self._received() - self.reads
        return self._surplus != before

    def _received(self) -> int:
        """Return the packets received. Where the kernel does not say, that is 0, which reads as a merge."""
        if sys.platform != "linux":
            return 0
        info = self._sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _DATA_SEGMENTS_IN.size)
        return int(_DATA_SEGMENTS_IN.unpack(info)[0]) if len(info) == _DATA_SEGMENTS_IN.size else 0
