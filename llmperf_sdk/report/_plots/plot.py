"""The parts that all plots are made of: panels, traces, axes and lines."""

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from attrs import Factory, field, frozen
from numpy.typing import ArrayLike

from llmperf_sdk._core.results.objective import Objective
from llmperf_sdk._render.text import printable
from llmperf_sdk.report._wording import is_time, worded

Trace = dict[str, Any]
Shape = dict[str, Any]
Series = ArrayLike | Sequence[float | None]
# Middle tones, which show on the light theme and the dark one.
GOOD, BAD, UNSURE, QUIET = "#1a9a6e", "#e0483f", "#c4861f", "#7d8898"
_COLORS = ("#3d7ce8", "#ec7a1c", "#9a66e0", "#0f9bab", "#d4569b", "#869826", "#a8734f", "#71829c")
_DASHES = ("solid", "dot", "dashdot", "longdash")
_AXIS = {"gridcolor": "#ebeef3", "linecolor": "#c9d0da", "zeroline": False, "automargin": True}
_LONGEST_NAME = 60
_WIDEST_TICK = 24  # characters, which leave a phone room for the plot
_LOG_FROM = 30  # the ratio of the highest value to the lowest


@frozen
class Panel:
    """Traces on one pair of axes."""

    traces: Sequence[Trace]
    x: dict[str, Any]
    y: dict[str, Any]
    shapes: Sequence[Shape] = ()


def _not_empty(notes: Iterable[str]) -> list[str]:
    return [note for note in notes if note]


@frozen
class Plot:
    """Panels under one caption. The title and the notes are plain text."""

    title: str
    notes: list[str] = field(converter=_not_empty)
    panels: Sequence[Panel]
    stacked: bool = False
    """Whether the panels lie over one horizontal axis. If not, a page can place each by itself."""
    wide: bool = False
    height: int = 290
    legend: bool = False
    """Whether even a lone trace needs its name shown."""
    layout: dict[str, Any] = Factory(dict)


def as_markup(text: str) -> str:
    """Escape text, since plotly reads tags, entities, $mathematics$ and %{templates} in it."""
    return html.escape(printable(text), quote=False).replace("$", "&#36;").replace("{", "&#123;")


def shortened(text: str, most: int = _LONGEST_NAME) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 3]}…{text[-most * 2 // 3 :]}"


def escape(text: str) -> str:
    return as_markup(shortened(text))


def color(number: int) -> str:
    return _COLORS[number % len(_COLORS)]


def dash(number: int) -> str:
    """Return a line style, which tells lines apart once the colours have run out."""
    return _DASHES[number // len(_COLORS) % len(_DASHES)]


def translucent(hex_color: str, opacity: float = 0.18) -> str:
    return "rgba({},{},{},{})".format(*bytes.fromhex(hex_color[1:]), opacity)


def numbers(values: Series) -> list[float | None]:
    """Round to seven digits, to keep the file small. Unknown values become None, which leaves a gap."""
    return [float(f"{v:.7g}") if np.isfinite(v) else None for v in np.asarray(values, float).tolist()]


def named(name: str, hover: str) -> Trace:
    """Return a trace's name and its hover box, which is a plotly template with the units in it."""
    box = (
        {"hovertemplate": f"%{{fullData.name}}<br>{hover}<extra></extra>"} if hover else {"hoverinfo": "skip"}
    )
    return {"name": escape(name), "legendgroup": as_markup(name), **box}


def trace(
    name: str, x: Series, y: Series, line_color: str, mode: str = "lines", *, hover: str, **more: Any
) -> Trace:
    return {
        "type": "scatter",
        **named(name, hover),
        "x": numbers(x),
        "y": numbers(y),
        "mode": mode,
        **more,
        "line": {"color": line_color, "width": 2} | more.get("line", {}),
        "marker": {"color": line_color} | more.get("marker", {}),
    }


def labels(texts: Iterable[str], position: str = "top center") -> Trace:
    """Return the settings of a trace that write a short text at each point."""
    return {
        "text": [as_markup(shortened(text, _WIDEST_TICK)) for text in texts],
        "textposition": position,
        "textfont": {"size": 11},
        "cliponaxis": False,
    }


def axis(title: str, **more: Any) -> dict[str, Any]:
    shared = {
        "title": {"text": title, "standoff": 8},
        "rangemode": "tozero",
        "tickformat": ",~r",
        "tickangle": 0,
    }
    return _AXIS | shared | more


def row_axis(names: Sequence[str]) -> tuple[dict[str, Any], int]:
    """Return a vertical axis with a row for each name, from the top down, and the height that it needs."""
    wrapped = [textwrap.wrap(shortened(name), _WIDEST_TICK, drop_whitespace=False) for name in names]
    texts = ["<br>".join(map(as_markup, lines)) + " " for lines in wrapped]
    rows = {"tickvals": [*range(len(names))], "ticktext": texts, "range": [len(names) - 0.5, -0.5]}
    row_height = 10 + 16 * max(map(len, wrapped))
    return axis("", fixedrange=True, **rows), 80 + row_height * max(len(names), 3)


def needs_log(low: float, high: float) -> bool:
    return 0 < _LOG_FROM * low < high


def log_scale(low: float, high: float) -> dict[str, Any]:
    """Return a logarithmic axis. Its ticks are plotly's own, so that they follow a zoom."""
    # With more ticks over a few decades, plotly numbers every digit, and the numbers collide.
    ticks = 5 if high < 10 * low else 3 if high < 100 * low else 4
    return {"type": "log", "range": [math.log10(low), math.log10(high)], "nticks": ticks}


def time_axis(name: str, times: Sequence[float]) -> dict[str, Any]:
    """Return a vertical axis of milliseconds that holds all the times, with room for labels above them."""
    low, high = min(times), max(times)
    if needs_log(low, high):
        return axis(f"{name} (ms, log scale)", **log_scale(low / 1.3, high * (high / low) ** 0.1))
    return axis(f"{name} (ms)", range=[0, 1.15 * high])


def dashed_line(direction: str, at: float, line_color: str, style: str = "dash") -> Shape:
    """Return a line across a panel, where the axis ``direction`` has the value ``at``."""
    other = "y" if direction == "x" else "x"
    ends = {f"{direction}0": at, f"{direction}1": at, f"{other}0": 0, f"{other}1": 1}
    return {
        "type": "line",
        **ends,
        f"{direction}ref": direction,
        f"{other}ref": f"{other} domain",
        "line": {"color": line_color, "width": 1.5, "dash": style},
    }


def band(start: float, end: float) -> Shape:
    """Return a shaded span of the horizontal axis."""
    place = {"xref": "x", "x0": start, "x1": end, "yref": "y domain", "y0": 0, "y1": 1, "layer": "below"}
    return {"type": "rect", **place, "fillcolor": QUIET, "opacity": 0.15, "line": {"width": 0}}


def objective_line(direction: str, goal: Objective) -> Shape:
    return dashed_line(direction, 1000 * goal.limit if is_time(goal) else goal.limit, BAD)


def objectives_note(goals: Sequence[Objective]) -> str:
    return f"Red dashes: {', '.join(map(worded, goals))}." if goals else ""
