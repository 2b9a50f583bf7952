"""Lists the known figures of a summary, under the names and in the units that programs read them by."""

from collections.abc import Mapping
from typing import Any

from llmperf_sdk._core.results.distribution import STATISTICS, Distribution


def listing(figures: Mapping[str, Any]) -> str:
    """Return a line for each single figure, and then a table of the distributions."""
    notes = {f"extra.{repr(name)[1:-1]}": values for name, values in figures["extra"].items()}
    spread = {
        n: v for n, v in {**figures, **notes}.items() if isinstance(v, Distribution) and v != Distribution()
    }
    single = {name: f"{value:.6g}" for name, value in figures.items() if isinstance(value, float)}
    counts = {name: str(value) for name, value in figures.items() if isinstance(value, int)}
    tallies = {name: repr(figures[name]) for name in ("errors", "conformance") if figures[name]}
    width = max(map(len, [*counts, *tallies, *single, *spread]))
    lines = [f"{name:<{width}}  {text}" for name, text in (counts | tallies | single).items()]
    if spread:
        rows = {"(times in seconds)": ["count ", *(f"{name} " for name in STATISTICS)]}
        rows |= {n: [f"{v.count} ", *(_cell(v, each) for each in STATISTICS)] for n, v in spread.items()}
        lines += ["", *(f"{name:<{width}}" + "".join(f" {c:>11}" for c in row) for name, row in rows.items())]
    if any(values.too_few or values.lower_bounds for values in spread.values()):
        lines.append("* too few samples; >= a lower bound")
    return "\n".join(line.rstrip() for line in lines)


def _cell(values: Distribution, statistic: str) -> str:
    if (value := getattr(values, statistic)) is None:
        return "- "
    bound = ">=" if statistic in values.lower_bounds else ""
    digits = f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
    return bound + digits + ("*" if statistic in values.too_few else " ")
