"""Plots a comparison's ratios, each with its interval."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from llmperf_sdk._compare import tables
from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._compare.metrics import LENGTHS
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk.report._plots.plot import (
    BAD,
    GOOD,
    QUIET,
    UNSURE,
    Panel,
    Plot,
    Trace,
    axis,
    band,
    color,
    dashed_line,
    log_scale,
    row_axis,
    trace,
)
from llmperf_sdk.report._wording import with_wait

_HEADLINE = ("ttft.p50", "tpot.p50", "latency.p50", "output_tokens_per_second")
_STYLES = {
    "better": (GOOD, "circle"),
    "worse": (BAD, "square"),
    "same": (color(0), "diamond"),
    "inconclusive": (UNSURE, "circle-open"),
    None: (QUIET, "x"),
}


def headline_metrics(comparison: Comparison) -> list[str]:
    runs = [run for pair in comparison.pairs for run in (*pair.baseline_runs, *pair.candidate_runs)]
    return [with_wait(metric, runs) for metric in _HEADLINE]


def ratios(comparison: Comparison) -> Plot | None:
    """Plot the ratios to the baseline.

    One pair has a row for each metric. Several have a row each, and a panel for each headline metric.
    """
    pairs = comparison.pairs
    if len(pairs) == 1:
        found = [each for each in tables.shown(pairs[0]) if each.metric not in LENGTHS and _drawn(each)]
        labels, panels = [each.metric for each in found], {"candidate / baseline": found}
    else:
        several = len({pair.candidate for pair in pairs}) > 1
        labels = [", ".join(filter(None, [pair.candidate if several else "", pair.cell])) for pair in pairs]
        panels = {metric: [pair[metric] for pair in pairs] for metric in headline_metrics(comparison)}
    if not (panels := {title: row for title, row in panels.items() if any(map(_drawn, row))}):
        return None
    rows, height = row_axis(labels)
    shapes = [band(1 - comparison.margin, 1 + comparison.margin), dashed_line("x", 1, QUIET)]
    drawn = [
        Panel([*_marks(row)], axis(title, **_scale(row, comparison.margin)), rows, shapes)
        for title, row in panels.items()
    ]
    note = (
        f"Bars are {comparison.confidence * 100:g}% intervals, and the band is the margin of "
        f"{comparison.margin * 100:g}%. Times are better to the left, and rates to the right."
    )
    notes = [note]
    if any(_drawn(each) and not each.interval for row in panels.values() for each in row):
        notes.append("A mark with no bar has no interval: its uncertainty is unknown.")
    return Plot("Ratio to the baseline", notes, drawn, wide=True, height=height, legend=True)


def _drawn(found: Difference) -> bool:
    return found.ratio is not None and found.ratio > 0


def _marks(row: Sequence[Difference]) -> Iterator[Trace]:
    # Those with no interval are a trace apart, since plotly would give them a bar of no width.
    for (verdict, (line_color, symbol)), barred in product(_STYLES.items(), (True, False)):
        found = [
            (n, each.ratio or 0, each.interval)
            for n, each in enumerate(row)
            if _drawn(each) and each.verdict == verdict and bool(each.interval) == barred
        ]
        if not found:
            continue
        bars = {
            "array": [ends[1] - ratio for _, ratio, ends in found if ends],
            "arrayminus": [ratio - ends[0] for _, ratio, ends in found if ends],
        }
        yield trace(
            verdict or "no verdict",
            [ratio for _, ratio, _ in found],
            [n for n, *_ in found],
            line_color,
            "markers",
            marker={"size": 9, "symbol": symbol},
            error_x=bars | {"visible": barred, "symmetric": False, "color": line_color, "width": 4},
            text=["{:.3f} to {:.3f}".format(*ends) if ends else "no interval" for *_, ends in found],
            hover="%{x:.3f} times the baseline<br>%{text}",
        )


def _scale(row: Sequence[Difference], margin: float) -> dict[str, Any]:
    """Return a logarithmic axis, so that half and double lie equally far from 1."""
    ends = [end for each in filter(_drawn, row) for end in (each.ratio or 1, *(each.interval or ()))]
    low, high = min(*ends, 1 - margin), max(*ends, 1 + margin)
    slack = (high / low) ** 0.1
    return log_scale(low / slack, high * slack)
