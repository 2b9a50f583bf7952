"""Chooses the next load of a capacity search from the trials so far."""

import math
from collections.abc import Sequence

from attrs import frozen

from llmperf_sdk._studies.offered import offered_by
from llmperf_sdk._studies.trials import By, LimitEstimate, StoppedBy, Trial
from llmperf_sdk._studies.verdict import lacks_only_samples, was_still_filling

GROWTH = 4
_FIRST_STEP = 1.08
_NEAR = 1.5
"""In a wider bracket than this, bisecting closes in faster than the estimate does."""
_UNTESTED: dict[str, StoppedBy] = {"client": "client", "unknown": "unknown"}
"""Why a search stops below a trial that did not show the server's limit."""


def _is_too_high(trial: Trial) -> bool:
    """Tell whether a trial points to lower loads: it did not meet, or had no time to settle."""
    return was_still_filling(trial.result) if trial.verdict == "unknown" else trial.verdict != "met"


@frozen
class Levels:
    by: By
    start: float
    highest: float
    precision: float
    is_predicted: bool = False
    """Whether ``start`` lies just under a model's capacity, so that small steps find the other side."""
    predicted_trials: int = 3

    def after(
        self, trials: Sequence[Trial], estimate: LimitEstimate | None, runs_left: int
    ) -> float | StoppedBy:
        """Return the level to try next, or why to stop."""
        if not trials:
            return min(self.start, self.highest)
        if trials[-1].verdict == "unknown" and not (
            lacks_only_samples(trials[-1].result) or _is_too_high(trials[-1])
        ):
            return "unknown"
        # A trial that is within the limits, but too small to prove it, points to higher loads all the same.
        low = max((trial.level for trial in trials if not _is_too_high(trial)), default=None)
        not_met = list(filter(_is_too_high, trials))
        if low is None:
            return self._below(min(not_met, key=lambda trial: trial.level), self._growth(trials))
        if not not_met:
            higher = low * self._growth(trials)
            higher = max(round(higher), low + 1) if self.by == "concurrency" else higher
            return "highest" if low >= self.highest else min(higher, self.highest)
        if self.is_predicted:
            runs_left = min(runs_left, max(self.predicted_trials - len(trials), 0))
        above = min(not_met, key=lambda trial: trial.level)
        if self.is_predicted and not runs_left:
            is_narrow = not estimate and self._is_narrow(low, above.level)
            return _UNTESTED.get(above.verdict, "precision" if is_narrow else "budget")
        if estimate and self._likely_high(low, above.level, not_met) <= _NEAR * low:
            return self._near(estimate, trials, runs_left)
        if not self._is_narrow(low, above.level):
            return self._between(low, above.level, not_met)
        if above.verdict in _UNTESTED:
            return _UNTESTED[above.verdict]
        is_confirmed = sum(trial.level == low for trial in trials) > 1
        return "precision" if is_confirmed or not runs_left else low

    def _growth(self, trials: Sequence[Trial]) -> float:
        """Return the factor to move by. Each time that a model proves wrong, it is squared."""
        return min(GROWTH, _FIRST_STEP**2 ** min(len(trials) - 1, 6)) if self.is_predicted else GROWTH

    def _below(self, lowest: Trial, growth: float) -> float | StoppedBy:
        if self.by == "concurrency":
            if lowest.level == 1:
                return "client" if lowest.verdict == "client" else "infeasible"
            return max(1, int(lowest.level / growth))
        requests_were_alone = (lowest.result.summary.concurrency or 0) < 0.1
        return "infeasible" if requests_were_alone and lowest.verdict == "missed" else lowest.level / growth

    def _is_narrow(self, low: float, high: float) -> bool:
        return high <= low * (1 + self.precision) * (1 + 1e-9) or (
            self.by == "concurrency" and high - low <= 1
        )

    def _likely_high(self, low: float, high: float, not_met: Sequence[Trial]) -> float:
        """Return the bracket's top. A rate much above an overloaded server's throughput cannot be met."""
        ceiling = 1.1 * max(load.served for load in offered_by(not_met)) if self.by == "rate" else high
        return min(high, ceiling) if ceiling > low else high

    def _between(self, low: float, high: float, not_met: Sequence[Trial]) -> float:
        middle = math.sqrt(low * high)
        if self.by == "concurrency":
            return min(max(round(middle), low + 1), high - 1)
        smallest_step = low * (1 + self.precision)
        return max(math.sqrt(low * self._likely_high(low, high, not_met)), min(smallest_step, middle))

    def _near(self, estimate: LimitEstimate, trials: Sequence[Trial], runs_left: int) -> float | StoppedBy:
        """Try the estimate, where a trial tells most. The last trial confirms the level to be reported."""
        safe = min(estimate.safe_level(self.by), self.highest)
        is_precise = self._is_narrow(estimate.low, estimate.best) and self._is_narrow(
            estimate.best, estimate.high
        )
        if is_precise and sum(trial.verdict == "met" and trial.level >= safe for trial in trials) > 1:
            return "precision"
        level = safe if is_precise or runs_left <= 1 else min(estimate.best, self.highest)
        return max(1, round(level)) if self.by == "concurrency" else level
