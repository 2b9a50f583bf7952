"""The page of a sweep."""

from collections import Counter, defaultdict

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.findings.table import merged
from llmperf_sdk._core.results.privacy import without_prompts
from llmperf_sdk._render.text import number
from llmperf_sdk._result import Result
from llmperf_sdk._studies import cells
from llmperf_sdk._studies.frontier import can_compete, point_of
from llmperf_sdk.report._pages.content import (
    Content,
    Plots,
    Table,
    objective_lines,
    price_lines,
    setting_rows,
    tone_of,
)
from llmperf_sdk.report._plots.curve import Point, curve
from llmperf_sdk.report._plots.frontier import Tradeoff, frontier
from llmperf_sdk.report._plots.grid import grid
from llmperf_sdk.report._wording import FROM_DUE, count, misses

_HEADINGS = {
    "output/s": "output tokens/s",
    "a user": "tokens/s for a user",
    "a GPU": "tokens/s for a GPU",
    "a request": "cost of a request",
    "a million": "cost of a million output tokens",
}


def plots(sweep: cells.Sweep) -> Plots:
    yield "frontier", frontier(_tradeoffs(sweep), _frontier_notes(sweep))
    series, conditions = defaultdict[str, list[Point]](list), defaultdict[str, list[cells.Cell]](list)
    for repeats in cells.by_place(sweep).values():
        if any(cell.result for cell in repeats):
            series[_series_name(repeats[0])].append(_point(repeats))
            conditions[f"{repeats[0].target}, {cells.load_of(repeats[0])}"] += repeats
    grids = {name: plot for name, own in conditions.items() if (plot := grid(name, own))}
    if not grids or any(len(points) > 1 for points in series.values()):
        yield "curve", curve(series)
    for name, plot in grids.items():
        yield "grid" if len(conditions) == 1 else f"grid: {name}", plot


def _kind_of_load(cell: cells.Cell) -> str:
    return next(kind for kind in ("concurrency", "rate", "speed") if getattr(cell, kind))


def _series_name(cell: cells.Cell) -> str:
    name = f"{cell.target}, {cells.work_of(cell)}"
    return name if cell.concurrency else f"{name}, by {_kind_of_load(cell)}"


def _point(repeats: list[cells.Cell]) -> Point:
    runs = [cell.result for cell in repeats if cell.result]
    level = getattr(repeats[0], by := _kind_of_load(repeats[0]))
    verdict = cells.verdict_of(runs) if runs[0].settings.objectives else "met"
    return Point(by, level, verdict, runs)


def content(sweep: cells.Sweep) -> Content:
    runs = [cell.result for cell in sweep if cell.result and not cell.error]
    verdicts = Counter(run.summary.objectives_met for run in runs if run.summary.objectives)
    missed, unknown = verdicts[False], verdicts[None]
    whole = len(runs) == len(sweep) and not (missed or unknown or any(run.summary.error_rate for run in runs))
    succeeded = sum(run.summary.succeeded for run in runs)
    total = sum(len(cell.result.records) for cell in sweep if cell.result)
    unmeasured = [
        (
            cells.title_of(cell),
            [] if cell.result else [Finding("not_measured", cell.error or cells.NOT_RUN, "")],
        )
        for cell in sweep
    ]
    verdict = f"Measured {len(runs):,} of {count(len(sweep), 'cell')}"
    if missed:
        verdict += f", and {missed:,} missed an objective"
    elif unknown:
        verdict += f", and {unknown:,} cannot tell whether they met the objectives"
    answer, *details = [*_answers(sweep), verdict]
    by_target = {
        target: [cell.result for cell in sweep[target] if cell.result]
        for target in sorted({cell.target for cell in sweep})
    }
    return Content(
        kind="Sweep",
        title=", ".join(by_target),
        verdict=answer,
        tone=tone_of(bad=not runs, good=whole),
        lines=[
            *(f"{line}." for line in details),
            f"{succeeded:,} of {count(total, 'request')} succeeded.",
            *objective_lines(runs),
            *price_lines(by_target),
        ],
        findings=[*sweep.findings, *merged(unmeasured, "cells")],
        tables=_tables(sweep),
        settings=setting_rows({**without_prompts(sweep.plan), "seed": sweep.seed}),
    )


def _tradeoffs(sweep: cells.Sweep) -> list[Tradeoff]:
    """Return the cells that compete for the frontier. With one target at one load, none do."""
    if len({(cell.target, cells.load_of(cell)) for cell in sweep}) < 2:
        return []
    best, places = {cell.place for cell in sweep.frontier()}, cells.by_place(sweep)
    return [
        Tradeoff(
            cell.target,
            _series_name(cell),
            cells.work_of(cell),
            _point(places[cell.place]),
            *rates,
            cell.place in best,
        )
        for cell, runs in cells.measured_places(sweep)
        if can_compete(runs) and (rates := point_of(runs, cells.gpus_of(sweep, cell.target)))
    ]


def _frontier_notes(sweep: cells.Sweep) -> list[str]:
    gpus = {cell.target: cells.gpus_of(sweep, cell.target) for cell in sweep}
    notes = ["A user's speed is 1 over the median tpot."]
    if set(gpus.values()) == {1}:
        notes.append("Each target counts as one GPU.")
    else:
        notes.append(f"GPUs: {', '.join(f'{target} has {n:g}' for target, n in sorted(gpus.items()))}.")
    if left_out := len([*cells.measured_places(sweep)]) - len(_tradeoffs(sweep)):
        notes.append(f"Left out: {count(left_out, 'cell')} whose figures are unknown or unfit to compare.")
    return notes


def _answers(sweep: cells.Sweep) -> list[str]:
    """Return a sentence on what gives a GPU the most throughput, and then any details."""
    by_work = defaultdict[str, list[Tradeoff]](list)
    for cell in _tradeoffs(sweep):
        if cell.point.verdict == "met":
            by_work[cell.work].append(cell)
    bests = [max(own, key=lambda cell: cell.per_gpu) for own in by_work.values()]
    is_judged = any(cell.result.settings.objectives for cell in sweep if cell.result)
    most = f"gives the most tokens a second for a GPU{' within the objectives' if is_judged else ''}"
    if len(works := {cells.work_of(cell) for cell in sweep}) == 1:
        return [f"{best.target} at {best.point.load} {most}: {_rates(best)}" for best in bests]
    if len({cell.target for cell in sweep}) == 1 or not bests:
        return []
    ((winner, wins),) = Counter(best.target for best in bests).most_common(1)
    details = (f"{best.work}: {best.target} at {best.point.load} gives {_rates(best)}" for best in bests)
    return [f"{winner} {most} in {wins} of {len(works)} workloads", *details]


def _rates(cell: Tradeoff) -> str:
    return f"{number(cell.per_gpu)}, at {number(cell.per_user)} for a user"


def _tables(sweep: cells.Sweep) -> list[Table]:
    """Return the sweep's own table in two halves, which fit on paper, with the reason beside each miss."""
    columns = {heading: values for heading, *values in zip(*cells.table_rows(sweep), strict=True)}
    headings = list(columns)
    place, rates = headings[: headings.index("ok")], headings[headings.index("requests/s") :]
    rates = [heading for heading in rates if heading != "objectives"]
    places = [runs for _, runs in cells.measured_places(sweep)]
    if any(reasons := list(map(_reason, places))):
        columns["note"] = reasons
    times = [heading for heading in columns if heading not in (*place, *rates)]

    def rows(shown: list[str]) -> list[list[str]]:
        names = ["target", *place[1:], *(_HEADINGS.get(heading, heading) for heading in shown)]
        return [names, *map(list, zip(*(columns[heading] for heading in (*place, *shown)), strict=True))]

    has_timetable = any(run.summary.send_lag.count for runs in places for run in runs)
    from_due = f"Under a rate or a replay, a ttft or latency with an objective counts {FROM_DUE}."
    repeats = ", at the median of the repeats" if any(len(runs) > 1 for runs in places) else ""
    return [
        Table(f"Times in milliseconds{repeats}", rows(times), [from_due] if has_timetable else []),
        Table(f"Throughput{repeats}", rows(rates)),
    ]


def _reason(repeats: list[Result]) -> str:
    missed = [run for run in repeats if run.summary.objectives_met is False]
    unknown = [run for run in repeats if run.summary.objectives and run.summary.objectives_met is None]
    if not (runs := missed or unknown):
        return ""
    reason = "; ".join(misses(runs[0]))
    return f"in {len(runs)} of {len(repeats)} repeats, such as: {reason}" if len(repeats) > 1 else reason
