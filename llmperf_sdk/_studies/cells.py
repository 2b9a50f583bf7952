"""The outcome of a sweep: its cells, and their table."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import median
from typing import TYPE_CHECKING, Any, overload

from attrs import asdict, evolve, field, frozen

from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.findings.table import caused_by, merged
from llmperf_sdk._core.results.metrics import VERDICTS, all_met
from llmperf_sdk._core.results.objective import ERROR_RATE, as_objective
from llmperf_sdk._core.results.privacy import without_prompts
from llmperf_sdk._render.notebook import pretty, section
from llmperf_sdk._render.text import aligned, finding_lines, milliseconds, money, number, printable
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._studies.frontier import Point, can_compete, point_of, unbeaten
from llmperf_sdk._tables.frame import as_frame
from llmperf_sdk._tables.summaries import run_table
from llmperf_sdk._tables.table import Kind, kinds_of

if TYPE_CHECKING:
    from pandas import DataFrame

COORDINATES = (
    "target",
    "prompt_tokens",
    "output_tokens",
    "concurrency",
    "rate",
    "repeat",
    "workload",
    "speed",
)
NOT_RUN = "not run yet"
NOT_SENT = "not sent"
_BAR_WIDTH = 20


@frozen(kw_only=True)
class Cell:
    """One run of a sweep: two lengths or a ``workload``, at a ``concurrency``, ``rate`` or ``speed``."""

    index: int
    """Its position in the order of running, from 0."""
    target: str
    """The name of its ``Target``."""
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    workload: str | None = None
    """The name of its workload, in a sweep of workloads."""
    concurrency: int | None = None
    """Requests in flight."""
    rate: float | None = None
    """Requests per second."""
    speed: float | None = None
    """The speed of a replay."""
    repeat: int = 0
    """Which repeat of these settings it is, from 0."""
    result: Result | None = field(default=None, hash=False)
    """What was measured. None if the cell was not run."""
    error: str | None = None
    """Why it has no result, or no request that succeeded."""

    @property
    def place(self) -> tuple[Any, ...]:
        """The target, the lengths or workload, and the load, which its repeats have in common."""
        work = (self.prompt_tokens, self.output_tokens) if self.workload is None else (self.workload, None)
        return self.target, *work, self.concurrency or 0, self.rate or 0, self.speed or 0


CELL_COLUMNS = {f"cell_{name}": kinds_of(Cell)[name] for name in ("index", *COORDINATES)}


def columns_of(cell: Cell) -> dict[str, Any]:
    """Return the values by which a table's rows name their cell."""
    return {column: getattr(cell, column.removeprefix("cell_")) for column in CELL_COLUMNS}


@frozen(kw_only=True, repr=False)
class Sweep(Sequence[Cell]):
    """The outcome of ``sweep``: a sequence of cells. Printing it shows a table.

    ``sweep["target", 256, 16]`` is the same as ``select`` with that target, prompt length and output length,
    and ``sweep["target", "chat"]`` with that target and workload.
    """

    cells: tuple[Cell, ...]
    """The cells, in the order of running."""
    plan: dict[str, Any] = field(factory=dict, hash=False)
    """The sweep's settings: its targets, lengths, loads and run options."""
    seed: int | None = None
    """The seed of the prompts and of the order of the cells."""
    _own_findings: tuple[Finding, ...] = field(default=(), eq=False)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The sweep's own findings, such as "interrupted", and then one for each code that its cells have."""
        places = [(title_of(cell), cell.result.findings if cell.result else ()) for cell in self]
        return (*self._own_findings, *merged(places, "cells"))

    @property
    def objectives_met(self) -> bool | None:
        """True if every cell was measured and met the objectives, False if any missed, and else None."""
        return all_met(cell.result.summary.objectives_met if cell.result else None for cell in self)

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[Cell]:
        return iter(self.cells)

    @overload
    def __getitem__(self, key: int) -> Cell: ...
    @overload
    def __getitem__(self, key: slice | str | tuple[Any, ...]) -> "Sweep": ...
    def __getitem__(self, key: int | slice | str | tuple[Any, ...]) -> "Cell | Sweep":
        if isinstance(key, int):
            return self.cells[key]
        if isinstance(key, slice):
            return evolve(self, cells=self.cells[key])
        values = (key,) if isinstance(key, str) else key
        if not 1 <= len(values) <= 3:
            raise ConfigError("index a sweep by target, prompt_tokens and output_tokens, or use select")
        if len(values) == 2 and isinstance(values[1], str):
            return self.select(target=values[0], workload=values[1])
        return self.select(**dict(zip(COORDINATES, values, strict=False)))

    def select(self, **coordinates: Any) -> "Sweep":
        """Return the cells with this target, workload, prompt_tokens, output_tokens, load level or repeat."""
        cells = self.cells
        for name, wanted in coordinates.items():
            check_choice("coordinate", name, COORDINATES)
            present = dict.fromkeys(getattr(cell, name) for cell in cells)
            if not (cells := tuple(cell for cell in cells if getattr(cell, name) == wanted)):
                raise ConfigError(f"no cell has {name} {wanted!r}; there are: {', '.join(map(str, present))}")
        return evolve(self, cells=cells)

    def frontier(self) -> "Sweep":
        """Return the cells that no other beats on both tokens a second for a user and for a GPU.

        Each workload or pair of lengths has its own frontier, the fastest for a user first. Repeats count by
        their medians. Cells whose figures are unknown or unfit to compare are left out.
        """
        places, by_work = by_place(self), defaultdict[object, dict[tuple[Any, ...], Point]](dict)
        for cell, results in measured_places(self):
            if can_compete(results) and (point := point_of(results, gpus_of(self, cell.target))):
                by_work[cell.place[1:3]][cell.place] = point
        best = (place for points in by_work.values() for place in unbeaten(points))
        return evolve(self, cells=tuple(cell for place in best for cell in places[place] if cell.result))

    def to_dict(self) -> dict[str, Any]:
        """Return the sweep as JSON values, without the records or any prompt."""
        cells = [
            {name: getattr(cell, name) for name in ("index", *COORDINATES, "error")}
            | (as_part(cell.result) if cell.result else {})
            for cell in self
        ]
        plan, findings = without_prompts(self.plan), list(map(asdict, self.findings))
        whole = {"kind": "sweep", "plan": plan, "seed": self.seed, "cells": cells, "findings": findings}
        return whole | {"frontier": [cell.index for cell in self.frontier()]}

    def to_pandas(self) -> "DataFrame":
        """Return a row for each cell, with its findings and figures. It needs the ``pandas`` extra."""
        kinds: dict[str, Kind] = {**CELL_COLUMNS, "cell_error": "text"}
        cells = (
            (columns_of(cell) | {"cell_error": cell.error}, data_of(cell.result) if cell.result else None)
            for cell in self
        )
        return as_frame(run_table(kinds, cells))

    def __repr__(self) -> str:
        return f"<Sweep of {len(self)} cells>"

    def __str__(self) -> str:
        return "\n".join([_table(self), *finding_lines(self._own_findings)])

    def _repr_html_(self) -> str:
        rows = [*table_rows(self)]
        return section(f"Sweep of {len(self)} cells", (), [rows], _notes(self), self._own_findings)

    _repr_pretty_ = pretty


def as_part(result: Result) -> dict[str, Any]:
    """Return what a run adds to the dict of its cell or trial."""
    return {key: value for key, value in result.to_dict().items() if key != "kind"}


def by_place(sweep: Sweep) -> dict[tuple[Any, ...], list[Cell]]:
    places = defaultdict(list)
    for cell in sweep:
        places[cell.place].append(cell)
    return dict(sorted(places.items()))


def load_of(cell: Cell) -> str:
    if cell.concurrency:
        return f"concurrency {cell.concurrency}"
    return f"rate {cell.rate:g}" if cell.rate else f"speed {cell.speed:g}"


def work_of(cell: Cell) -> str:
    return f"{cell.prompt_tokens} in, {cell.output_tokens} out" if cell.workload is None else cell.workload


def title_of(cell: Cell) -> str:
    return f"{cell.target}, {work_of(cell)}, {load_of(cell)}"


def verdict_of(repeats: Sequence[Result]) -> str:
    """Return "met", "missed" or "unknown" for a cell's repeats together."""
    return VERDICTS[all_met(result.summary.objectives_met for result in repeats)]


def median_of(results: Sequence[Result], figure: str) -> float | None:
    """Return the median of a figure, such as "ttft.p50", over repeats."""
    name, _, statistic = figure.partition(".")
    values = [getattr(result.summary, name) for result in results]
    values = [getattr(value, statistic) for value in values] if statistic else values
    return None if None in values or not values else float(median(values))


def gpus_of(sweep: Sweep, target: str) -> float:
    targets = sweep.plan.get("targets")
    described = targets.get(target) if isinstance(targets, dict) else None
    gpus = described.get("gpus") if isinstance(described, dict) else None
    return gpus if isinstance(gpus, int | float) and gpus > 0 else 1


def measured_places(sweep: Sweep) -> Iterator[tuple[Cell, list[Result]]]:
    """Yield one cell of each place that was measured, with the results of all its repeats."""
    for cells in by_place(sweep).values():
        if results := [cell.result for cell in cells if cell.result is not None]:
            yield cells[0], results


def table_rows(sweep: Sweep) -> Iterator[list[str]]:
    """Yield the headings, and then a row for each measured cell, with its repeats merged."""
    settings = [cell.result.settings for cell in sweep if cell.result]
    is_named = any(cell.workload is not None for cell in sweep)
    goals = [as_objective(text) for each in settings for text in each.objectives]
    limited = [goal.metric for goal in goals if not goal.is_floor and goal.metric != ERROR_RATE]
    times = [
        figure
        for metric in ("ttft", "tpot", "latency")
        for figure in dict.fromkeys(f for f in limited if f.partition(".")[0] == metric) or [f"{metric}.p50"]
    ]
    has_gpus = any(gpus_of(sweep, cell.target) != 1 for cell in sweep)
    priced = any(each.prices for each in settings)
    costs = {"cost_per_request": "a request", "cost_per_million_tokens": "a million"} if priced else {}
    has_rivals = len({(cell.target, load_of(cell)) for cell in sweep}) > 1
    best = {cell.place for cell in sweep.frontier()} if has_rivals else set()
    yield [
        "target (times in ms)",
        *(["workload"] if is_named else ["prompt", "output"]),
        *("load", "ok", "not ok"),
        *(figure.replace(".", " ") if "." in figure else f"{figure} max" for figure in times),
        *("requests/s", "output/s", "a user", *["a GPU"] * has_gpus),
        *costs.values(),
        *["objectives"] * bool(goals),
        *["frontier"] * bool(best),
    ]
    for cell, results in measured_places(sweep):
        ok = sum(result.summary.succeeded for result in results)
        not_ok = sum(len(result.records) for result in results) - ok
        point, rate = point_of(results, 1), median_of(results, "output_tokens_per_second")
        yield [
            printable(cell.target),
            *([printable(work_of(cell))] if is_named else map(str, (cell.prompt_tokens, cell.output_tokens))),
            *map(str, (load_of(cell), ok, not_ok)),
            *(_median_time(results, figure) for figure in times),
            *map(number, (median_of(results, "requests_per_second"), rate, point and point.per_user)),
            *[number(rate and rate / gpus_of(sweep, cell.target))] * has_gpus,
            *(money(median_of(results, figure)) for figure in costs),
            *[verdict_of(results)] * bool(goals),
            *["yes" * (cell.place in best)] * bool(best),
        ]


def _median_time(results: Sequence[Result], figure: str) -> str:
    """Return a time as an objective on it judges it, which is with any wait for the timetable."""
    metric, _, statistic = figure.partition(".")
    statistic = statistic or "max"
    cut_off = any(statistic in getattr(result.summary, metric).lower_bounds for result in results)
    outcomes = (outcome for result in results for outcome in result.summary.objectives)
    judged = [o.value for o in outcomes if o.value is not None and as_objective(o.objective).metric == figure]
    text = milliseconds(median(judged) if judged else median_of(results, f"{metric}.{statistic}"))
    return f">={text}" if cut_off else text


def _table(sweep: Sweep) -> str:
    """Return the sweep's table. Where there are several loads, bars draw the latency-throughput curve."""
    curve = [
        (median_of(results, "output_tokens_per_second"), median_of(results, "latency.p50"))
        for _, results in measured_places(sweep)
    ]
    lines = aligned([*table_rows(sweep)])
    if len(set(map(load_of, sweep))) > 1 and curve:
        most = [max(value or 0 for value in axis) or 1 for axis in zip(*curve, strict=True)]
        bars = [
            [("#" * round(_BAR_WIDTH * (v or 0) / top)) for v, top in zip(point, most, strict=True)]
            for point in curve
        ]
        lines = [
            f"{line:<{len(lines[0])}}  {throughput:<{_BAR_WIDTH}}  {latency}"
            for line, (throughput, latency) in zip(lines, [["throughput", "latency"], *bars], strict=True)
        ]
    return "\n".join([*lines, *_notes(sweep)])


def _notes(sweep: Sweep) -> list[str]:
    """Return a line for each error and each code of a finding, with the number of cells that have it."""
    notes = Counter[str]()
    for cell in chain.from_iterable(by_place(sweep).values()):
        findings = cell.result.findings if cell.result else ()
        notes.update([cell.error] if cell.error else sorted({finding.code for finding in findings}))
    offer = ["For a cell that missed, lp.explain or llmperf explain says where the time went."]
    lines = [printable(f"! in {n} of {len(sweep)} cells: {note}") for note, n in notes.items()]
    return lines + offer * (sweep.objectives_met is False)


def was_cut_short(result: Result) -> bool:
    return bool(caused_by("incomplete", result.findings))


def why_empty(result: Result) -> str | None:
    if result.summary.succeeded:
        return None
    return next((finding.message for finding in result.findings), "no request succeeded")
