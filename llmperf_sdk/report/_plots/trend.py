"""Plots one metric over a history's runs, with its changes."""

import math
from collections.abc import Sequence

from llmperf_sdk._history.answer import is_time
from llmperf_sdk._history.changes import Change
from llmperf_sdk._history.history import History
from llmperf_sdk.report._plots.plot import (
    BAD,
    GOOD,
    QUIET,
    Panel,
    Plot,
    Trace,
    axis,
    color,
    dashed_line,
    escape,
    labels,
    shortened,
    trace,
)
from llmperf_sdk.report._wording import count, title_of

_COLORS = {"worse": BAD, "better": GOOD, None: QUIET}
_MOST_TICKS = 7
_MOST_NAMED = 4


def trend(past: History, metric: str) -> Plot | None:
    scale, unit = (1000, "ms") if is_time(metric) else (1, _unit_of(metric))
    values = [None if value is None else scale * value for value in past.values(metric)]
    if not (known := [value for value in values if value is not None]):
        return None
    changes, names = past.changes(metric), past.labels
    hover = f"run %{{x}}: %{{hovertext}}<br>%{{y:,.4~r}} {unit}"
    runs = trace(
        metric,
        range(1, len(past) + 1),
        values,
        color(0),
        "lines+markers",
        line={"width": 1},
        marker={"size": 6},
        hovertext=[escape(name) for name in names],
        hover=hover,
    )
    traces = [runs]
    notes = [_named(changes, names)]
    if changes:
        traces += [_levels(changes, len(past), scale), *(_mark(each, scale, unit, names) for each in changes)]
        notes.append("Grey lines are the levels between changes.")
    if len(known) < len(values):
        notes.append(f"{count(len(values) - len(known), 'run')} cannot show it.")
    # A change of a few percent would vanish on an axis from zero.
    low, high = min(known), max(known)
    slack = max(0.2 * (high - low), 0.03 * high) or 1
    x = axis("run, oldest first", range=[0.5, len(past) + 0.5], dtick=math.ceil(len(past) / _MOST_TICKS))
    y = axis(unit, range=[max(low - slack, 0), high + slack])
    lines = [dashed_line("x", change.index + 1, _COLORS[change.verdict], "dot") for change in changes]
    return Plot(title_of(metric), notes, [Panel(traces, x, y, lines)])


def _unit_of(metric: str) -> str:
    if metric.endswith("_per_second"):
        return metric.removesuffix("_per_second").replace("_", " ") + "/s"
    return "requests/s" if metric == "goodput" else "tokens"


def _size(change: Change) -> str:
    return f"{change.ratio - 1:+.1%}"


def _named(changes: Sequence[Change], names: Sequence[str]) -> str:
    if not changes:
        return "No lasting change was found."
    parts = [f"{_size(change)} at {shortened(names[change.index])}" for change in changes[-_MOST_NAMED:]]
    return f"{'The last changes' if len(changes) > _MOST_NAMED else 'Changed'}: {'; '.join(parts)}."


def _levels(changes: Sequence[Change], runs: int, scale: int) -> Trace:
    starts = [1, *(change.index + 1 for change in changes), runs]
    levels = [changes[0].before, *(change.after for change in changes), changes[-1].after]
    line = {"shape": "hv", "width": 1.5}
    return trace("level", starts, [scale * y for y in levels], QUIET, hover="", line=line, showlegend=False)


def _mark(change: Change, scale: int, unit: str, names: Sequence[str]) -> Trace:
    is_late = change.index > 0.8 * len(names)
    position = f"{'top' if change.ratio > 1 else 'bottom'} {'left' if is_late else 'right'}"
    return trace(
        change.verdict or "changed",
        [change.index + 1],
        [scale * change.after],
        _COLORS[change.verdict],
        "markers+text",
        marker={"size": 11, "symbol": "diamond"},
        hovertext=[escape(names[change.index])],
        hover=f"%{{hovertext}}<br>from {scale * change.before:,.5g} to %{{y:,.5~r}} {unit}",
        showlegend=False,
        **labels([_size(change)], position),
    )
