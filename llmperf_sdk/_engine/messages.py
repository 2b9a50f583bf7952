"""What a process that sends requests tells the recorder, which may be in another process."""

from typing import Protocol

from msgspec import Struct

from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.record import ServerSample, Settings


class Finished(Struct, array_like=True, gc=False):
    number: int
    """Its place among all of the run's requests, warm-up included."""
    encoded: bytes
    prompt_digest: int | None


class Batch(Struct, tag=True):
    finished: list[Finished]
    samples: list[ServerSample]
    issued: int
    """How many requests have fallen due in this process."""
    in_flight: int
    outcomes: dict[str, int]


class End(Struct, tag=True):
    stopped_at: float | None
    findings: list[Finding]


class Sink(Protocol):
    async def begin(self, settings: Settings) -> float | None:
        """Everything is ready. Gives the time at which to start, or None for at once."""

    def add(self, batch: Batch) -> None:
        """Called from a helper thread."""

    async def end(self, end: End) -> None:
        """It is awaited even after a cancellation."""
