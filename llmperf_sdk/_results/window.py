"""The span of a run over which throughput is measured."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from attrs import frozen

from llmperf_sdk._results.record import RequestRecord

ROUNDING = 1e-9


@frozen
class Window:
    """Seconds from the start of the run."""

    start: float
    end: float
    whole_run: bool = False
    is_stage: bool = False
    """A stage's own records all count, even one that left a moment after the stage ended."""

    @property
    def length(self) -> float:
        return self.end - self.start

    def measures(self, record: RequestRecord) -> bool:
        """Whether a request's latencies count: not if it left while the load was still building up."""
        began = began_at(record)
        return self.whole_run or self.is_stage or began is None or began >= self.start - ROUNDING

    def holds(self, moments: Any) -> Any:
        """For a time or an array of them. Only one edge is inside, so adjoining windows share nothing."""
        start = self.start - ROUNDING if self.whole_run else self.start + ROUNDING
        return (moments > start) & (moments <= self.end + ROUNDING)

    def meets(self, record: RequestRecord) -> bool:
        return (record.sent_at or 0.0) <= self.end and (record.ended_at or 0.0) >= self.start

    def overlap(self, start: float, end: float) -> float:
        return max(0.0, min(end, self.end) - max(start, self.start))


def began_at(record: RequestRecord) -> float | None:
    return record.sent_at if record.due_at is None else record.due_at


def find_window(records: Sequence[RequestRecord], ramp: float, stopped_at: float | None) -> Window | None:
    """From the end of warm-up and ramp until sending stopped, or the whole run if that is too short."""
    starts = [began for record in records if (began := began_at(record)) is not None]
    ends = [record.ended_at for record in records if record.ended_at is not None]
    if not starts or not ends:
        return None
    steady = Window(max(min(starts), ramp), stopped_at or 0.0)
    latencies = [record.latency for record in records if record.latency is not None]
    if latencies and steady.length >= 2 * median(latencies) and steady.length > 0 and max(starts) >= ramp:
        return steady
    return Window(min(starts), max(ends), whole_run=True)


def stage_window(run: Window, seconds: Sequence[float], stage: int, stopped_at: float | None) -> Window:
    """``seconds`` are the lengths of all the stages. The run may have stopped inside this one."""
    start = run.start + sum(seconds[: stage - 1])
    return Window(start, min(start + seconds[stage - 1], stopped_at or run.end), is_stage=True)
