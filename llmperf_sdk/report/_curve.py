"""Latency against throughput or load, with the objectives."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from attrs import frozen

from llmperf_sdk._results.objective import ERROR_RATE, Objective, as_objective
from llmperf_sdk._results.result import Result
from llmperf_sdk._studies.cells import typical
from llmperf_sdk.report._plot import (
    BAD,
    Plot,
    axis,
    color,
    dash,
    domains,
    literal,
    log_scale,
    plot,
    rule,
    suffix,
    trace,
)

_SYMBOLS = {"met": "circle", "missed": "x", "client": "square-open"}
_LEGEND = {"missed": "A cross missed an objective.", "client": "At a square, this process was the limit."}


@frozen
class Point:
    """One load, with its repeats."""

    level: float
    label: str
    verdict: str
    runs: Sequence[Result]


def curve(series: Mapping[str, Sequence[Point]], *, by_level: str | None = None) -> Plot | None:
    """``by_level`` puts the load, under that title, in the place of throughput."""
    points = [point for points in series.values() for point in points]
    runs = [run for point in points for run in point.runs]
    goals = {str(goal): goal for run in runs for goal in map(as_objective, run.settings.objectives)}
    panels = [text for text, goal in goals.items() if goal.metric != ERROR_RATE]
    panels += [f"{m}.p50" for m in ("ttft", "latency") if not any(p.startswith(m) for p in panels)]
    panels = [panel for panel in panels if any(_time(point, panel) is not None for point in points)]
    counted = any(run.summary.succeeded and run.summary.output_tokens_per_second for run in runs)
    rate = "output_tokens_per_second" if counted else "requests_per_second"
    if not panels:
        return None
    layout: dict[str, Any] = {"shapes": []}
    traces = []
    for n, (panel, domain) in enumerate(zip(panels, domains(len(panels), 0.08), strict=True)):
        for number, (name, line) in enumerate(series.items()):
            places = [point.level if by_level else typical(point.runs, rate) for point in line]
            traces.append(
                trace(
                    name,
                    places,
                    [_time(point, panel) for point in line],
                    color(number),
                    "lines+markers",
                    line={"dash": dash(number)},
                    marker={"size": 9, "symbol": [_SYMBOLS[point.verdict] for point in line]},
                    text=[literal(point.label) + _bound(point, panel) + _lost(point) for point in line],
                    hovertemplate="%{fullData.name}<br>%{text}<br>%{x:,.4~r}: %{y:,.4~r} ms<extra></extra>",
                    xaxis=f"x{suffix(n)}",
                    yaxis=f"y{suffix(n)}",
                )
            )
        times = [time for point in points if (time := _time(point, panel)) is not None]
        if goal := goals.get(panel):
            times.append(1000 * goal.limit)
            layout["shapes"].append(rule("y", times[-1], BAD, n))
        low, high = min(times), max(times)
        scale = log_scale(low / 1.3, high * 1.3) if 0 < 30 * low < high else {"range": [0, 1.1 * high]}
        title = f"{goal.metric if goal else panel} (ms{', log scale' * ('type' in scale)})"
        across = by_level or rate.replace("_per_second", "/s").replace("_", " ")
        layout[f"xaxis{suffix(n)}"] = axis(across, domain=domain, anchor=f"y{suffix(n)}")
        layout[f"yaxis{suffix(n)}"] = axis(title, anchor=f"x{suffix(n)}", **scale)
    limits = ", ".join(worded(goals[panel]) for panel in panels if panel in goals)
    timed = any(run.summary.send_lag.count for run in runs)
    dashes = f"Red dashes: {limits}." + " Objectives count from the due time." * timed
    notes = [
        "Each point is a load" + ", at the median of its repeats" * (len(runs) > len(points)) + ".",
        *(note for verdict, note in _LEGEND.items() if any(point.verdict == verdict for point in points)),
        "Timeouts make some lower bounds." * any(_bound(p, panel) for p in points for panel in panels),
        "Some had failures, whose times are left out." * any(map(_lost, points)),
    ]
    title = f"Latency by {'load' if by_level else 'throughput'}"
    lines = [" ".join(filter(None, notes)), dashes * bool(limits)]
    return plot(title, lines, traces, wide=True, height=430 + 20 * (len(series) // 5), **layout)


def amount(goal: Objective, value: float | None) -> str:
    """Of what the objective limits, with its unit."""
    if value is None:
        return "unknown"
    return f"{100 * value:.4g}%" if goal.metric == ERROR_RATE else f"{round(1000 * value, 2):,.9g} ms"


def worded(goal: Objective) -> str:
    return f"{goal.metric} ≤ {amount(goal, goal.limit)}"


def _lost(point: Point) -> str:
    lost = sum(len(run.records) - run.summary.succeeded for run in point.runs)
    return f", {lost:,} not ok" * (lost > 0)


def _time(point: Point, panel: str) -> float | None:
    """In ms. An objective's value is the one that was judged: under a timetable, from the due time."""
    if " " in panel:
        outcomes = [o for run in point.runs for o in run.summary.objectives if o.objective == panel]
        values = [outcome.value for outcome in outcomes if outcome.value is not None]
        return 1000 * median(values) if len(values) == len(point.runs) else None
    return (value := typical(point.runs, panel)) and 1000 * value


def _bound(point: Point, panel: str) -> str:
    metric, _, statistic = panel.split()[0].partition(".")
    cut = any((statistic or "max") in getattr(run.summary, metric).lower_bounds for run in point.runs)
    return ", a lower bound" * cut
