"""Plots latency against throughput or load, with the objectives."""

from collections.abc import Mapping, Sequence
from statistics import median

from attrs import frozen

from llmperf_sdk._core.results.objective import Objective, as_objective
from llmperf_sdk._result import Result
from llmperf_sdk._studies.cells import median_of
from llmperf_sdk.report._plots.plot import (
    Panel,
    Plot,
    Trace,
    axis,
    color,
    dash,
    escape,
    labels,
    objective_line,
    objectives_note,
    time_axis,
    trace,
)
from llmperf_sdk.report._wording import FROM_DUE, goals_of, is_time, with_wait

_SYMBOLS = {"met": "circle", "missed": "x", "client": "square-open", "unknown": "diamond-open"}
_LEGEND = {
    "missed": "A cross missed an objective.",
    "client": "At a square, this process was the limit.",
    "unknown": "A diamond cannot tell whether it met the objectives.",
}
_LOADS = {"concurrency": "concurrency", "rate": "offered rate", "speed": "speed"}
Statistic = Objective | str
"""What a panel shows: the value that an objective judged, or a metric such as "ttft.p50"."""


@frozen
class Point:
    """One load, with its repeats."""

    by: str
    """The kind of load: "concurrency", "rate" or "speed"."""
    level: float
    verdict: str
    runs: Sequence[Result]

    @property
    def load(self) -> str:
        return f"{_LOADS[self.by]} {self.label}"

    @property
    def symbol(self) -> str:
        return _SYMBOLS[self.verdict]

    @property
    def label(self) -> str:
        """The load in a few characters, to stand beside its mark."""
        if self.by == "concurrency":
            return f"{self.level:,.0f}"
        return f"{self.level:.4g}/s" if self.by == "rate" else f"{self.level:.4g}x"


def curve(series: Mapping[str, Sequence[Point]], *, by_level: str | None = None) -> Plot | None:
    """Plot latency by throughput. With ``by_level``, plot it by load, in that unit."""
    points = [point for points in series.values() for point in points]
    runs = [run for point in points for run in point.runs]
    ceilings = list(filter(is_time, goals := goals_of(runs)))
    limited = {goal.metric.partition(".")[0] for goal in ceilings}
    statistics: list[Statistic] = [*ceilings, *(f"{m}.p50" for m in ("ttft", "latency") if m not in limited)]
    statistics = [each for each in statistics if any(_time(point, each) is not None for point in points)]
    if not statistics:
        return None
    counted = any(run.summary.succeeded and run.summary.output_tokens_per_second for run in runs)
    rate = "output_tokens_per_second" if counted else "requests_per_second"
    floors = [goal for goal in goals if goal.metric == rate and not by_level]
    unit = by_level or ("output tokens/s" if counted else "completed requests/s")
    panels = []
    for statistic in statistics:
        traces = [
            _line(n, name, line, statistic, None if by_level else rate, unit)
            for n, (name, line) in enumerate(series.items())
        ]
        times = [time for each in traces for time in each["y"] if time is not None]
        lines = [objective_line("x", floor) for floor in floors]
        if isinstance(statistic, Objective):
            times.append(1000 * statistic.limit)
            lines.append(objective_line("y", statistic))
        places = [place or 0 for each in traces for place in each["x"]] + [floor.limit for floor in floors]
        x = axis(unit, range=[0, 1.12 * max(places) or 1])
        name = statistic.metric if isinstance(statistic, Objective) else with_wait(statistic, runs)
        panels.append(Panel(traces, x, time_axis(name, times), lines))
    notes = [
        *point_notes(points, are_labelled=not by_level),
        objectives_note([*(goal for goal in ceilings if goal in statistics), *floors]),
    ]
    if any(run.summary.send_lag.count for run in runs):
        notes.append(f"Under a rate or a replay, ttft and latency count {FROM_DUE}.")
    if any(_is_lower_bound(point, statistic) for point in points for statistic in statistics):
        notes.append("Timeouts make some lower bounds.")
    if any(map(_lost, points)):
        notes.append("Some had failures, whose times are left out.")
    return Plot(f"Latency by {'load' if by_level else 'throughput'}", notes, panels, wide=True, height=330)


def point_notes(points: Sequence[Point], *, are_labelled: bool = True) -> list[str]:
    """Return what the points stand for, and what each kind of mark among them means."""
    what = "Each point is a load"
    if are_labelled:
        what += f", labelled with its {' or '.join(sorted({_LOADS[point.by] for point in points}))}"
    if any(len(point.runs) > 1 for point in points):
        what += ", at the median of its repeats"
    verdicts = {point.verdict for point in points}
    return [f"{what}.", *(note for verdict, note in _LEGEND.items() if verdict in verdicts)]


def _line(
    number: int, name: str, points: Sequence[Point], statistic: Statistic, rate: str | None, unit: str
) -> Trace:
    """Return a line through the points, placed by their ``rate``, or else by their level."""
    return trace(
        name,
        [median_of(point.runs, rate) if rate else point.level for point in points],
        [_time(point, statistic) for point in points],
        color(number),
        "lines+markers+text" if rate else "lines+markers",
        line={"dash": dash(number)},
        marker={"size": 9, "symbol": [point.symbol for point in points]},
        hovertext=[about(point, is_lower_bound=_is_lower_bound(point, statistic)) for point in points],
        hover=f"%{{hovertext}}<br>%{{y:,.4~r}} ms at %{{x:,.4~r}} {unit}",
        **labels(point.label for point in points),
    )


def about(point: Point, *, is_lower_bound: bool = False) -> str:
    """Return what a point's hover box says beside its figures."""
    parts = [
        point.load,
        point.verdict if point.runs[0].settings.objectives else "",
        "a lower bound" if is_lower_bound else "",
        f"{_lost(point):,} not ok" if _lost(point) else "",
    ]
    return escape(", ".join(filter(None, parts)))


def _lost(point: Point) -> int:
    return sum(run.summary.failed + run.summary.cancelled + run.summary.dropped for run in point.runs)


def _metric(statistic: Statistic) -> str:
    return statistic.metric if isinstance(statistic, Objective) else statistic


def _time(point: Point, statistic: Statistic) -> float | None:
    """Return a point's value in milliseconds. Under a timetable it includes the wait before sending."""
    if isinstance(statistic, Objective):
        outcomes = [outcome for run in point.runs for outcome in run.summary.objectives]
        values = [o.value for o in outcomes if as_objective(o.objective) == statistic and o.value is not None]
        return 1000 * median(values) if len(values) >= len(point.runs) else None
    seconds = median_of(point.runs, with_wait(statistic, point.runs))
    return None if seconds is None else 1000 * seconds


def _is_lower_bound(point: Point, statistic: Statistic) -> bool:
    name, _, which = with_wait(_metric(statistic), point.runs).partition(".")
    return any((which or "max") in getattr(run.summary, name).lower_bounds for run in point.runs)
