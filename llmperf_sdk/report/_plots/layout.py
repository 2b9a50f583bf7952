"""Lays a plot out: as one figure for plotly's users, or as bare panels for a page to arrange."""

import html
import textwrap
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from llmperf_sdk.report._plots.plot import QUIET, Panel, Plot, Trace, as_markup

Figure = dict[str, Any]
_STYLE = {
    "template": {},
    "font": {"family": "system-ui, Helvetica, Arial, sans-serif", "size": 12, "color": "#1d2633"},
    "paper_bgcolor": "white",
    "plot_bgcolor": "white",
    "hovermode": "closest",
}
_GLYPHS = {"circle": "●", "square": "■", "diamond": "◆", "circle-open": "○", "x": "✖", "star": "★"}


@frozen
class LegendEntry:
    name: str
    group: str
    color: str
    glyph: str


def whole_figure(plot: Plot) -> Figure:
    """Return the plot with its caption, its legend and all its panels."""
    figure = _joined(plot, plot.panels)
    listed: set[str] = set()
    for trace in figure["data"]:
        trace["showlegend"] = trace.get("showlegend", True) and trace["legendgroup"] not in listed
        if trace["showlegend"]:
            listed.add(trace["legendgroup"])
    lines = [as_markup(line) for note in plot.notes for line in textwrap.wrap(note, 110)]
    subtitle = {"text": "<br>".join(lines), "font": {"size": 12, "color": QUIET}}
    title = {"text": f"<b>{as_markup(plot.title)}</b>", "font": {"size": 15}, "subtitle": subtitle}
    top = 58 + 16 * max(len(lines), 1)
    figure["layout"] |= {
        "title": title | {"x": 0, "y": 1, "yanchor": "top", "pad": {"l": 18, "t": 20}},
        "height": plot.height + top + 20 * (len(listed) // 5),
        "margin": {"l": 64, "r": 24, "t": top, "b": 52},
        "showlegend": bool(legend_of(plot)),
        "legend": {"orientation": "h", "yref": "container", "y": 0.01, "yanchor": "bottom", "x": 0},
    }
    return figure


def bare_figures(plot: Plot) -> list[Figure]:
    """Return the figures that a page draws. Its caption and legend are HTML, which wraps at any width."""
    parts = [plot.panels] if plot.stacked else [[panel] for panel in plot.panels]
    figures = [_joined(plot, panels) for panels in parts]
    for figure in figures:
        margin = {"l": 48, "r": 20, "t": 22, "b": 44}
        figure["layout"] |= {"height": plot.height, "margin": margin, "showlegend": False}
    return figures


def legend_of(plot: Plot) -> list[LegendEntry]:
    """Return an entry for each name among the traces, or none if a legend would say nothing."""
    entries: dict[str, LegendEntry] = {}
    for panel in plot.panels:
        for trace in panel.traces:
            if trace.get("showlegend", True):
                entries.setdefault(trace["legendgroup"], _entry(trace))
    return list(entries.values()) if plot.legend or len(entries) > 1 else []


def _entry(trace: Trace) -> LegendEntry:
    marker = trace["marker"]
    if trace["type"] == "bar":
        glyph, color = "■", marker["line"]["color"]
    elif "lines" in trace["mode"]:
        glyph, color = "━" if trace["line"].get("dash", "solid") == "solid" else "┅", trace["line"]["color"]
    else:
        glyph, color = _GLYPHS.get(str(marker.get("symbol")), "●"), marker["color"]
    return LegendEntry(html.unescape(trace["legendgroup"]), trace["legendgroup"], color, glyph)


def _joined(plot: Plot, panels: Sequence[Panel]) -> Figure:
    layout: dict[str, Any] = _STYLE | plot.layout | {"shapes": []}
    traces = []
    domains = _domains(len(panels), 0.04)[::-1] if plot.stacked else _domains(len(panels), 0.08)
    for n, (panel, domain) in enumerate(zip(panels, domains, strict=True)):
        own = str(n + 1) if n else ""
        has_the_first_rows = "ticktext" in panel.y and panel.y == panels[0].y
        x, y = "" if plot.stacked else own, "" if has_the_first_rows else own
        layout[f"xaxis{x}"] = panel.x | {"anchor": f"y{y}"} | ({} if plot.stacked else {"domain": domain})
        layout.setdefault(
            f"yaxis{y}", panel.y | {"anchor": f"x{x}"} | ({"domain": domain} if plot.stacked else {})
        )
        traces += [trace | {"xaxis": f"x{x}", "yaxis": f"y{y}"} for trace in panel.traces]
        layout["shapes"] += [
            shape | {"xref": shape["xref"].replace("x", f"x{x}"), "yref": shape["yref"].replace("y", f"y{y}")}
            for shape in panel.shapes
        ]
    return {"data": traces, "layout": layout}


def _domains(panels: int, gap: float) -> list[list[float]]:
    gap = min(gap, 0.5 / panels)
    size = (1 - gap * (panels - 1)) / panels
    return [[n * (size + gap), min(1, n * (size + gap) + size)] for n in range(panels)]
