"""What the readers of summaries have in common."""

from collections.abc import Mapping
from typing import Any

import msgspec

import llmperf_sdk as lp
from llmperf_peers._files import Amount, Count, shaped

STATISTICS = ("mean", "min", "max", "p50", "p90", "p95", "p99")
_SCALES = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0}


def other_definition(message: str, remedy: str) -> lp.Finding:
    return lp.Finding("other_definition", message, remedy)


def spread(count: int, statistics: Mapping[str, float | None], scale: float = 1.0) -> lp.Distribution:
    """Where there were no values, the tools write zeros."""
    if not count or not any(statistics.values()):
        return lp.Distribution()
    scaled: dict[str, Any] = {name: value * scale for name, value in statistics.items() if value is not None}
    return lp.Distribution(count=count, **scaled)


def flat_spread(
    figures: Mapping[str, Any], keys: Mapping[str, str], count: int, scale: float = 1.0
) -> lp.Distribution:
    """For a summary with a key of its own for each statistic of each metric."""
    statistics = {}
    for name, key in keys.items():
        try:
            if count and figures.get(key) is not None:
                statistics[name] = shaped(figures[key], Amount)
        except msgspec.ValidationError as error:
            raise ValueError(f"{error} - at `$.{key}`") from None
    return spread(count, statistics, scale)


def totals(
    succeeded: int, failed: int, window: float | None, prompt: float | None, output: float | None
) -> dict[str, Any]:
    """Counts, and rates over the whole run. ``prompt`` and ``output`` are the successes' tokens in all."""
    if failed < 0:
        raise ValueError("it has more successes than requests")
    if window and window < 1e-6:
        raise ValueError(f"its run lasts only {window:.1g} s")
    fields: dict[str, Any] = {"succeeded": succeeded, "failed": failed}
    if succeeded + failed:
        fields["error_rate"] = failed / (succeeded + failed)
    if window:
        amounts = {
            "requests_per_second": succeeded,
            "goodput": succeeded,
            "prompt_tokens_per_second": prompt,
            "output_tokens_per_second": output,
        }
        fields |= {name: amount / window for name, amount in amounts.items() if amount is not None}
        fields["window"] = window
    return fields


def total(values: lp.Distribution) -> float | None:
    return None if values.mean is None else values.mean * values.count


def in_seconds(unit: str) -> float:
    if unit not in _SCALES:
        raise ValueError(f"{unit!r:.40} is not a known unit of time")
    return _SCALES[unit]


class Metric(msgspec.Struct):
    """As the summaries of genai-perf and aiperf have it."""

    unit: str
    mean: Amount = msgspec.field(name="avg")
    min: Amount | None = None
    max: Amount | None = None
    p50: Amount | None = None
    p90: Amount | None = None
    p95: Amount | None = None
    p99: Amount | None = None
    count: Count | None = None


def times(metric: Metric | None, count: int) -> lp.Distribution:
    return counts(metric, count, in_seconds(metric.unit) if metric else 1.0)


def counts(metric: Metric | None, count: int, scale: float = 1.0) -> lp.Distribution:
    if metric is None:
        return lp.Distribution()
    return spread(metric.count or count, {name: getattr(metric, name) for name in STATISTICS}, scale)
