"""Plots the distribution of a time, for one run or for the sides of a comparison."""

from collections.abc import Sequence

import numpy as np

from llmperf_sdk._core.results.arrays import FloatArray
from llmperf_sdk._render.summary import cell
from llmperf_sdk._result import Result
from llmperf_sdk.report._plots.groups import Group, goals_on, having, missing_sides_note, runs_of
from llmperf_sdk.report._plots.plot import (
    QUIET,
    Panel,
    Plot,
    Trace,
    axis,
    color,
    dashed_line,
    log_scale,
    named,
    needs_log,
    numbers,
    objective_line,
    objectives_note,
    translucent,
)
from llmperf_sdk.report._wording import FROM_DUE, has_waited, title_of, with_wait

_MARKED = ("p50", "p90", "p99")


def histogram(groups: Sequence[Group], metric: str) -> Plot | None:
    runs = runs_of(groups)
    shown = with_wait(metric, runs)
    if not (found := having(groups, shown)):
        return None
    notes, is_one_run = [missing_sides_note(groups, len(found))], len(runs) == 1
    if is_one_run and shown != metric and has_waited(runs[0]):
        found = [(FROM_DUE, *found[0][1:]), ("once sent", color(1), groups[0].values(metric))]
    times = [1000 * values[0] for *_, values in found]
    goals = goals_on(runs, metric)
    ends = [min(map(np.min, times)), max(map(np.max, times))]
    extent = [*ends, *(1000 * goal.limit for goal in goals)]
    low, high = min(extent), max(extent)
    log = needs_log(low, high)
    edges = _edges(ends[0], ends[1], max(map(len, times)), log=log)
    traces = [
        _bars(name, line_color, edges, values)
        for (name, line_color, _), values in zip(found, times, strict=True)
    ]
    shapes = [objective_line("x", goal) for goal in goals]
    if is_one_run:
        distribution = getattr(runs[0].summary, shown)
        shapes += [dashed_line("x", 1000 * getattr(distribution, p), QUIET, "dot") for p in _MARKED]
        notes.append(_percentiles_note(runs[0], shown))
    notes.append(objectives_note(goals))
    if any(getattr(run.summary, shown).lower_bounds for run in runs):
        notes.append("Requests that did not finish cut off the tail.")
    x = axis("ms, log scale", **log_scale(low / 1.2, high * 1.2)) if log else axis("ms", rangemode="normal")
    if goals and not log:  # a line at the very edge would pass for the frame
        slack = 0.05 * (high - low or high)
        x["range"] = [min(low - slack, edges[0]), max(high + slack, edges[-1])]
    panel = Panel(traces, x, axis("% of requests"), shapes)
    return Plot(title_of(shown), notes, [panel], legend=len(groups) > 1, layout={"barmode": "overlay"})


def _edges(low: float, high: float, size: int, *, log: bool) -> FloatArray:
    bins = int(np.clip(2 * np.sqrt(size), 10, 70))
    slack = 1e-3 * (low if log else high or 1)
    spaced = np.geomspace if log else np.linspace
    return spaced(low - slack, high + slack, bins + 1)


def _bars(name: str, line_color: str, edges: FloatArray, times: FloatArray) -> Trace:
    counts = np.histogram(times, edges)[0]
    starts, ends = edges[:-1][counts > 0], edges[1:][counts > 0]
    return {
        "type": "bar",
        **named(name, "%{customdata[0]:,.5~r} to %{customdata[1]:,.5~r} ms<br>%{y:.3~r}% of requests"),
        "x": numbers((starts + ends) / 2),
        "width": numbers(ends - starts),
        "y": numbers(100 * counts[counts > 0] / len(times)),
        "customdata": [*zip(numbers(starts), numbers(ends), strict=True)],
        "marker": {"color": translucent(line_color, 0.45), "line": {"color": line_color, "width": 1}},
        "hoverlabel": {"bgcolor": line_color},
    }


def _percentiles_note(run: Result, metric: str) -> str:
    texts = ", ".join(f"{p} {cell(run.summary, metric, p).strip()}" for p in _MARKED)
    footnote = " * Too few samples." if "*" in texts else ""
    return f"Dotted lines: {texts.replace('>=', '≥')} ms.{footnote}"
