"""Runs a grid of cells, saving each as it ends."""

import json
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from random import Random
from typing import Any, Literal

from attrs import asdict, evolve

from llmperf_sdk._engine.run import run
from llmperf_sdk._errors import ConfigError, LLMPerfError, check_count
from llmperf_sdk._plan.counting import Count
from llmperf_sdk._plan.loads import Concurrency, Rate
from llmperf_sdk._plan.sources import Text
from llmperf_sdk._protocols.executor import Executor
from llmperf_sdk._results.file import writing
from llmperf_sdk._results.objective import Objective
from llmperf_sdk._studies import cells as stored
from llmperf_sdk._studies.cells import Cell, Sweep, cell_path
from llmperf_sdk._studies.grid import Grid, Target, workers_for

DEFAULT_REQUESTS = 10
_SATURATED = "not sent: the server was saturated at a lower load"
_WORTHWHILE_GAIN = 1.1


def sweep(
    targets: Mapping[str, Target],
    *,
    prompt_tokens: Iterable[int] | int,
    output_tokens: Iterable[int] | int,
    loads: Iterable[Concurrency | Rate] | Literal["auto"] = (Concurrency(1),),
    repeats: int = 1,
    requests: int | None = None,
    duration: float | None = None,
    warmup: int = 0,
    timeout: float = 600,
    retries: int = 0,
    objectives: Iterable[Objective | str] = (),
    count: Count = "model",
    text: Text = "prose",
    temperature: float | None = None,
    where: Callable[[Cell], object] | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    progress: Callable[[Cell, int], object] | None = None,
    workers: int = 1,
    executor: str | Executor | None = None,
    dry_run: bool = False,
) -> Sweep:
    """Run every combination of targets, lengths and loads, interleaved, each with fresh prompts.

    A cell that fails is recorded, and the rest go on. Options not named here are those of ``run`` and
    ``Synthetic``, for each cell.

    Args:
        loads: "auto" doubles the concurrency until throughput stops growing.
        requests: 10, if there is no ``duration`` either.
        where: keeps only the cells for which it is true.
        out: a folder. Calling again with the same one resumes, and a changed plan is an error.
        progress: called with each cell as it ends, and the number of cells that are left.
        workers: a cell of fewer streams or requests uses fewer.
        dry_run: check the plan and give its cells, but send and write nothing.
    """
    if requests is None and duration is None:
        requests = DEFAULT_REQUESTS
    grid = Grid(
        targets=targets,
        prompt_tokens=prompt_tokens,
        output_tokens=output_tokens,
        loads=loads,
        repeats=repeats,
        requests=requests,
        duration=duration,
        warmup=warmup,
        timeout=timeout,
        retries=retries,
        workers=workers,
        executor=executor,
        objectives=objectives,
        count=count,
        text=text,
        temperature=temperature,
        where=where,
    )
    grid.check()
    if seed is not None:
        check_count("seed", seed, 0)
    if not isinstance(out, str | PathLike | None):
        raise ConfigError("out must be a path")
    folder = None if out is None else Path(out)
    earlier = stored.read_plan(folder) if folder and (folder / stored.PLAN_FILE).exists() else None
    if seed is None:
        seed = earlier.get("seed", 0) if earlier else secrets.randbits(48)
    if not (cells := grid.cells(seed)):
        raise ConfigError("where leaves no cell to run")
    header = _header(grid, cells, seed)
    if folder and earlier:
        _check_unchanged(folder, earlier, header)
        cells = [_resumed(folder, cell) for cell in cells]
    elif folder and not dry_run:
        _start(folder, header)
    pending = [cell for cell in cells if cell.result is None]
    for done, cell in enumerate(pending, 1):
        if dry_run:
            cells[cell.index] = evolve(cell, error=grid.too_long(cell))
            continue
        cells[cell.index] = _measure(grid, cell, cells, seed, folder)
        if progress:
            progress(cells[cell.index], len(pending) - done)
    return Sweep(cells=tuple(cells), plan=header["plan"], seed=seed)


def _header(grid: Grid, cells: Sequence[Cell], seed: int) -> dict[str, Any]:
    places = [asdict(cell, filter=lambda field, _: field.name not in ("result", "error")) for cell in cells]
    header = {"format": stored.FORMAT, "version": stored.VERSION, "seed": seed, "plan": grid.describe()}
    plain: dict[str, Any] = json.loads(json.dumps(header | {"cells": places}))
    return plain


def _start(folder: Path, header: Mapping[str, Any]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot make the folder {folder}: {error.strerror}") from None
    if any(folder.glob("cell-*")):
        raise ConfigError(f"{folder} has cells but no {stored.PLAN_FILE}; choose another folder")
    with writing(folder / stored.PLAN_FILE, overwrite=True) as stream:
        stream.write(json.dumps(header, indent=1).encode())


def _check_unchanged(folder: Path, earlier: Mapping[str, Any], header: Mapping[str, Any]) -> None:
    def changes(before: Any, after: Any, path: str) -> list[str]:
        if isinstance(before, dict) and isinstance(after, dict):
            return [
                c for key in before | after for c in changes(before.get(key), after.get(key), f"{path}.{key}")
            ]
        return [] if before == after else [f"{path[1:]} was {before!r:.80} and is {after!r:.80}"]

    before, after = ({**side["plan"], "seed": side.get("seed")} for side in (earlier, header))
    found = changes(before, after, "")
    if found or earlier["cells"] != header["cells"]:
        what = "; ".join(found) or "it has other cells"
        raise ConfigError(f"the plan has changed since {folder} was begun: {what}. Choose another folder")


def _resumed(folder: Path, cell: Cell) -> Cell:
    result, why = stored.read_outcome(folder, cell.index)
    return cell if result is None else evolve(cell, result=result, error=why)


def _measure(grid: Grid, cell: Cell, cells: Sequence[Cell], seed: int, folder: Path | None) -> Cell:
    why = grid.too_long(cell) or (_SATURATED if grid.automatic and _is_saturated(cell, cells) else None)
    if why is None:
        try:
            return _run(grid, cell, seed, folder)
        except LLMPerfError as error:  # nothing was measured, so a resumed sweep tries again
            why = str(error)
    if folder:
        with writing(cell_path(folder, cell.index, ".txt"), overwrite=True) as stream:
            stream.write(why.encode(errors="replace"))
    return evolve(cell, error=why)


def _run(grid: Grid, cell: Cell, seed: int, folder: Path | None) -> Cell:
    # An interrupted try is kept. Its prompts are in the server's cache, so they are not used again.
    tries = len(list(folder.glob(cell_path(folder, cell.index, ".try*").name))) if folder else 0
    partial = cell_path(folder, cell.index, f".try{tries}.jsonl") if folder else None
    workload = grid.workload(cell, Random(f"{seed} {cell.index} {tries}").getrandbits(48))
    load, options = grid.load(cell), grid.run_options(cell)
    workers = workers_for(load, grid.workers, options["requests"])
    result = run(grid.targets[cell.target].backend, workload, load, out=partial, workers=workers, **options)
    if folder and partial and all(finding.code != "write_failed" for finding in result.findings):
        os.replace(partial, cell_path(folder, cell.index))
        cell_path(folder, cell.index, ".txt").unlink(missing_ok=True)
    return evolve(cell, result=result, error=stored.why_empty(result))


def _is_saturated(cell: Cell, cells: Sequence[Cell]) -> bool:
    """Two doublings in a row gained little, or requests failed. The first round decides for all."""
    below = [
        other
        for other in cells
        if other.place[:3] == cell.place[:3] and not other.repeat and other.place < cell.place
    ]
    if any(other.result is None or other.result.summary.failed for other in below):
        return True
    rates = [other.result.summary.requests_per_second or 0.0 for other in below if other.result]
    return len(rates) >= 3 and max(rates[-2:]) < _WORTHWHILE_GAIN * max(rates[:-2])
