"""Plots a figure of each target in a sizing, with its interval."""

from collections.abc import Sequence
from typing import NamedTuple

from llmperf_sdk._studies.replicas import Deployment
from llmperf_sdk._studies.sizing import Sizing
from llmperf_sdk.report._plots.plot import Panel, Plot, axis, color, row_axis, trace


class _Figure(NamedTuple):
    value: float
    low: float
    high: float | None
    """None if nothing bounds it from above."""


def capacities(sizing: Sizing) -> Plot | None:
    found = [
        _Figure(each.capacity, each.interval[0] or each.capacity, each.interval[1]) if each.capacity else None
        for each in sizing
    ]
    notes = ["A bar spans where the true limit lies."]
    if any(figure and figure.high is None for figure in found):
        notes.append("At an arrow, no load was seen to miss, so the limit may be higher.")
    return _rows("Capacity of one replica", notes, sizing, found, sizing.unit)


def costs(sizing: Sizing) -> Plot | None:
    if not sizing.rate:
        return None
    notes = ["A bar spans the numbers of replicas that the capacity's interval allows."]
    title = f"Cost of serving {sizing.rate:g} {sizing.unit}"
    return _rows(title, notes, sizing, [_cost(each) for each in sizing], "an hour", "cost of ")


def _cost(deployment: Deployment) -> _Figure | None:
    if (cost := deployment.cost_per_hour) is None or not deployment.replicas_interval:
        return None
    low, high = (deployment.cost_of(replicas) or 0 for replicas in deployment.replicas_interval)
    return _Figure(cost, low, high)


def _rows(
    title: str,
    notes: list[str],
    sizing: Sizing,
    figures: Sequence[_Figure | None],
    unit: str,
    prefix: str = "",
) -> Plot | None:
    traces = []
    for row, (deployment, figure) in enumerate(zip(sizing, figures, strict=True)):
        if figure is None:
            continue
        value, low, high = figure
        bars = {"array": [max((high or value) - value, 0)], "arrayminus": [value - low], "symmetric": False}
        span = f"{low:,.4g} or more" if high is None else f"{low:,.4g} to {high:,.4g}"
        traces.append(
            trace(
                deployment.target,
                [value],
                [row],
                color(row),
                "markers",
                marker={"size": 11, "symbol": "triangle-right" if high is None else "circle"},
                error_x=bars | {"color": color(row), "width": 5},
                hover=f"%{{x:,.4~r}} {unit} ({span})",
                showlegend=False,
            )
        )
    if not traces:
        return None
    if None in figures:
        notes = [*notes, "A target with an empty row has no such figure."]
    most = max(max(figure.value, figure.high or 0) for figure in figures if figure)
    rows, height = row_axis([each.target for each in sizing])
    return Plot(
        title, notes, [Panel(traces, axis(prefix + unit, range=[0, 1.1 * most or 1]), rows)], height=height
    )
