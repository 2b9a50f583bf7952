"""What a process that sends requests tells the recorder, which may be in another process."""

from typing import Protocol

from msgspec import Struct

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.record import ServerSample, Settings

INTERRUPTED = Finding(
    "interrupted",
    "The run was interrupted.",
    "The records so far are true, but they cover less than was planned.",
)


class EncodedRecord(Struct, array_like=True, gc=False):
    number: int
    """Its place among all of the run's requests, warm-up included."""
    encoded: bytes
    prompt_digest: int | None


class Batch(Struct, tag=True):
    finished: list[EncodedRecord]
    samples: list[ServerSample]
    issued: int
    """How many requests have fallen due in this process."""
    in_flight: int
    outcomes: dict[str, int]
    settled_at: float | None = None
    """Every request that began before this time of the run has been reported."""


class End(Struct, tag=True):
    stopped_at: float | None
    findings: list[Finding]
    setup_requests: tuple[str, ...] = ()
    """Those that the settings do not list, since they were sent later."""
    spent: float | None = None
    """With ``max_cost``: the most that its tokens have cost."""


class Sink(Protocol):
    async def begin(self, settings: Settings) -> float | None:
        """Take the run's settings, and return the time at which to start, or None for at once."""

    def add(self, batch: Batch) -> None:
        """Take finished requests. It is called from a background thread."""

    def end(self, end: End) -> None:
        """Take the end of the run, also after a cancellation. It may be called from any thread."""
