"""Joins the server's metrics from several pages, and computes the figures that follow from them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from llmperf_sdk._core.results.record import ServerSample
from llmperf_sdk._core.results.window import Window

_SHARES = ("kv_cache_usage", "cache_hit_rate", "acceptance_rate")


def combine(name: str, values: Iterable[float]) -> float:
    """Return one field's value for several engines or replicas. Shares are averaged, and the rest add up."""
    return fmean(values) if name in _SHARES else sum(values)


def join_pages(pages: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the fields of one sample. A series that an earlier page has too gains its page's number."""
    values, series = defaultdict[str, list[float]](list), dict[str, float]()
    for number, page in enumerate(pages, 1):
        for name in page.keys() - {"series"}:
            values[name].append(page[name])
        for key, value in page.get("series", {}).items():
            series[f"{key} #{number}" if key in series else key] = value
    return {name: combine(name, found) for name, found in values.items()} | {"series": series}


def seen(samples: Iterable[ServerSample], name: str) -> list[float]:
    return [value for sample in samples if (value := getattr(sample, name)) is not None]


def rise(samples: Sequence[ServerSample], name: str) -> float | None:
    """Return how much a counter rose, or None if the server lacks it or has restarted."""
    counts = seen(samples, name)
    if len(samples) < 2 or not counts or counts != sorted(counts):
        return None
    return counts[-1] - (getattr(samples[0], name) or 0)  # a counter may appear only once it counts


def server_figures(
    samples: Sequence[ServerSample], window: Window | None, tokens_per_second: float | None
) -> dict[str, Any]:
    """Return the summary's fields that come from the server's metrics."""
    drafted, accepted = rise(samples, "draft_tokens"), rise(samples, "accepted_tokens")
    rates = seen((sample for sample in samples if sample.running), "acceptance_rate")
    of_gauge = fmean(rates) if any(rates) else None  # SGLang publishes 0 when it does not speculate
    power = _mean_power(samples, window.for_rates) if window else None
    return {
        "preemptions": rise(samples, "preemptions"),
        "speculative_acceptance": accepted / drafted if drafted and accepted is not None else of_gauge,
        "power": power,
        "joules_per_token": power / tokens_per_second if power and tokens_per_second else None,
    }


def fresh_power_readings(samples: Sequence[ServerSample], window: Window) -> list[ServerSample]:
    """Return the window's readings from the first new one on. An exporter repeats its last for a while."""
    readings = [sample for sample in samples if sample.power is not None and sample.at <= window.end]
    changes = (b.at for a, b in pairwise(readings) if a.power != b.power and b.at >= window.start)
    since = next(changes, window.end + 1)
    return [sample for sample in readings if sample.at >= since]


def _mean_power(samples: Sequence[ServerSample], window: Window) -> float | None:
    inside = [sample for sample in samples if window.start <= sample.at <= window.end]
    watts = seen(fresh_power_readings(samples, window) or inside, "power")
    return fmean(watts) if watts else None
