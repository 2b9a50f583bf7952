"""A search's folder: capacity.json lists the trials so far, beside the plan and each run's result."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import msgspec

from llmperf_sdk._core.errors import ConfigError, LLMPerfError
from llmperf_sdk._core.results.privacy import without_prompts
from llmperf_sdk._studies.folder import StudyFolder, is_cut_off
from llmperf_sdk._studies.stored_plan import (
    SEARCH_FILE,
    SEARCH_PLAN_FILE,
    SIZING_FILE,
    SWEEP_FILE,
    check_unchanged,
    read_stored,
)
from llmperf_sdk._studies.trials import By, Capacity, LimitEstimate, StoppedBy, Trial
from llmperf_sdk._studies.verdict import TrialVerdict

_FORMAT, _VERSION = "llmperf_sdk.capacity", 2
_PLAN_FORMAT, _PLAN_VERSION = "llmperf_sdk.capacity_plan", 1
_RESUMABLE = ("unfinished", "unknown")


class SavedTrial(msgspec.Struct):
    run: Annotated[int, msgspec.Meta(ge=1, le=10**9)]
    level: Annotated[float, msgspec.Meta(gt=0)]
    verdict: TrialVerdict
    reason: str


class SavedSearch(msgspec.Struct):
    by: By
    stopped_by: StoppedBy
    trials: Annotated[list[SavedTrial], msgspec.Meta(min_length=1)]
    estimate: LimitEstimate | None = None  # version 1 has none

    def __post_init__(self) -> None:
        if len({trial.run for trial in self.trials}) < len(self.trials):
            raise ValueError("two trials name the same run")
        if self.by == "concurrency" and any(trial.level % 1 for trial in self.trials):
            raise ValueError("a concurrency is not a whole number")
        if self.estimate and not 0 < self.estimate.low <= self.estimate.best <= self.estimate.high < math.inf:
            raise ValueError("its estimate is not inside its interval")


def run_name(number: int) -> str:
    return f"run-{number:02}"


def begin(folder: StudyFolder, plan: Mapping[str, Any]) -> None:
    """Refuse a folder that this search can neither start in nor resume in."""
    if (path := folder.path) is None:
        return
    if (path / SWEEP_FILE).exists():
        raise ConfigError(f"{path} holds a sweep; choose another folder")
    if (path / SIZING_FILE).exists():
        raise ConfigError(f"{path} holds a sizing; choose another folder")
    has_trials = (path / SEARCH_FILE).exists()
    if has_trials or any(path.glob("run-[0-9][0-9].jsonl")):
        if not (path / SEARCH_PLAN_FILE).exists():
            raise ConfigError(f"{path} holds an earlier search, without its plan; choose another folder")
        search = _read_search(path) if has_trials else None
        if search and search.stopped_by not in _RESUMABLE:
            raise ConfigError(f"{path} holds an earlier search, which has finished; choose another folder")
        _check_plan(path, plan)
        if search and search.trials[-1].verdict == "unknown":  # whatever stopped it may have been mended
            *judged, last = search.trials
            if judged:
                write_search(folder, SavedSearch(search.by, "unfinished", judged, search.estimate))
            else:
                (path / SEARCH_FILE).unlink()
            folder.set_aside(run_name(last.run))
    else:
        folder.set_plan(
            SEARCH_PLAN_FILE,
            {"format": _PLAN_FORMAT, "version": _PLAN_VERSION, "plan": without_prompts(plan)},
        )
    folder.check_writable()


def finished(folder: StudyFolder, plan: Mapping[str, Any]) -> Capacity | None:
    """Return the folder's search, if it has run this plan to its end."""
    path = folder.path
    if path is None or not (path / SEARCH_FILE).exists() or _read_search(path).stopped_by in _RESUMABLE:
        return None
    _check_plan(path, plan)
    return load_capacity(path)


def _check_plan(path: Path, plan: Mapping[str, Any]) -> None:
    earlier = read_stored(path / SEARCH_PLAN_FILE, _PLAN_FORMAT, _PLAN_VERSION).get("plan")
    check_unchanged(path, earlier if isinstance(earlier, dict) else {}, without_prompts(plan))


def write_search(folder: StudyFolder, search: SavedSearch) -> None:
    whole = {"format": _FORMAT, "version": _VERSION, **msgspec.structs.asdict(search)}
    folder.write(SEARCH_FILE, msgspec.json.format(msgspec.json.encode(whole), indent=1))


def load_capacity(folder: str | PathLike[str]) -> Capacity:
    """Load a capacity search from its folder, whether or not it has finished."""
    search, saved = _read_search(Path(folder)), StudyFolder(Path(folder))
    trials = []
    for trial in search.trials:
        result = saved.load_result(run_name(trial.run))
        # A trial is listed only once it has ended, so its verdict would not match a partial file.
        if is_cut_off(result):
            path = Path(folder, f"{run_name(trial.run)}.jsonl")
            raise LLMPerfError(
                f"{path} is cut off; copy it again, or open the runs one by one with load_result"
            )
        level = int(trial.level) if search.by == "concurrency" else trial.level
        trials.append(Trial(level, trial.verdict, trial.reason, result))
    return Capacity(
        by=search.by, trials=tuple(trials), stopped_by=search.stopped_by, estimate=search.estimate
    )


def _read_search(folder: Path) -> SavedSearch:
    path = folder / SEARCH_FILE
    if not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder; name the output folder of a capacity search")
    if not path.is_file():
        raise ConfigError(f"{folder} holds no finished trial of a capacity search: it has no {SEARCH_FILE}")
    try:
        return msgspec.convert(read_stored(path, _FORMAT, _VERSION), SavedSearch)
    except msgspec.ValidationError as error:
        raise LLMPerfError(f"{path} is damaged: {error}") from None
