"""Runs a grid of cells, and saves each as it ends."""

import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, Unpack

from attrs import evolve

from llmperf_sdk._core.engine.options import SHARED_OPTIONS, SharedOptions, check_names, spell_out_options
from llmperf_sdk._core.errors import ConfigError, LLMPerfError, check_seed
from llmperf_sdk._core.loads import Concurrency, Rate, Replay
from llmperf_sdk._core.protocols import Finding, Workload
from llmperf_sdk._core.results.objective import Objective
from llmperf_sdk._prompts.counting import Count
from llmperf_sdk._prompts.sources import Text
from llmperf_sdk._result import Result
from llmperf_sdk._studies import sweep_folder
from llmperf_sdk._studies.cells import NOT_RUN, Cell, Sweep, was_cut_short, why_empty
from llmperf_sdk._studies.driver import RunWanted, Steps, Study, Update, asynchronous, blocking
from llmperf_sdk._studies.folder import StudyFolder
from llmperf_sdk._studies.grid import Grid
from llmperf_sdk._studies.spending import CostLimitReached
from llmperf_sdk._studies.stored_plan import SWEEP_FILE, check_unchanged
from llmperf_sdk._target import Target

_SATURATED = "not sent: the server was saturated at a lower load"
_INTERRUPTED = Finding(
    "interrupted",
    "The sweep stopped before its end.",
    "If it has an output folder, the same call resumes it.",
)
_MIN_THROUGHPUT_GAIN = 1.1


@spell_out_options
def _plan_sweep(
    targets: Mapping[str, Target],
    *,
    prompt_tokens: Iterable[int] | int | None = None,
    output_tokens: Iterable[int] | int | None = None,
    workloads: Mapping[str, Workload] | None = None,
    loads: Iterable[Concurrency | Rate | Replay] | Literal["auto"] = (Concurrency(1),),
    repeats: int = 1,
    requests: int | None = None,
    duration: float | None = None,
    objectives: Iterable[Objective | str] = (),
    count: Count = "model",
    text: Text = "prose",
    temperature: float | None = None,
    where: Callable[[Cell], object] | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    progress: Callable[[Cell, int], object] | None = None,
    dry_run: bool = False,
    **options: Unpack[SharedOptions],
) -> Study[Sweep]:
    """Run every combination of targets, lengths or workloads, and loads, each with fresh prompts.

    A cell that fails is recorded, and the rest go on. Arguments that are not described here are those of
    ``run`` and ``Synthetic``. On Ctrl-C, the KeyboardInterrupt's ``result`` holds the sweep so far.

    Args:
        workloads: any workloads by name, in place of the lengths. Each target counts them with its tokenizer.
        loads: "auto" doubles the concurrency until throughput stops growing.
        requests: how many to send in each cell. With no ``duration`` either, it is 10, or more as the
            cell's load and the objectives' percentiles need.
        where: keeps only the cells for which it is true.
        out: a folder. Calling again with the same one resumes, and a changed plan is an error.
        progress: called with each cell as it ends, and the number of cells that are left.
        dry_run: check the plan and return its cells, but send and write nothing.
    """
    check_names(options, SHARED_OPTIONS)
    grid = Grid(
        targets=targets,
        prompt_tokens=prompt_tokens,
        output_tokens=output_tokens,
        workloads=workloads,
        loads=loads,
        repeats=repeats,
        options={"requests": requests, "duration": duration, "objectives": objectives, **options},
        count=count,
        text=text,
        temperature=temperature,
        where=where,
    )
    grid.check()
    check_seed(seed)
    if not isinstance(out, str | PathLike | None):
        raise ConfigError("out must be a path")
    return _SweepStudy(grid, seed, None if out is None else Path(out), progress, dry_run)


sweep = blocking("sweep", _plan_sweep)
asweep = asynchronous("asweep", _plan_sweep)


class _SweepStudy(Study[Sweep]):
    def __init__(
        self,
        grid: Grid,
        seed: int | None,
        path: Path | None,
        progress: Callable[..., object] | None,
        dry_run: bool,
    ) -> None:
        self._grid, self._given_seed, self._path, self._dry_run = grid, seed, path, dry_run
        self.out, self.progress = None if dry_run else path, progress
        self._cells: list[Cell] = []
        self._running: Cell | None = None

    def steps(self, folder: StudyFolder) -> Steps[Sweep]:
        self._folder = folder
        cells = self._open()
        pending = [cell for cell in cells if cell.result is None]
        if self._dry_run:
            return self._outcome(c if c.result else evolve(c, error=self._grid.too_long(c)) for c in cells)
        if pending:
            folder.check_writable()
        self._cells = cells
        for done, cell in enumerate(pending, 1):
            cells[cell.index] = yield from self._measure(cell)
            self._running = None
            yield Update((cells[cell.index], len(pending) - done))
        return self._outcome(cells)

    def so_far(self, error: BaseException, last_run: Result | None) -> Sweep | None:
        if not self._cells:
            return None
        return self._cut_short(last_run, "interrupted", _INTERRUPTED)

    def out_of_money(self, error: CostLimitReached, last_run: Result | None) -> Sweep:
        has_records = last_run is not None and bool(last_run.records)
        why = "cut short by max_cost" if has_records else NOT_RUN
        return self._cut_short(last_run if has_records else None, why, error.finding)

    def _cut_short(self, last_run: Result | None, why: str, finding: Finding) -> Sweep:
        if self._running:
            self._cells[self._running.index] = evolve(self._running, result=last_run, error=why)
        cells = (c if c.result or c.error else evolve(c, error=NOT_RUN) for c in self._cells)
        return self._outcome(cells, finding)

    def _open(self) -> list[Cell]:
        """Return the plan's cells, with the results that the folder already has."""
        path = self._path
        earlier = sweep_folder.read_plan(path) if path and os.path.exists(path / SWEEP_FILE) else None
        if earlier:
            self._grid = self._grid.as_begun(earlier["plan"])
        seed = self._given_seed
        if seed is None:
            seed = earlier.get("seed", 0) if earlier else secrets.randbits(48)
        if not (cells := self._grid.cells(seed)):
            raise ConfigError("the where filter leaves no cell to run")
        self._header = header = sweep_folder.header(self._grid.describe(), cells, seed)
        if not (path and earlier):
            if self._folder.path:
                sweep_folder.check_unused(self._folder.path)
            self._folder.set_plan(SWEEP_FILE, header)
            return cells
        check_unchanged(
            path, earlier["plan"] | {"seed": earlier.get("seed")}, header["plan"] | {"seed": seed}
        )
        if earlier["cells"] != header["cells"]:
            raise ConfigError(
                f"the plan has changed since {path} was begun: it has other cells. Choose another folder"
            )
        saved = StudyFolder(path)
        return [self._kept(cell, sweep_folder.with_result(cell, saved)) for cell in cells]

    def _kept(self, planned: Cell, saved: Cell) -> Cell:
        """Return the saved cell, or the planned one if it has to be run again."""
        if saved.result is None or (saved.result.summary.succeeded and not was_cut_short(saved.result)):
            return saved
        self._folder.set_aside(sweep_folder.cell_name(saved))
        return planned

    def _measure(self, cell: Cell) -> Steps[Cell]:
        grid, name = self._grid, sweep_folder.cell_name(cell)
        why = grid.too_long(cell)
        if why is None and grid.automatic and _is_saturated(cell, self._cells):
            why = _SATURATED
        if why is None:
            self._running = cell
            backend, workload = grid.targets[cell.target].backend, grid.workload(cell, self._header["seed"])
            try:
                result = yield RunWanted(
                    backend, workload, grid.load(cell), grid.run_options(cell), str(cell.index), name
                )
            except LLMPerfError as error:  # nothing was measured, so a resumed sweep tries again
                why = str(error)
            else:
                if not self._folder.has_result(name):
                    self._folder.write(f"{name}.txt", b"it was measured, but its file could not be written")
                return evolve(cell, result=result, error=why_empty(result))
        self._folder.write(f"{name}.txt", why.encode(errors="replace"))
        return evolve(cell, error=why)

    def _outcome(self, cells: Iterable[Cell], *findings: Finding) -> Sweep:
        plan, seed = self._header["plan"], self._header["seed"]
        return Sweep(
            cells=tuple(cells), plan=plan, seed=seed, own_findings=(*findings, *self._folder.findings)
        )


def _is_saturated(cell: Cell, cells: Sequence[Cell]) -> bool:
    """Tell whether lower loads failed, or two doublings gained little. The first round decides for all."""
    below = [
        other
        for other in cells
        if other.place[:3] == cell.place[:3] and not other.repeat and other.place < cell.place
    ]
    if any(other.result is None or other.result.summary.failed for other in below):
        return True
    rates = [other.result.summary.requests_per_second or 0.0 for other in below if other.result]
    return len(rates) >= 3 and max(rates[-2:]) < _MIN_THROUGHPUT_GAIN * max(rates[:-2])
