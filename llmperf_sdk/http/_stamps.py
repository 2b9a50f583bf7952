"""The kernel's arrival stamps, on our clock.

The kernel stamps by the wall clock, which can be set while we run. It keeps a fixed offset from the monotonic
clock until that happens, so the offset is checked before every round of reads.
"""

import socket
import struct
import sys
import time

_SO_TIMESTAMPNS = 35  # the socket module does not name it
_TIMESPEC = struct.Struct("ll")
_DATA_SEGMENTS_IN = struct.Struct("152xI")  # in struct tcp_info
_TOLERANCE_NS = 20_000

KERNEL_STAMPS = sys.platform == "linux"
CONTROL_BYTES = 64 if KERNEL_STAMPS else 0


def request_stamps(sock: socket.socket) -> None:
    if KERNEL_STAMPS:
        sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


def keep_stamping() -> socket.socket | None:
    """Linux starts stamping a moment after the first socket asks, and stops when the last one closes."""
    if not KERNEL_STAMPS:
        return None
    sock = socket.socket()
    request_stamps(sock)
    return sock


def _measure_offset() -> int:
    readings = [(time.perf_counter_ns(), time.time_ns(), time.perf_counter_ns()) for _ in range(8)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2


class Stamps:
    def __init__(self) -> None:
        self._offset = _measure_offset()
        self._doubtful_rounds = 0

    def check_clock(self) -> None:
        if self._doubtful_rounds:
            self._doubtful_rounds -= 1
        if abs(time.time_ns() - time.perf_counter_ns() - self._offset) > _TOLERANCE_NS:
            offset = _measure_offset()
            if abs(offset - self._offset) > _TOLERANCE_NS:
                # What is waiting now may have been stamped on either side of the step.
                self._offset, self._doubtful_rounds = offset, 2

    def arrival(self, control: list[tuple[int, int, bytes]], earliest: float) -> float | None:
        """None if there is no stamp, or none that can be true."""
        if not control or self._doubtful_rounds:
            return None
        seconds, nanoseconds = _TIMESPEC.unpack(control[0][2])
        stamp: float = (seconds * 1_000_000_000 + nanoseconds - self._offset) / 1e9
        return stamp if earliest <= stamp <= time.perf_counter() else None


class Packets:
    """Tells whether packets merged on a socket: the kernel then counts more of them than we did reads."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        self.reads = 0
        self._surplus = self._received()

    def may_have_merged(self) -> bool:
        """Since this was last asked."""
        before, self._surplus = self._surplus, self._received() - self.reads
        return self._surplus != before

    def _received(self) -> int:
        """Zero where the kernel does not say, which reads as a merge."""
        if sys.platform != "linux":
            return 0
        info = self._sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _DATA_SEGMENTS_IN.size)
        return int(_DATA_SEGMENTS_IN.unpack(info)[0]) if len(info) == _DATA_SEGMENTS_IN.size else 0
