"""Which plots each subject gets. One with nothing to show is left out."""

from collections import defaultdict
from collections.abc import Iterator

from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._results.result import Result
from llmperf_sdk._studies.capacity import UNITS, Capacity, Trial
from llmperf_sdk._studies.cells import Cell, Sweep, by_place, load_of
from llmperf_sdk.report._curve import Point, curve
from llmperf_sdk.report._grid import grid
from llmperf_sdk.report._plot import Plot
from llmperf_sdk.report._ratios import ratios
from llmperf_sdk.report._requests import Group, request_plots
from llmperf_sdk.report._timeline import timeline

Subject = Result | Comparison | Sweep | Capacity
Plots = Iterator[tuple[str, Plot | None]]


def plots(subject: Subject) -> dict[str, Plot]:
    if isinstance(subject, Result):
        found = _of_result(subject)
    elif isinstance(subject, Comparison):
        found = _of_comparison(subject)
    else:
        found = _of_sweep(subject) if isinstance(subject, Sweep) else _of_capacity(subject)
    return {name: plot for name, plot in found if plot}


def at_capacity(search: Capacity) -> Trial | None:
    return next((t for t in search.trials if t.verdict == "met" and t.level == search.capacity), None)


def _of_result(result: Result) -> Plots:
    yield "timeline", timeline(result)
    yield from request_plots([Group("requests", [result])])


def _of_comparison(comparison: Comparison) -> Plots:
    yield "ratios", ratios(comparison)
    if (first := comparison.pairs[0]).cell is None:  # pooling a sweep's cells would mean nothing
        candidates = (Group(pair.candidate, pair.candidate_runs) for pair in comparison.pairs)
        yield from request_plots([Group(first.baseline, first.baseline_runs), *candidates])


def _of_sweep(sweep: Sweep) -> Plots:
    series, conditions = defaultdict[str, list[Point]](list), defaultdict[str, list[Cell]](list)
    for cells in by_place(sweep).values():
        if runs := [cell.result for cell in cells if cell.result]:
            cell, verdict = cells[0], "met" if all(run.summary.objectives_met for run in runs) else "missed"
            name = f"{cell.target}, {cell.prompt_tokens} in, {cell.output_tokens} out"
            point = Point(cell.concurrency or cell.rate or 0, load_of(cell), verdict, runs)
            series[name + ", by rate" * bool(cell.rate)].append(point)
            conditions[f"{cell.target}, {load_of(cell)}"] += cells
    grids = {name: plot for name, cells in conditions.items() if (plot := grid(name, cells))}
    if not grids or any(len(points) > 1 for points in series.values()):
        yield "curve", curve(series)
    for name, plot in grids.items():
        yield "grid" if len(conditions) == 1 else f"grid: {name}", plot


def _of_capacity(search: Capacity) -> Plots:
    unit = UNITS[search.by]
    trials = sorted(search.trials, key=lambda trial: trial.level)
    series = {
        "trials": [
            Point(t.level, f"{t.level:.4g} {unit}: {t.verdict}", t.verdict, [t.result]) for t in trials
        ]
    }
    yield "levels", curve(series, by_level=unit)
    yield "curve", curve(series)
    if best := at_capacity(search):
        yield from _of_result(best.result)
