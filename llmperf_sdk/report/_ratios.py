"""A comparison's ratios, each with its interval."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from llmperf_sdk._compare import tables
from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._compare.metrics import LENGTHS
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk.report import _plot
from llmperf_sdk.report._plot import Plot, Trace, axis, domains, literal, log_scale, plot, rule, suffix, trace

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
        found = [each for each in tables.shown(pairs[0]) if each.metric not in LENGTHS and _drawn(each)]
        labels, panels = [each.metric for each in found], {"candidate / baseline": found}
    else:
        several = len({pair.candidate for pair in pairs}) > 1
        labels = [", ".join(filter(None, [pair.candidate * several, pair.cell])) for pair in pairs]
        panels = {metric: [pair[metric] for pair in pairs] for metric in HEADLINE}
    if not (panels := {title: row for title, row in panels.items() if any(map(_drawn, row))}):
        return None
    rows = {"tickvals": [*range(len(labels))], "ticktext": [f"{literal(label)} " for label in labels]}
    layout: dict[str, Any] = {"yaxis": axis("", range=[len(labels) - 0.5, -0.5], **rows), "shapes": []}
    traces: list[Trace] = []
    for n, (domain, (title, row)) in enumerate(zip(domains(len(panels), 0.04), panels.items(), strict=True)):
        x = f"x{suffix(n)}"
        traces += [each | {"xaxis": x} for each in _marks(row)]
        scale = _scale(row, comparison.margin, 12 if len(panels) == 1 else 5)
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
    bare = any(_drawn(each) and not each.interval for row in panels.values() for each in row)
    notes = [note, "A mark with no bar has no interval: its uncertainty is unknown." * bare]
    height = 170 + 25 * max(len(labels), 3)
    return plot("Ratio to the baseline", notes, traces, wide=True, height=height, showlegend=True, **layout)


def _drawn(found: Difference) -> bool:
    return found.ratio is not None and found.ratio > 0


def _marks(row: Sequence[Difference]) -> Iterator[Trace]:
    # Those with no interval are a trace apart, since plotly would give them a bar of no width.
    for (verdict, (paint, symbol)), barred in product(_STYLES.items(), (True, False)):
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
            paint,
            "markers",
            marker={"size": 9, "symbol": symbol},
            error_x=bars | {"visible": barred, "symmetric": False, "color": paint, "width": 4},
            text=["{:.3f} to {:.3f}".format(*ends) if ends else "no interval" for *_, ends in found],
            hovertemplate="%{x:.3f} (%{text}): %{fullData.name}<extra></extra>",
        )


def _scale(row: Sequence[Difference], margin: float, most_ticks: int) -> dict[str, Any]:
    """Logarithmic, so that half and double lie equally far from 1."""
    ends = [end for each in filter(_drawn, row) for end in (each.ratio or 1, *(each.interval or ()))]
    low, high = min(*ends, 1 - margin), max(*ends, 1 + margin)
    slack = (high / low) ** 0.1
    return log_scale(low / slack, high * slack, most_ticks)
