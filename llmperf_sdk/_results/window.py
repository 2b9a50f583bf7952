"""The span of a run over which throughput is measured."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from llmperf_sdk._results.columns import Columns, Mask, Values, either, known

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

    def measures(self, records: Columns) -> Mask:
        """Whether a request's latencies count: not if it left while the load was still building up."""
        return ~(records.began_at < self.start - ROUNDING) | (self.whole_run or self.is_stage)

    def holds(self, moments: Values) -> Mask:
        """Only one edge is inside, so adjoining windows share nothing."""
        start = self.start - ROUNDING if self.whole_run else self.start + ROUNDING
        return (moments > start) & (moments <= self.end + ROUNDING)

    def meets(self, records: Columns) -> Mask:
        return (either(records.sent_at, 0) <= self.end) & (either(records.ended_at, 0) >= self.start)

    def overlap(self, starts: Values, ends: Values) -> float:
        """The seconds that these spans have inside it, all together."""
        return float(np.nansum(np.maximum(0, np.minimum(ends, self.end) - np.maximum(starts, self.start))))


def measured(records: Columns, window: Window | None) -> Columns:
    return records if window is None else records[window.measures(records)]


def find_window(records: Columns, ramp: float, stopped_at: float | None) -> Window | None:
    """From the end of warm-up and ramp until sending stopped, or the whole run if that is too short."""
    starts, ends, latencies = (v[known(v)] for v in (records.began_at, records.ended_at, records.latency))
    if not len(starts) or not len(ends):
        return None
    steady = Window(max(float(starts.min()), ramp), stopped_at or 0.0)
    if len(latencies) and 0 < steady.length >= 2 * np.median(latencies) and starts.max() >= ramp:
        return steady
    return Window(float(starts.min()), float(ends.max()), whole_run=True)


def stage_window(run: Window, seconds: Sequence[float], stage: int, stopped_at: float | None) -> Window:
    """``seconds`` are the lengths of all the stages. The run may have stopped inside this one."""
    start = run.start + sum(seconds[: stage - 1])
    return Window(start, min(start + seconds[stage - 1], stopped_at or run.end), is_stage=True)


def last_sent(records: Columns) -> float | None:
    return float(np.nanmax(records.sent_at)) if known(records.sent_at).any() else None
