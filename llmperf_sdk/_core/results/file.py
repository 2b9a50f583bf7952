"""The result file: JSON Lines with a header, a line for each record as it finishes, and an ending."""

import math
from typing import Literal

import msgspec
from attrs import asdict, evolve, frozen

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.metrics import Summary
from llmperf_sdk._core.results.record import ServerSample, Settings
from llmperf_sdk._core.results.window import Window

FORMAT = "llmperf_sdk.result"
VERSION = 1


@frozen(kw_only=True)
class WholeRun:
    """What a filtered result keeps of the run that it is a part of, since its own records cannot show it."""

    requests: int
    window: Window | None = None
    findings: tuple[Finding, ...] = ()
    """Those that hold for each of its parts."""
    voiding: tuple[str, ...] = ()
    """The codes among them that void figures."""
    overloaded_stages: tuple[int, ...] = ()

    def __attrs_post_init__(self) -> None:
        window = self.window
        if window and (not math.isfinite(window.length) or window.for_rates.length <= 0 < window.length):
            raise ValueError("the window of the whole run is not valid")


@frozen
class Ending:
    """What only the running engine could know."""

    stopped_at: float | None = None
    """When sending stopped."""
    findings: tuple[Finding, ...] = ()
    reported: Summary | None = None
    """Another tool's own summary, where its file has no records."""
    setup_requests: tuple[str, ...] = ()
    """Those that were sent after the header was written. Opening the file moves them to the settings."""
    part_of: WholeRun | None = None
    """The run that the records were filtered from."""
    spent: float | None = None
    """With ``max_cost``: the most that its tokens cost, with warm-up, failures and set-up requests."""


def record_line(encoded: bytes, *, warmup: bool) -> bytes:
    return (b'{"warmup":%b}\n' if warmup else b'{"record":%b}\n') % encoded


def line(key: Literal["server", "end"], part: ServerSample | Ending) -> bytes:
    kept = {name: value for name, value in asdict(part, recurse=False).items() if value not in (None, ())}
    return msgspec.json.encode({key: kept}) + b"\n"


def header_line(settings: Settings) -> bytes:
    return msgspec.json.encode({"format": FORMAT, "version": VERSION, "settings": settings}) + b"\n"


def write_failed(cause: object) -> Finding:
    message = f"What was measured is not all saved: {cause}."
    return Finding("write_failed", message, "It is whole in memory: save it somewhere else.")


def with_late_requests(settings: Settings, ending: Ending) -> tuple[Settings, Ending]:
    """Return both, with all set-up requests in the settings."""
    every = (*settings.setup_requests, *ending.setup_requests)
    return evolve(settings, setup_requests=every), evolve(ending, setup_requests=())
