"""Opens the runs of a history, names them, and puts them in the order in which they ran."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import combinations, groupby
from os import PathLike
from pathlib import Path

from attrs import frozen

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.results.record import Note
from llmperf_sdk._core.results.store import SharedStore
from llmperf_sdk._registry import load_runs
from llmperf_sdk._result import Result, moved_to

Source = Result | str | PathLike[str]
Since = Note | Mapping[str, Note]
_NOT_RESULTS = ".html .log .md .pdf .png .svg .toml .txt .yaml .yml".split()


@frozen
class Run:
    result: Result
    file: str | None
    number: int
    """Its place in the history, from 1."""

    @property
    def label(self) -> str:
        """A short name: its tags, or else its file's name, or else its number."""
        return self._tags or (Path(self.file).name if self.file else f"run {self.number}")

    @property
    def name(self) -> str:
        """A name by which to find it: its file or number, and its tags."""
        where = self.file or f"run {self.number}"
        return f"{where} ({self._tags})" if self._tags else where

    @property
    def _tags(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.result.tags.items())


def open_runs(sources: Source | Iterable[Source]) -> tuple[Run, ...]:
    """Return the runs from the oldest to the newest. Those from files keep their records on disk."""
    listed = sources if isinstance(sources, Iterable) and not isinstance(sources, str | bytes) else [sources]
    store = SharedStore()
    opened = [pair for source in listed for pair in _open(source, store)]
    if not opened:
        raise ConfigError("a history needs at least one run")
    given = [Run(result, file, number) for number, (result, file) in enumerate(opened, 1)]
    return tuple(Run(run.result, run.file, number) for number, run in enumerate(_by_start(given), 1))


def position_of(runs: Sequence[Run], since: Since) -> int:
    """Return the place of the first run that has this tag's value, NAME=VALUE, dict of tags, or file."""
    for position, run in enumerate(runs):
        tags = run.result.tags
        if isinstance(since, Mapping):
            if all(name in tags and str(tags[name]) == str(value) for name, value in since.items()):
                return position
            continue
        names = [*map(str, tags.values()), *(f"{name}={value}" for name, value in tags.items())]
        files = [run.file, Path(run.file).name] if run.file else []
        if str(since) in (*names, *files):
            return position
    raise ConfigError(
        f"since={since!r:.100} names no run; give a tag's value, NAME=VALUE or a file's name. "
        f"The newest run is {runs[-1].name}"
    )


def _open(source: object, store: SharedStore) -> Iterator[tuple[Result, str | None]]:
    if isinstance(source, Result):
        yield source, None
        return
    if not isinstance(source, str | PathLike) or source == "":
        raise ConfigError(f"a history takes results, their files, or a folder of them, not {source!r:.100}")
    for file in _files_of(Path(source)):
        results = load_runs(file)
        for number, result in enumerate(results, 1):
            yield moved_to(store, result), f"{file}#{number}" if len(results) > 1 else str(file)


def _files_of(path: Path) -> list[Path]:
    """Return a folder's entries that may be runs. Any of them that is not one fails to open, by name."""
    try:
        if not path.is_dir():
            return [path]
        entries = list(path.iterdir())
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    for study in ("sweep", "capacity"):
        if path / f"{study}.json" in entries:
            raise ConfigError(f"{path} is a {study} folder, whose runs differ on purpose; use load_{study}")
    files = [entry for entry in entries if _may_be_a_run(entry)]
    if not files:
        raise ConfigError(f"{path} holds no result files")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


def _may_be_a_run(entry: Path) -> bool:
    if entry.name.startswith("."):
        return entry.suffix == ".jsonl"
    return entry.suffix.lower() not in _NOT_RESULTS


def _by_start(runs: list[Run]) -> list[Run]:
    if all(run.result.settings.started is None for run in runs):
        return runs
    ordered = sorted(runs, key=_start_of)
    for _, together in groupby(ordered, key=_start_of):
        for one, other in combinations(together, 2):
            if one.result.settings == other.result.settings and one.result.summary == other.result.summary:
                raise ConfigError(
                    f"{one.name} and {other.name} are the same run, which would hide the noise between runs"
                )
    return ordered


def _start_of(run: Run) -> datetime:
    started = run.result.settings.started
    try:
        moment = datetime.fromisoformat(started or "")
    except ValueError:
        cause = "does not say when it started" if started is None else f"started at {started!r:.60}"
        raise ConfigError(f"{run.name} {cause}; putting runs in order needs a time in ISO 8601") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
