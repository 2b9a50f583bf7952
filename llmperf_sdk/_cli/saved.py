"""Opens whatever a command's argument names."""

from glob import glob
from os.path import exists, isfile
from pathlib import Path

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._registry import load_result
from llmperf_sdk._result import Result
from llmperf_sdk._studies.capacity_folder import load_capacity
from llmperf_sdk._studies.cells import Sweep
from llmperf_sdk._studies.sizing import Sizing
from llmperf_sdk._studies.sizing_folder import load_sizing, side_by_side
from llmperf_sdk._studies.stored_plan import SEARCH_FILE, SIZING_FILE, SWEEP_FILE
from llmperf_sdk._studies.sweep_folder import load_sweep
from llmperf_sdk._studies.trials import Capacity


def open_saved(name: str) -> Result | Sweep | Capacity | Sizing:
    """Load a result file or a study's folder, or several searches with commas between them.

    FILE#2 is the second run of a file that has several.
    """
    if not exists(name) and len(searches := searches_in(_expanded(name))) > 1:
        return side_by_side(searches, None)
    if isfile(Path(name, SIZING_FILE)):
        return load_sizing(name)
    if isfile(Path(name, SWEEP_FILE)):
        return load_sweep(name)
    if isfile(Path(name, SEARCH_FILE)):
        return load_capacity(name)
    file, _, run = name.rpartition("#")
    if file and run.isdecimal() and len(run) < 10 and not exists(name):
        return load_result(file, run=int(run))
    return load_result(name)


def searches_in(folders: list[str]) -> dict[str, Capacity]:
    """Return the searches in these folders, if every one holds one."""
    are_searches = all(isfile(Path(folder, SEARCH_FILE)) for folder in folders)
    return {folder: load_capacity(folder) for folder in folders} if are_searches else {}


def _expanded(name: str) -> list[str]:
    return [file for part in name.split(",") for file in sorted(glob(part)) or [part]]


def open_side(name: str) -> Result | Sweep | list[Result]:
    """Load one side of a comparison. Repeats are named by a pattern, or with commas between them."""
    if exists(name):
        return _open_runs(name)
    saved = [_open_runs(file) for file in _expanded(name)]
    repeats = [run for run in saved if isinstance(run, Result)]
    if len(saved) > 1 and len(repeats) < len(saved):
        raise ConfigError(f"{name} includes a sweep, but a list of repeats takes only single runs")
    return repeats or saved[0]


def _open_runs(name: str) -> Result | Sweep:
    if isinstance(saved := open_saved(name), Capacity | Sizing):
        raise ConfigError(
            f"{name} holds a capacity search; compare it with other searches, or name one of its runs"
        )
    return saved
