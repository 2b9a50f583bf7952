"""Plots speed for a user against throughput for a GPU, with the frontier."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from llmperf_sdk.report._plots.curve import Point, about, point_notes
from llmperf_sdk.report._plots.plot import QUIET, Panel, Plot, Trace, axis, color, labels, trace

_HOVER = "%{hovertext}<br>%{x:,.4~r} tokens/s for a user<br>%{y:,.4~r} tokens/s for a GPU"


@frozen
class Tradeoff:
    """One cell of a sweep, with its output tokens a second."""

    target: str
    series: str
    work: str
    """Its workload or lengths. Each has a frontier of its own."""
    point: Point
    per_user: float
    per_gpu: float
    is_on_frontier: bool


def frontier(cells: Sequence[Tradeoff], notes: Sequence[str]) -> Plot | None:
    lines, series = defaultdict[str, list[Tradeoff]](list), defaultdict[str, list[Tradeoff]](list)
    for cell in cells:
        series[cell.series].append(cell)
    for cell in sorted(cells, key=lambda cell: cell.per_user):
        if cell.is_on_frontier:
            lines[cell.work].append(cell)
    if not lines:
        return None
    # Earlier labels win where they collide, so the frontier's come first.
    traces = [_line(line) for line in lines.values()]
    for number, (name, own) in enumerate(series.items()):
        marker = {
            "size": [11 if cell.is_on_frontier else 8 for cell in own],
            "opacity": [1 if cell.is_on_frontier else 0.5 for cell in own],
            "symbol": [cell.point.symbol for cell in own],
        }
        texts = labels("" if cell.is_on_frontier else cell.point.label for cell in own)
        boxes = {"hover": _HOVER, "hovertext": [about(cell.point) for cell in own]}
        traces.append(_trace(name, own, color(number), "markers+text", marker=marker, **texts, **boxes))
    x = axis("tokens/s for a user", range=[0, 1.2 * max(cell.per_user for cell in cells)])
    y = axis("tokens/s for a GPU", range=[0, 1.15 * max(cell.per_gpu for cell in cells)])
    meaning = "The line joins the cells that no other beats on both"
    meaning += ", for each workload." if len(lines) > 1 else "."
    captions = [meaning, *point_notes([cell.point for cell in cells]), *notes]
    return Plot("Frontier: speed against throughput", captions, [Panel(traces, x, y)], wide=True, height=400)


def _line(cells: Sequence[Tradeoff]) -> Trace:
    texts = labels((cell.point.label for cell in cells), "top right")
    unseen = {"size": 11, "opacity": 0}  # these keep the labels clear of the cells' own marks
    return _trace("frontier", cells, QUIET, "lines+markers+text", hover="", marker=unseen, **texts)


def _trace(name: str, cells: Sequence[Tradeoff], line_color: str, mode: str, **more: Any) -> Trace:
    x, y = [cell.per_user for cell in cells], [cell.per_gpu for cell in cells]
    return trace(name, x, y, line_color, mode, **more)
