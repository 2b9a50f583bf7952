"""Opens whatever a command's argument names."""

from glob import glob
from pathlib import Path

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._registry import load_result
from llmperf_sdk._results.result import Result
from llmperf_sdk._studies.capacity import Capacity, load_capacity
from llmperf_sdk._studies.capacity_file import SEARCH_FILE
from llmperf_sdk._studies.cells import PLAN_FILE, Sweep, load_sweep


def open_saved(name: str) -> Result | Sweep | Capacity:
    """A file or a folder. FILE#2 is the second run of a file that has several."""
    if Path(name, PLAN_FILE).is_file():
        return load_sweep(name)
    if Path(name, SEARCH_FILE).is_file():
        return load_capacity(name)
    file, _, run = name.rpartition("#")
    if file and run.isdecimal() and not Path(name).exists():
        return load_result(file, run=int(run))
    return load_result(name)


def open_side(name: str) -> Result | Sweep | list[Result]:
    """Also repeats, as a pattern or with commas between them."""
    if Path(name).exists():
        return _open_runs(name)
    names = [file for part in name.split(",") for file in sorted(glob(part)) or [part]]
    saved = [_open_runs(file) for file in names]
    repeats = [run for run in saved if isinstance(run, Result)]
    if len(saved) > 1 and len(repeats) < len(saved):
        raise ConfigError(f"{name} names repeats, and those must be single runs")
    return repeats or saved[0]


def _open_runs(name: str) -> Result | Sweep:
    if isinstance(saved := open_saved(name), Capacity):
        raise ConfigError(f"{name} holds a capacity search; name one of the runs in it")
    return saved
