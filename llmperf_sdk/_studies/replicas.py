"""Works out how many replicas of one target serve a wanted load, and what they cost."""

import math

from attrs import frozen

from llmperf_sdk._result import data_of
from llmperf_sdk._studies.trials import Capacity, Trial


@frozen(kw_only=True)
class Deployment:
    """One target of a sizing. Its figures are None if no load met the objectives."""

    target: str
    """The target's name."""
    search: Capacity
    rate: float | None
    """The load to serve, in the search's unit."""
    gpus_per_replica: float = 1

    @property
    def capacity(self) -> float | None:
        """What one replica holds within the objectives."""
        return self.search.capacity

    @property
    def interval(self) -> tuple[float | None, float | None]:
        """Where one replica's true limit lies."""
        return self.search.interval

    @property
    def replicas(self) -> int | None:
        """How many replicas serve the rate, each within its capacity."""
        return self._replicas_of(self.capacity)

    @property
    def replicas_interval(self) -> tuple[int, int] | None:
        """The fewest and the most replicas that the capacity's interval allows."""
        low, high = self.interval
        most = self._replicas_of(low)
        if high and self.search.by == "concurrency" and self.interval == self.search.bracket:
            high -= 1  # that many streams missed
        return None if most is None else (self._replicas_of(high) or 1, most)

    @property
    def headroom(self) -> float | None:
        """How much more than the rate the replicas hold, as a fraction."""
        if not (self.replicas and self.capacity and self.rate):
            return None
        return max(0.0, self.replicas * self.capacity / self.rate - 1)

    @property
    def gpus(self) -> float | None:
        """The GPUs of all replicas."""
        return self.replicas and self.replicas * self.gpus_per_replica

    @property
    def cost_per_hour(self) -> float | None:
        """The replicas' price, or with prices for tokens, that of an hour at the rate."""
        return self.cost_of(self.replicas) if self.replicas else None

    def cost_of(self, replicas: int) -> float | None:
        """Return the cost of an hour with so many replicas."""
        if not (self.rate and (trial := trial_at_capacity(self.search))):
            return None
        if (price := trial.result.settings.prices.get("hour")) is not None:
            return replicas * price
        summary, records = trial.result.summary, data_of(trial.result).records.columns
        if summary.cost_per_request is None or not summary.requests_per_second:
            return None
        if self.search.by == "rate":  # it counts conversations, and a trial's own rate is partly luck
            requests = len(records) / max(int((~(records.turn > 1)).sum()), 1)
        else:
            requests = summary.requests_per_second / trial.level
        return summary.cost_per_request * requests * self.rate * 3600

    def _replicas_of(self, capacity: float | None) -> int | None:
        return max(1, math.ceil(self.rate / capacity - 1e-9)) if self.rate and capacity else None


def trial_at_capacity(search: Capacity) -> Trial | None:
    met = [trial for trial in search.trials if trial.verdict == "met"]
    return min(met, key=lambda trial: abs(trial.level - (search.capacity or 0)), default=None)
