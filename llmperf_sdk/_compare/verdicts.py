"""Judges one metric of two sides."""

import math
from typing import Literal

from attrs import evolve, frozen

from llmperf_sdk._compare.inference import FEWEST_REQUESTS, ratio_interval
from llmperf_sdk._compare.metrics import LENGTHS, RATES, Figure, Side, is_in_tokens
from llmperf_sdk._results.distribution import PERCENTILES, samples_needed

Verdict = Literal["better", "worse", "same", "inconclusive"]
_SPARE = 1.5  # a sample that is just large enough on average decides only half of the time


@frozen(kw_only=True)
class Difference:
    """One metric of a candidate against the baseline. Times are seconds."""

    metric: str
    baseline: float | None
    candidate: float | None
    ratio: float | None = None
    """The candidate's over the baseline's."""
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    """None where the runs cannot give one."""
    reason: str | None = None
    """Why there is no verdict, or why it is inconclusive."""
    more_requests: int | None = None
    """About how many more on each side would decide it, if the ratio stays as it is."""
    lower_bound: bool = False
    """Timeouts or cancellations cut off a side's tail."""


def judge(metric: str, baseline: Side, candidate: Side, margin: float, confidence: float) -> Difference:
    old, new = baseline.figure(metric), candidate.figure(metric)
    found = Difference(
        metric=metric, baseline=old.value, candidate=new.value, lower_bound=old.lower_bound or new.lower_bound
    )
    if old.value is None or new.value is None:
        return evolve(found, reason=_why_unknown(metric, baseline if old.value is None else candidate))
    found = evolve(found, ratio=new.value / old.value if old.value else None)
    if metric in LENGTHS:
        return evolve(found, reason="a length is neither better nor worse")
    if bare := [side.name for side in (baseline, candidate) if not all(run.records for run in side.runs)]:
        return evolve(found, reason=f"{bare[0]} has only a summary")
    if not found.ratio or min(old.value, new.value) < 0:
        return evolve(found, reason="a side's value is zero")
    if not (old.estimate and new.estimate):
        return _too_few(found, old, new)
    low, high = ratio_interval(old.estimate, new.estimate, confidence)
    if not low or high == math.inf:
        return _too_few(found, old, new)
    found = evolve(found, interval=(low, high), verdict=_verdict(metric, low, high, margin))
    if old.lower_bound or (new.lower_bound and found.verdict != "worse"):
        return evolve(found, verdict="inconclusive", reason="timeouts or cancellations cut off the tail")
    if found.verdict == "inconclusive":
        return _with_hint(
            found, min(old.requests, new.requests), margin, len(baseline.runs), len(candidate.runs)
        )
    return found


def _verdict(metric: str, low: float, high: float, margin: float) -> Verdict:
    if 1 - margin <= low and high <= 1 + margin:
        return "same"
    if low <= 1 <= high:
        return "inconclusive"
    return "better" if (low > 1) == (metric in RATES) else "worse"


def _why_unknown(metric: str, side: Side) -> str:
    if any(not run.summary.succeeded for run in side.runs):
        return f"no request of {side.name} succeeded"
    lengths = "prompt_tokens.mean" if metric.startswith("prompt") else "output_tokens.mean"
    if is_in_tokens(metric) and side.figure(lengths).value is None:
        if any(run.settings.recounted for run in side.runs):
            return f"{side.name} has no text to recount"
        return f"{side.name} has no token counts; name a tokenizer"
    return f"{side.name} did not measure it"


def _too_few(found: Difference, old: Figure, new: Figure) -> Difference:
    statistic, have = found.metric.partition(".")[2], min(old.requests, new.requests)
    needed = samples_needed(PERCENTILES[statistic]) if statistic in PERCENTILES else 0
    more = max(needed - have, 2 * FEWEST_REQUESTS - have, have)
    reason = f"too few samples; about {more:,} more requests a side would give an interval"
    return evolve(found, verdict="inconclusive", reason=reason, more_requests=more)


def _with_hint(found: Difference, requests: int, margin: float, *repeats: int) -> Difference:
    """The interval shrinks with the root of the sample, until it excludes 1 or fits in the margin."""
    assert found.interval and found.ratio
    width, shift = math.log(found.interval[1] / found.interval[0]) / 2, abs(math.log(found.ratio))
    growth = _SPARE * (width / max(shift, math.log1p(margin) - shift)) ** 2 - 1
    more = int(float(f"{max(growth, 0.5) * requests:.2g}"))
    # Between repeats, drift is what has to average out, and longer runs do not help with that.
    runs = math.ceil(max(growth, 0.5) * min(repeats))
    amount = f"{runs:,} more repeats" if max(repeats) > 1 else f"{more:,} more requests"
    return evolve(found, reason=f"about {amount} a side would decide it", more_requests=more)
