"""A search's folder: capacity.json lists the trials so far, and each run has a result."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from llmperf_sdk._errors import ConfigError, LLMPerfError
from llmperf_sdk._results.file import writing
from llmperf_sdk._results.reading import read_result
from llmperf_sdk._results.result import Result
from llmperf_sdk._textfile import read_text

FORMAT = "llmperf_sdk.capacity"
VERSION = 1
SEARCH_FILE = "capacity.json"

By = Literal["rate", "concurrency"]
Verdict = Literal["met", "missed", "client"]
StoppedBy = Literal["precision", "budget", "highest", "client", "infeasible", "unfinished"]


class SavedTrial(msgspec.Struct):
    run: Annotated[int, msgspec.Meta(ge=1, le=10**9)]
    level: Annotated[float, msgspec.Meta(gt=0)]
    verdict: Verdict
    reason: str


class SavedSearch(msgspec.Struct):
    by: By
    stopped_by: StoppedBy
    trials: Annotated[list[SavedTrial], msgspec.Meta(min_length=1)]

    def __post_init__(self) -> None:
        if len({trial.run for trial in self.trials}) < len(self.trials):
            raise ValueError("two trials name the same run")
        if self.by == "concurrency" and any(trial.level % 1 for trial in self.trials):
            raise ValueError("a concurrency is not a whole number")


def run_path(folder: Path, number: int) -> Path:
    return folder / f"run-{number:02}.jsonl"


def new_folder(out: str | PathLike[str]) -> Path:
    folder = Path(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot make the folder {out}: {error.strerror}") from None
    if any(folder.glob("run-*.jsonl")) or (folder / SEARCH_FILE).exists():
        raise ConfigError(f"{out} holds an earlier search; choose another folder")
    return folder


def write_search(folder: Path, search: SavedSearch) -> None:
    whole = {"format": FORMAT, "version": VERSION, **msgspec.structs.asdict(search)}
    try:
        with writing(folder / SEARCH_FILE, overwrite=True) as stream:
            stream.write(msgspec.json.format(msgspec.json.encode(whole), indent=1))
    except LLMPerfError as error:  # a full disk must not cost the trials that are in memory
        warnings.warn(str(error), stacklevel=2)


def read_search(folder: Path) -> SavedSearch:
    path = folder / SEARCH_FILE
    if not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder; name the one that a capacity search had as its out")
    if not path.is_file():
        raise ConfigError(f"{folder} holds no finished trial of a capacity search: it has no {SEARCH_FILE}")
    try:
        stored = msgspec.json.decode(read_text(path))
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            raise LLMPerfError(f"{path} is not the record of one of our capacity searches")
        if type(stored.get("version")) not in (int, float):
            raise LLMPerfError(f"{path} is damaged: its format version is missing or not a number")
        if stored["version"] != VERSION:
            raise LLMPerfError(
                f"{path} has format version {stored['version']}, and this release reads version "
                f"{VERSION}; upgrade llmperf_sdk"
            )
        return msgspec.convert(stored, SavedSearch)
    except (msgspec.DecodeError, RecursionError) as error:
        raise LLMPerfError(f"{path} is cut off or damaged: {error}") from None


def read_run(folder: Path, number: int) -> Result:
    if (result := read_result(path := run_path(folder, number))) is None:
        raise LLMPerfError(f"{path} is damaged: it is not a result")
    # A trial is listed only once it has ended, so its verdict would stand beside the figures of a part.
    if any(finding.code == "unfinished_file" for finding in result.findings):
        raise LLMPerfError(f"{path} is cut off; copy it again, or open the runs one by one with load_result")
    return result
