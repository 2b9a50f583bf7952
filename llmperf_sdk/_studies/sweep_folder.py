"""A sweep's folder: sweep.json holds the plan, and each finished cell has a result."""

import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
from attrs import evolve

from llmperf_sdk._core.errors import ConfigError, LLMPerfError
from llmperf_sdk._core.reading import read_text
from llmperf_sdk._studies.cells import NOT_RUN, Cell, Sweep, why_empty
from llmperf_sdk._studies.folder import StudyFolder
from llmperf_sdk._studies.stored_plan import SEARCH_FILE, SIZING_FILE, SWEEP_FILE, read_stored

_FORMAT, _VERSION = "llmperf_sdk.sweep", 2


class _Place(msgspec.Struct, omit_defaults=True):
    index: int
    target: str
    prompt_tokens: int | None
    output_tokens: int | None
    concurrency: int | None
    rate: float | None
    repeat: int
    workload: str | None = None  # version 1 has neither
    speed: float | None = None


def header(plan: Mapping[str, Any], cells: Sequence[Cell], seed: int) -> dict[str, Any]:
    """Return the content of sweep.json, as it will read back."""
    places = msgspec.to_builtins([msgspec.convert(cell, _Place, from_attributes=True) for cell in cells])
    whole = {"format": _FORMAT, "version": _VERSION, "seed": seed, "plan": plan, "cells": places}
    return dict(json.loads(json.dumps(whole)))


def cell_name(cell: Cell) -> str:
    return f"cell-{cell.index:05}"


def check_unused(folder: Path) -> None:
    if any(folder.glob("cell-*")):
        raise ConfigError(f"{folder} has cells but no {SWEEP_FILE}; choose another folder")
    if (folder / SIZING_FILE).exists():
        raise ConfigError(f"{folder} holds a sizing; choose another folder")
    if (folder / SEARCH_FILE).exists() or any(folder.glob("run-[0-9][0-9].*jsonl")):
        raise ConfigError(f"{folder} holds a capacity search; choose another folder")


def read_plan(folder: Path) -> dict[str, Any]:
    path = folder / SWEEP_FILE
    if not path.is_file():
        raise ConfigError(f"{folder} is not a sweep's folder: it has no {SWEEP_FILE}")
    stored = read_stored(path, _FORMAT, _VERSION)
    if not isinstance(stored.get("plan"), dict) or not isinstance(stored.get("cells"), list):
        raise LLMPerfError(f"{path} is damaged: it lacks its plan or its cells")
    return stored


def with_result(cell: Cell, folder: StudyFolder) -> Cell:
    """Return the cell with its saved result, if it has one."""
    if not folder.has_result(cell_name(cell)):
        return cell
    result = folder.load_result(cell_name(cell))
    return evolve(cell, result=result, error=why_empty(result))


def load_sweep(folder: str | PathLike[str]) -> Sweep:
    """Load a sweep from its folder, whether or not it has finished."""
    path = Path(folder)
    stored, saved = read_plan(path), StudyFolder(path)
    cells = []
    for place in _places(path, stored["cells"]):
        cell = with_result(Cell(**msgspec.structs.asdict(place)), saved)
        if cell.result is None:
            note = path / f"{cell_name(cell)}.txt"
            cell = evolve(cell, error=read_text(note) if note.exists() else NOT_RUN)
        cells.append(cell)
    return Sweep(cells=tuple(cells), plan=stored["plan"], seed=stored.get("seed"))


def _places(folder: Path, stored: list[Any]) -> list[_Place]:
    try:
        places = msgspec.convert(stored, list[_Place], strict=False)
        if not all(0 <= place.index < len(places) for place in places):
            raise ValueError("a cell's index is outside the plan")
        if any(sum(map(bool, (place.concurrency, place.rate, place.speed))) != 1 for place in places):
            raise ValueError("a cell must have either a concurrency or a rate, or else a speed")
        kinds = {(p.workload is None, p.prompt_tokens is None, p.output_tokens is None) for p in places}
        if not (kinds <= {(True, False, False)} or kinds <= {(False, True, True)}):
            raise ValueError("all cells must have two lengths, or else all a workload")
    except ValueError as error:
        raise LLMPerfError(f"{folder / SWEEP_FILE} is damaged: {error}") from None
    return places
