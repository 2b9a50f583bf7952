"""What all plots share. They are plotly's plain dicts, so that only the last step needs plotly."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from llmperf_sdk._results.table import printable

Trace = dict[str, Any]
Series = ArrayLike | Sequence[float | None]
GOOD, BAD, UNSURE, QUIET, INK = "#12805c", "#cf3a32", "#b7791f", "#6b7686", "#1d2633"
TITLES = {"ttft": "Time to first token", "tpot": "Time per output token", "latency": "Request latency"}
_COLORS = ("#2f6fde", "#ec7a1c", "#8a4fd3", "#0f9bab", "#d04a93", "#7a8b22", "#8c5a3c", "#44546a")
_DASHES = ("solid", "dot", "dashdot", "longdash")
_AXIS = {"gridcolor": "#ebeef3", "linecolor": "#c9d0da", "zeroline": False, "automargin": True}
_ROUND = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))
_LONGEST_NAME = 60


@frozen
class Plot:
    figure: dict[str, Any]
    wide: bool


def literal(text: str) -> str:
    """plotly reads tags, entities, $mathematics$ and %{templates} in any text."""
    text = printable(text)
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME // 3]}…{text[-_LONGEST_NAME * 2 // 3 :]}"
    return html.escape(text, quote=False).replace("$", "&#36;").replace("{", "&#123;")


def color(number: int) -> str:
    return _COLORS[number % len(_COLORS)]


def dash(number: int) -> str:
    """Tells lines apart once the colours have run out."""
    return _DASHES[number // len(_COLORS) % len(_DASHES)]


def faint(hex_color: str) -> str:
    return "rgba({},{},{},0.18)".format(*bytes.fromhex(hex_color[1:]))


def numbers(values: Series) -> list[float | None]:
    """Seven digits keep the file small. What is unknown leaves a gap."""
    return [float(f"{v:.7g}") if np.isfinite(v) else None for v in np.asarray(values, float).tolist()]


def trace(name: str, x: Series, y: Series, paint: str, mode: str = "lines", **more: Any) -> Trace:
    return {
        "type": "scatter",
        "name": literal(name),
        "legendgroup": literal(name),
        "x": numbers(x),
        "y": numbers(y),
        "mode": mode,
        "hovertemplate": "%{fullData.name}<br>%{x:,.4~f}: %{y:,.2~f}<extra></extra>",
        **more,
        "line": {"color": paint, "width": 2} | more.get("line", {}),
        "marker": {"color": paint} | more.get("marker", {}),
    }


def axis(title: str, **more: Any) -> dict[str, Any]:
    return _AXIS | {"title": {"text": title, "standoff": 8}, "rangemode": "tozero"} | more


def log_scale(low: float, high: float, most_ticks: int = 8) -> dict[str, Any]:
    """With round ticks, written out: plotly's own would mark 200 with a 2."""
    decades = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    ladders = [
        [round(n * step, 9) for n in range(1, int(high / step) + 1)]
        for step in (share * 10.0 ** decades[-1] for share in (0.01, 0.02, 0.05, 0.1, 0.2))
        if high < 3 * low
    ]
    ladders += [[n * 10.0**power for power in decades for n in steps] for steps in _ROUND]
    inside = [[tick for tick in ladder if low <= tick <= high] for ladder in ladders]
    ticks = next((ticks for ticks in inside if len(ticks) <= most_ticks), inside[-1])
    return {
        "type": "log",
        "range": [math.log10(low), math.log10(high)],
        "tickvals": ticks,
        "ticktext": [f"{tick:,.9g}" for tick in ticks],
    }


def suffix(panel: int) -> str:
    """Of the names of a panel's axes."""
    return str(panel + 1) if panel else ""


def domains(panels: int, gap: float) -> list[list[float]]:
    size = (1 - gap * (panels - 1)) / panels
    return [[n * (size + gap), min(1, n * (size + gap) + size)] for n in range(panels)]


def rule(direction: str, at: float, paint: str, panel: int = 0) -> dict[str, Any]:
    """A dashed line across a panel, where the axis ``direction`` has the value ``at``."""
    other, n = "y" if direction == "x" else "x", suffix(panel)
    ends = {f"{direction}0": at, f"{direction}1": at, f"{other}0": 0, f"{other}1": 1}
    return {
        "type": "line",
        **ends,
        f"{direction}ref": f"{direction}{n}",
        f"{other}ref": f"{other}{n} domain",
        "line": {"color": paint, "width": 1.5, "dash": "dash"},
    }


def plot(
    title: str,
    notes: Iterable[str],
    traces: Sequence[Trace],
    *,
    wide: bool = False,
    height: int = 360,
    **layout: Any,
) -> Plot:
    """Traces of one name share an entry in the legend. Titles and notes are plotly's markup."""
    named: set[str] = set()
    for each in traces:
        each["showlegend"] = each.get("showlegend", True) and each["name"] not in named
        named |= {each["name"]} if each["showlegend"] else set()
    lines = list(filter(None, notes))
    subtitle = {"text": "<br>".join(lines), "font": {"size": 12, "color": QUIET}}
    heading = {"text": f"<b>{title}</b>", "font": {"size": 15}, "subtitle": subtitle}
    shared = {
        "template": {},
        "title": heading | {"x": 0, "y": 1, "yanchor": "top", "pad": {"l": 18, "t": 20}},
        "height": height,
        "margin": {"l": 64, "r": 24, "t": 58 + 16 * max(len(lines), 1), "b": 52},
        "font": {"family": "system-ui, Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "showlegend": len(named) > 1,
        "legend": {"orientation": "h", "yref": "container", "y": 0.01, "yanchor": "bottom", "x": 0},
        "hovermode": "closest",
    }
    return Plot({"data": list(traces), "layout": shared | layout}, wide)
