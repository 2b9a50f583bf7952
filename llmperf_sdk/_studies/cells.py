"""The outcome of a sweep, and its folder: sweep.json holds the plan, and each finished cell has a result."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from os import PathLike
from pathlib import Path
from statistics import median
from typing import Any, overload

from attrs import asdict, field, frozen

from llmperf_sdk._errors import ConfigError, LLMPerfError, check_choice
from llmperf_sdk._results.file import structure
from llmperf_sdk._results.reading import read_result
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.table import aligned, milliseconds, money, number, printable
from llmperf_sdk._textfile import read_text

FORMAT = "llmperf_sdk.sweep"
VERSION = 1
PLAN_FILE = "sweep.json"
COORDINATES = ("target", "prompt_tokens", "output_tokens", "concurrency", "rate", "repeat")
_BAR = 20


@frozen(kw_only=True)
class Cell:
    """One run of a sweep. It has a ``concurrency`` or a ``rate``."""

    index: int
    """Its place in the order of running."""
    target: str
    prompt_tokens: int
    output_tokens: int
    concurrency: int | None = None
    rate: float | None = None
    repeat: int = 0
    result: Result | None = field(default=None, hash=False)
    error: str | None = None
    """Why it has no result, or no request that succeeded."""

    @property
    def place(self) -> tuple[Any, ...]:
        """What its repeats have in common."""
        return self.target, self.prompt_tokens, self.output_tokens, self.concurrency or 0, self.rate or 0


@frozen(kw_only=True, repr=False)
class Sweep(Sequence[Cell]):
    """A sequence of cells. ``sweep["target", 256, 16]`` is the same as ``select`` with those three."""

    cells: tuple[Cell, ...]
    plan: dict[str, Any] = field(factory=dict, hash=False)
    seed: int | None = None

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
            return Sweep(cells=self.cells[key], plan=self.plan, seed=self.seed)
        values = (key,) if isinstance(key, str) else key
        if not 1 <= len(values) <= 3:
            raise ConfigError("index a sweep by target, prompt_tokens and output_tokens, or use select")
        return self.select(**dict(zip(COORDINATES, values, strict=False)))

    def select(self, **coordinates: Any) -> "Sweep":
        """The cells with this target, prompt_tokens, output_tokens, concurrency, rate or repeat."""
        cells = self.cells
        for name, wanted in coordinates.items():
            check_choice("coordinate", name, COORDINATES)
            present = dict.fromkeys(getattr(cell, name) for cell in cells)
            if not (cells := tuple(cell for cell in cells if getattr(cell, name) == wanted)):
                raise ConfigError(f"no cell has {name} {wanted!r}; there are: {', '.join(map(str, present))}")
        return Sweep(cells=cells, plan=self.plan, seed=self.seed)

    def to_dict(self) -> dict[str, Any]:
        """JSON values, without the records."""
        cells = [
            {name: getattr(cell, name) for name in ("index", *COORDINATES, "error")}
            | (as_part(cell.result) if cell.result else {})
            for cell in self
        ]
        return {"kind": "sweep", "plan": json.loads(json.dumps(self.plan)), "seed": self.seed, "cells": cells}

    def __repr__(self) -> str:
        return f"<Sweep of {len(self)} cells>"

    def __str__(self) -> str:
        return _table(self)


def as_part(result: Result) -> dict[str, Any]:
    """What a run adds to the dict of its cell or trial."""
    return {key: value for key, value in result.to_dict().items() if key != "kind"}


def by_place(sweep: Sweep) -> dict[tuple[Any, ...], list[Cell]]:
    places = defaultdict(list)
    for cell in sweep:
        places[cell.place].append(cell)
    return dict(sorted(places.items()))


def load_of(cell: Cell) -> str:
    return f"concurrency {cell.concurrency}" if cell.concurrency else f"rate {cell.rate:g}"


def typical(results: Sequence[Result], figure: str) -> float | None:
    """The median over repeats."""
    name, _, statistic = figure.partition(".")
    values = [getattr(result.summary, name) for result in results]
    values = [getattr(value, statistic) for value in values] if statistic else values
    return None if None in values or not values else float(median(values))


def _measured(sweep: Sweep) -> Iterator[tuple[Cell, list[Result]]]:
    for cells in by_place(sweep).values():
        if results := [cell.result for cell in cells if cell.result is not None]:
            yield cells[0], results


def table_rows(sweep: Sweep) -> Iterator[list[str]]:
    """The headings, and then a row for each place that was measured."""
    priced = any(cell.result.settings.prices for cell in sweep if cell.result)
    headings = ["prompt", "output", "load", "ok", "not ok", "ttft p50", "tpot p50", "latency p50", "output/s"]
    yield ["target (times in ms)", *headings, *["a request", "a million"] * priced]
    for cell, results in _measured(sweep):
        ok = sum(result.summary.succeeded for result in results)
        not_ok = sum(len(result.records) for result in results) - ok
        yield [
            printable(cell.target),
            *map(str, (cell.prompt_tokens, cell.output_tokens, load_of(cell), ok, not_ok)),
            *(_median_time(results, metric) for metric in ("ttft", "tpot", "latency")),
            number(typical(results, "output_tokens_per_second")),
            *(money(typical(results, f"cost_per_{unit}")) for unit in ("request", "million_tokens") * priced),
        ]


def _median_time(results: Sequence[Result], metric: str) -> str:
    cut_off = any("p50" in getattr(result.summary, metric).lower_bounds for result in results)
    return ">=" * cut_off + milliseconds(typical(results, f"{metric}.p50"))


def _table(sweep: Sweep) -> str:
    """Where there are several loads, bars draw the latency-throughput curve."""
    notes = Counter[str]()
    for cell in chain.from_iterable(by_place(sweep).values()):
        findings = cell.result.findings if cell.result else ()
        notes.update([cell.error] if cell.error else sorted({finding.code for finding in findings}))
    curve = [
        (typical(results, "output_tokens_per_second"), typical(results, "latency.p50"))
        for _, results in _measured(sweep)
    ]
    lines = aligned([*table_rows(sweep)])
    if len({(cell.concurrency, cell.rate) for cell in sweep}) > 1 and curve:
        most = [max(value or 0 for value in axis) or 1 for axis in zip(*curve, strict=True)]
        bars = [
            [("#" * round(_BAR * (v or 0) / top)) for v, top in zip(point, most, strict=True)]
            for point in curve
        ]
        lines = [
            f"{line}  {throughput:<{_BAR}}  {latency}"
            for line, (throughput, latency) in zip(lines, [["throughput", "latency"], *bars], strict=True)
        ]
    return "\n".join(
        [*lines, *(printable(f"! in {n} of {len(sweep)} cells: {note}") for note, n in notes.items())]
    )


def cell_path(folder: Path, index: int, suffix: str = ".jsonl") -> Path:
    return folder / f"cell-{index:05}{suffix}"


def why_empty(result: Result) -> str | None:
    if result.summary.succeeded:
        return None
    return next((finding.message for finding in result.findings), "no request succeeded")


def read_plan(folder: Path) -> dict[str, Any]:
    path = folder / PLAN_FILE
    if not path.is_file():
        raise ConfigError(f"{folder} is not a sweep's folder: it has no {PLAN_FILE}")
    text = read_text(path)
    try:
        stored = json.loads(text)
    except ValueError as error:
        raise LLMPerfError(f"{path} is damaged: {error}") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise LLMPerfError(f"{path} is not the plan of one of our sweeps")
    if stored.get("version") != VERSION:
        raise LLMPerfError(
            f"{path} has format version {stored.get('version')}, and this release reads version {VERSION}; "
            "upgrade llmperf_sdk"
        )
    if not isinstance(stored.get("plan"), dict) or not isinstance(stored.get("cells"), list):
        raise LLMPerfError(f"{path} is damaged: it lacks its plan or its cells")
    return stored


def read_outcome(folder: Path, index: int) -> tuple[Result | None, str | None]:
    path, note = cell_path(folder, index), cell_path(folder, index, ".txt")
    if not path.exists():
        return None, read_text(note) if note.exists() else "not run yet"
    if (result := read_result(path)) is None:
        raise LLMPerfError(f"{path} is not a result; remove it to have that cell run again")
    return result, why_empty(result)


def load_sweep(folder: str | PathLike[str]) -> Sweep:
    """Open a sweep's folder, finished or not."""
    folder = Path(folder)
    stored = read_plan(folder)
    cells = []
    for plain in stored["cells"]:
        try:
            place = structure(plain, _Place)
            if not 0 <= place.index < len(stored["cells"]):
                raise ValueError("a cell's index is outside the plan")
            if bool(place.concurrency) == bool(place.rate):
                raise ValueError("a cell has either a concurrency or a rate")
        except ValueError as error:
            raise LLMPerfError(f"{folder / PLAN_FILE} is damaged: {error}") from None
        result, why = read_outcome(folder, place.index)
        cells.append(Cell(**asdict(place), result=result, error=why))
    return Sweep(cells=tuple(cells), plan=stored["plan"], seed=stored.get("seed"))


@frozen
class _Place:
    index: int
    target: str
    prompt_tokens: int
    output_tokens: int
    concurrency: int | None
    rate: float | None
    repeat: int
