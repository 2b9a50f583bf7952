"""The span of a run over which throughput is measured."""

from attrs import evolve, frozen

from llmperf_sdk._core.results.arrays import AnyArray, BoolArray, FloatArray, np
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan

ROUNDING = 1e-9


@frozen
class Window:
    """A span of time, in seconds from the start of the run."""

    start: float
    end: float
    whole_run: bool = False
    is_stage: bool = False
    """A stage's own records all count, even one that left a moment after the stage ended."""
    is_closed_loop: bool = False
    filled_at: float = 0.0
    """When the server had its usual number of requests, and its usual queue. Rates count from then."""
    warm_at: float = 0.0
    """When a cold server had answered its first warm-up request. Latencies count from then."""
    draining_at: float | None = None
    """Later successes ran beside ever fewer streams, and were faster. Their latencies do not count."""
    shortest_wait: float = 0.0
    """The run's shortest wait for output.

    All parts of the run share it, warm-up too. With one each, their times in service would overlap.
    """
    shortest_token_wait: float = 0.0
    """The shortest for each token that was made before it. Waits beyond both are taken to be in a queue."""
    rate_began_at: float | None = None
    """When a rate that the server kept up with began. Rates count as if it had always run."""

    @property
    def for_rates(self) -> "Window":
        return evolve(self, start=max(self.start, self.filled_at))

    @property
    def length(self) -> float:
        return self.end - self.start

    def own_wait(self, tokens: AnyArray) -> FloatArray:
        """Return how long requests wait for these first tokens when there is no queue."""
        return np.asarray(np.maximum(self.shortest_wait, tokens * self.shortest_token_wait))

    def measures(self, records: Columns) -> BoolArray:
        """Return which requests' latencies count: not those that met a rising or draining load."""
        if self.whole_run or self.is_stage:
            return np.ones(len(records), bool)
        left_out = records.began_at < max(self.start, self.warm_at) - ROUNDING
        if self.draining_at is not None:
            left_out |= (records.sent_at > self.draining_at) & records.has("status", "ok")
        return np.asarray(~left_out)

    def contains(self, moments: FloatArray) -> BoolArray:
        """Return which moments are inside. Only one edge is, so adjoining windows share nothing."""
        start = self.start - ROUNDING if self.whole_run else self.start + ROUNDING
        return (moments > start) & (moments <= self.end + ROUNDING)

    def overlaps(self, records: Columns) -> BoolArray:
        return (fill_nan(records.sent_at, 0) <= self.end) & (fill_nan(records.ended_at, 0) >= self.start)

    def seconds_inside(self, starts: FloatArray, ends: FloatArray) -> float:
        """Return the seconds that these spans have inside the window, all together."""
        return float(np.nansum(np.maximum(0, np.minimum(ends, self.end) - np.maximum(starts, self.start))))


def measured(records: Columns, window: Window | None) -> Columns:
    return records if window is None else records[window.measures(records)]


def first_waits(ok: Columns) -> FloatArray:
    """Return how long each request waited for the first sign of work. Some show none before their end."""
    return np.asarray(np.fmin(np.fmin(ok.first_chunk_at, ok.ttft), ok.ended_at - ok.sent_at))


def service_starts(ok: Columns, window: Window) -> FloatArray:
    """Return when the server may have begun on each request: its time in a queue is left out."""
    return np.asarray(ok.sent_at + first_waits(ok) - window.own_wait(ok.tokens_before_output))


def last_sent(records: Columns) -> float | None:
    return float(np.nanmax(records.sent_at)) if not_nan(records.sent_at).any() else None
