"""What the readers of summaries have in common."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

import llmperf_sdk as lp
from llmperf_peers._files import Amount, Count, convert

STATISTICS = ("mean", "min", "max", "p50", "p90", "p95", "p99")
_SCALES = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0}


def other_definition(message: str, remedy: str) -> lp.Finding:
    return lp.Finding("other_definition", message, remedy)


def distribution(count: int, statistics: Mapping[str, float | None], scale: float = 1.0) -> lp.Distribution:
    """Return the statistics, scaled. All zeros give an empty one: the tools write them for no values."""
    if not count or not any(statistics.values()):
        return lp.Distribution()
    scaled: dict[str, Any] = {name: value * scale for name, value in statistics.items() if value is not None}
    return lp.Distribution(count=count, **scaled)


def flat_distribution(
    figures: Mapping[str, Any], keys: Mapping[str, str], count: int, scale: float = 1.0
) -> lp.Distribution:
    """Return a distribution from a summary that has a top-level key for each statistic of each metric."""
    statistics = {}
    for name, key in keys.items():
        try:
            if count and figures.get(key) is not None:
                statistics[name] = convert(figures[key], Amount)
        except msgspec.ValidationError as error:
            raise ValueError(f"{error} - at `$.{key}`") from None
    return distribution(count, statistics, scale)


def totals(
    succeeded: int, failed: int, window: float | None, prompt: float | None, output: float | None
) -> dict[str, Any]:
    """Return a summary's counts, and its rates over the whole run.

    ``prompt`` and ``output`` are the total tokens of the successful requests. With successes, a total of
    0 is a placeholder.
    """
    if failed < 0:
        raise ValueError("it has more successes than requests")
    if window and window < 1e-6:
        raise ValueError(f"its run lasts only {window:.1g} seconds")
    if succeeded:
        prompt, output = prompt or None, output or None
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


def error_counts(errors: Iterable[tuple[Mapping[str, Any], int]]) -> dict[str, Any]:
    """Return a summary's fields for failures, given each failure's fields and how often it came."""
    kinds, limited = Counter[str](), 0
    for error, count in errors:
        kinds[error["error_kind"] or "unknown"] += count
        if error["rate_limited"]:
            limited += count
    return {"errors": dict(kinds), "rate_limited": limited}


def if_all_counted(tokens: lp.Distribution) -> lp.Distribution:
    """Return token counts, or an empty distribution if a placeholder of 0 is among them."""
    return lp.Distribution() if tokens.min == 0 else tokens


def without_output_counts(summary: dict[str, Any]) -> dict[str, Any]:
    """Return a summary without the figures that rest on its output counts."""
    unknown = lp.Distribution()
    return summary | {"output_tokens": unknown, "tpot": unknown, "output_tokens_per_second": None}


def total(values: lp.Distribution) -> float | None:
    return None if values.mean is None else values.mean * values.count


def seconds_per(unit: str) -> float:
    if unit not in _SCALES:
        raise ValueError(f"{unit!r:.40} is not a known unit of time")
    return _SCALES[unit]


class Metric(msgspec.Struct):
    """One metric's statistics in a summary of genai-perf or aiperf."""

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
    return counts(metric, count, seconds_per(metric.unit) if metric else 1.0)


def counts(metric: Metric | None, count: int, scale: float = 1.0) -> lp.Distribution:
    if metric is None:
        return lp.Distribution()
    return distribution(metric.count or count, {name: getattr(metric, name) for name in STATISTICS}, scale)
