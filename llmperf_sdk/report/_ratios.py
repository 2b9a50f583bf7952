"""A comparison's ratios, each with its interval."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from llmperf_sdk._compare import tables
from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._compare.metrics import LENGTHS
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk.report import _plot
from llmperf_sdk.report._plot import Plot, Trace, axis, domains, literal, plot, rule, suffix, trace

HEADLINE = ("ttft.p50", "tpot.p50", "latency.p50", "output_tokens_per_second")
_STYLES = {
    "better": (_plot.GOOD, "circle"),
    "worse": (_plot.BAD, "square"),
    "same": (_plot.INK, "diamond"),
    "inconclusive": (_plot.UNSURE, "circle-open"),
    None: (_plot.QUIET, "x"),
}


def ratios(comparison: Comparison) -> Plot | None:
    """One pair has a row for each metric. Several have a row each, and a panel for each headline metric."""
    pairs = comparison.pairs
    if len(pairs) == 1:
        found = [each for each in tables.shown(pairs[0]) if each.metric not in LENGTHS and each.ratio]
        labels, panels = [each.metric for each in found], {"candidate / baseline": found}
    else:
        several = len({pair.candidate for pair in pairs}) > 1
        labels = [", ".join(filter(None, [pair.candidate * several, pair.cell])) for pair in pairs]
        panels = {metric: [pair[metric] for pair in pairs] for metric in HEADLINE}
    if not (panels := {title: row for title, row in panels.items() if any(each.ratio for each in row)}):
        return None
    rows = {"tickvals": [*range(len(labels))], "ticktext": [f"{literal(label)} " for label in labels]}
    layout: dict[str, Any] = {"yaxis": axis("", range=[len(labels) - 0.5, -0.5], **rows), "shapes": []}
    traces: list[Trace] = []
    for n, (domain, (title, row)) in enumerate(zip(domains(len(panels), 0.04), panels.items(), strict=True)):
        x = f"x{suffix(n)}"
        traces += [each | {"xaxis": x} for each in _marks(row)]
        scale = _scale(row, comparison.margin, 9 if len(panels) == 1 else 5)
        layout[f"xaxis{suffix(n)}"] = axis(title, domain=domain, anchor="y", **scale)
        margin = {"type": "rect", "x0": 1 - comparison.margin, "x1": 1 + comparison.margin, "y0": 0, "y1": 1}
        shade = {"fillcolor": _plot.QUIET, "opacity": 0.13, "line": {"width": 0}, "layer": "below"}
        layout["shapes"] += [
            shape | {"xref": x, "yref": "paper"} for shape in (margin | shade, rule("x", 1, _plot.QUIET))
        ]
    note = (
        f"Bars are {comparison.confidence * 100:g}% intervals, and the band is the margin of "
        f"{comparison.margin * 100:g}%. Times are better to the left, and rates to the right."
    )
    height = 170 + 25 * max(len(labels), 3)
    return plot("Ratio to the baseline", [note], traces, wide=True, height=height, showlegend=True, **layout)


def _marks(row: Sequence[Difference]) -> Iterator[Trace]:
    for verdict, (paint, symbol) in _STYLES.items():
        found = [(n, each.ratio, each.interval) for n, each in enumerate(row) if each.ratio]
        if not (found := [point for point in found if row[point[0]].verdict == verdict]):
            continue
        bars = {
            "array": [ends[1] - ratio if ends else None for _, ratio, ends in found],
            "arrayminus": [ratio - ends[0] if ends else None for _, ratio, ends in found],
        }
        yield trace(
            verdict or "no verdict",
            [ratio for _, ratio, _ in found],
            [n for n, *_ in found],
            paint,
            "markers",
            marker={"size": 9, "symbol": symbol},
            error_x=bars | {"symmetric": False, "color": paint, "thickness": 2, "width": 4},
            text=["{:.3f} to {:.3f}".format(*ends) if ends else "no interval" for *_, ends in found],
            hovertemplate="%{x:.3f} (%{text}): %{fullData.name}<extra></extra>",
        )


def _scale(row: Sequence[Difference], margin: float, most_ticks: int) -> dict[str, Any]:
    """Logarithmic, so that half and double lie equally far from 1."""
    ends = [end for each in row if each.ratio and each.ratio > 0 for end in each.interval or [each.ratio]]
    logs = [math.log10(end) for end in (*ends, 1 - margin, 1 + margin)]
    slack = 0.1 * (max(logs) - min(logs))
    low, high = min(logs) - slack, max(logs) + slack
    step = (high - low) / most_ticks
    digits = 2 if step > 0.04 else 3 if step > 0.004 else 5
    ticks = [float(f"{10 ** (n * step):.{digits}g}") for n in range(int(low / step), int(high / step) + 1)]
    return {"type": "log", "range": [low, high], "tickvals": ticks, "ticktext": [f"{t:g}" for t in ticks]}
