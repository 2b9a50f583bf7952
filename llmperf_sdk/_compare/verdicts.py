"""Judges one metric of two sides."""

import math
from typing import Literal

import numpy as np
from attrs import evolve, frozen

from llmperf_sdk._compare.inference import FEWEST_REQUESTS, ratio_interval
from llmperf_sdk._compare.metrics import LENGTHS, RATES, Figure, Side, goodput_limits, is_in_tokens
from llmperf_sdk._core.results.distribution import PERCENTILES, samples_needed
from llmperf_sdk._core.results.metrics import REQUEST_METRICS
from llmperf_sdk._result import Result

Verdict = Literal["better", "worse", "same", "inconclusive"]
_SAFETY_FACTOR = 1.5  # a sample that is just large enough on average decides only half of the time
_FASTEST = 0.1


@frozen(kw_only=True)
class Difference:
    """One metric of a candidate against the baseline. Times are seconds."""

    metric: str
    """Its name, such as "ttft.p50"."""
    baseline: float | None
    """The baseline's value, or the geometric mean of its repeats. None if it was not measured."""
    candidate: float | None
    """The candidate's value, or the geometric mean of its repeats. None if it was not measured."""
    ratio: float | None = None
    """The candidate's value divided by the baseline's."""
    interval: tuple[float, float] | None = None
    """The confidence interval of the ratio."""
    verdict: Verdict | None = None
    """How the candidate compares with the baseline. None where the runs cannot give a verdict."""
    reason: str | None = None
    """Why there is no verdict, or why it is inconclusive."""
    more_requests: int | None = None
    """About how many more requests on each side would decide it, if the ratio stays as it is."""
    lower_bound: bool = False
    """Whether a side's value is only a lower bound, since timeouts or cancellations cut off its tail."""


def difference_of(
    metric: str, baseline: Side, candidate: Side, margin: float, confidence: float
) -> Difference:
    old, new = baseline.figure(metric), candidate.figure(metric)
    found = Difference(
        metric=metric, baseline=old.value, candidate=new.value, lower_bound=old.lower_bound or new.lower_bound
    )
    if old.value is None or new.value is None:
        return evolve(found, reason=_why_unknown(metric, baseline if old.value is None else candidate))
    if metric == "goodput" and _have_unlike_objectives(*baseline.runs, *candidate.runs):
        return evolve(found, reason="the runs have different objectives")
    found = evolve(found, ratio=new.value / old.value if old.value else None)
    if metric in LENGTHS:
        return evolve(found, reason="a length is neither better nor worse")
    if bare := [side.name for side in (baseline, candidate) if not all(run.records for run in side.runs)]:
        return evolve(found, reason=f"{bare[0]} has only a summary")
    if not found.ratio or min(old.value, new.value) < 0:
        return evolve(found, reason="a side's value is zero")
    low, high = 0.0, math.inf
    if old.estimate and new.estimate:
        low, high = ratio_interval(old.estimate, new.estimate, confidence)
    if low <= 1 + margin and high >= 1 - margin:
        low, high = _if_separated(found, baseline, candidate, margin, confidence) or (low, high)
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


def _have_unlike_objectives(first: Result, *others: Result) -> bool:
    return any(goodput_limits(other) != goodput_limits(first) for other in others)


def _if_separated(
    found: Difference, baseline: Side, candidate: Side, margin: float, confidence: float
) -> tuple[float, float] | None:
    """Return bounds on the ratio if the requests of one side are plainly slower than all of the other."""
    name, _, statistic = found.metric.partition(".")
    is_closed = all("concurrency" in run.settings.load for run in (*baseline.runs, *candidate.runs))
    if not found.ratio or abs(found.ratio - 1) <= margin or (name in RATES and not is_closed):
        return None
    # Rates and gaps have no value for each request, but follow a time that has.
    by = "latency" if name in RATES else "tpot" if REQUEST_METRICS[name].over == "chunks" else name
    old, new = baseline.values(by), candidate.values(by)
    if not (len(old) and len(new)) or min(old.min(), new.min()) <= 0:
        return None
    # The fastest few met an empty server, and have no say in a statistic that the sample can show.
    is_shown = statistic not in PERCENTILES or min(len(old), len(new)) >= samples_needed(
        PERCENTILES[statistic]
    )
    left_out = _FASTEST if is_shown else 0
    old_fast, new_fast = (np.quantile(values, left_out, method="lower") for values in (old, new))
    low, high = float(new_fast / old.max()), float(new.max() / old_fast)
    if name in RATES:
        low, high = 1 / high, 1 / low
    low, high = min(low, found.ratio), max(high, found.ratio)
    apart = max(low, 1 / high)
    # The chance that two samples of one system fall apart like this. A factor of two needs no statistics.
    chance = 2 / math.comb(min(len(old), 50) + min(len(new), 50), min(len(old), 50))
    return (low, high) if apart >= 2 or (apart > 1 + 2 * margin and chance < (1 - confidence) / 10) else None


def _verdict(metric: str, low: float, high: float, margin: float) -> Verdict:
    if 1 - margin <= low and high <= 1 + margin:
        return "same"
    if low <= 1 <= high:
        return "inconclusive"
    is_higher, higher_is_better = low > 1, metric in RATES
    return "better" if is_higher == higher_is_better else "worse"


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
    """Add an estimate of how many more requests or repeats would decide an inconclusive difference.

    The interval shrinks with the square root of the sample, until it excludes 1 or fits in the margin.
    """
    assert found.interval and found.ratio
    width, shift = math.log(found.interval[1] / found.interval[0]) / 2, abs(math.log(found.ratio))
    growth = _SAFETY_FACTOR * (width / max(shift, math.log1p(margin) - shift)) ** 2 - 1
    more = int(float(f"{max(growth, 0.5) * requests:.2g}"))
    # Between repeats, drift is what has to average out, and longer runs do not help with that.
    runs = math.ceil(max(growth, 0.5) * min(repeats))
    amount = f"{runs:,} more repeats" if max(repeats) > 1 else f"{more:,} more requests"
    return evolve(found, reason=f"about {amount} a side would decide it", more_requests=more)
