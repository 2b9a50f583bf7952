"""Tunes the processes that the SDK owns."""

import gc
import os
import sys
from contextlib import suppress

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # requests in flight come and go by the thousand, and are not garbage
_USUAL_DESCRIPTORS = 16_000
_DESCRIPTOR_LIMITS = (1_048_576, 245_760, 122_880, 61_440, 24_576, 10_240)


def start_lean() -> None:
    """Spare a process that the SDK owns the work that its libraries would do for nothing."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # its idle threads would spin
    # httpx does without its own command line, whose imports take longer than the rest of it.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def tune_process() -> None:
    """Tune the garbage collector and the limit on open files. Only for commands and workers."""
    gc.freeze()  # a full collection over transformers' objects stalls the loop for tens of milliseconds
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if sys.platform != "win32":
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        # macOS reports no hard limit, and yet refuses more than its kernel's own.
        for wanted in (most, *(limit for limit in _DESCRIPTOR_LIMITS if limit > allowed >= 0)):
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
                break
        make_room_for_descriptors(_USUAL_DESCRIPTORS)


def make_room_for_descriptors(count: int) -> None:
    """Grow the table of open files now. With threads, Linux stalls some 20 ms at each doubling."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), open(os.devnull, "rb") as file:
            highest = min(count, os.sysconf("SC_OPEN_MAX") - 1)
            os.close(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, highest))
