"""A study's output folder. One process holds it at a time, and a write that fails never ends the study."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from llmperf_sdk._core.errors import ConfigError, LLMPerfError, WriteError
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.file import write_failed
from llmperf_sdk._core.results.privacy import prompt_texts
from llmperf_sdk._core.results.store import SharedStore
from llmperf_sdk._core.writing import Sources, atomic_write, check_free, write_failure
from llmperf_sdk._result import Result, data_of, moved_to, read_result


class StudyFolder:
    """Keeps a study's plan and results. With no path, nothing is written.

    A run is written to NAME.tryN.jsonl, which becomes NAME.jsonl once it has ended and its file is whole.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.findings: tuple[Finding, ...] = ()
        """The first write that failed."""
        self._store = SharedStore()
        self._unsaved_plan: tuple[str, bytes] | None = None
        self._sources: Sources = ()

    def check_writable(self) -> None:
        """Refuse, before any traffic, a folder that takes no files."""
        if self.path is not None:
            check_free(self.path / f".llmperf-{os.getpid()}.tmp")

    def set_plan(self, file_name: str, plan: Mapping[str, Any]) -> None:
        """Have the plan written before any other file, since those mean nothing without it."""
        self._unsaved_plan = file_name, json.dumps(plan, indent=1).encode()
        self._sources = None if any(prompt_texts(plan)) else ()

    def write(self, file_name: str, data: bytes) -> None:
        """Replace a small file whole."""
        if self._save_plan():
            self._replace(file_name, data)

    def has_result(self, name: str) -> bool:
        return self.path is not None and (self.path / f"{name}.jsonl").is_file()

    def load_result(self, name: str) -> Result:
        assert self.path
        if (result := read_result(path := self.path / f"{name}.jsonl")) is None:
            raise LLMPerfError(f"{path} is damaged: it is not a result; remove it to have it run again")
        return moved_to(self._store, result)

    def restore(self, name: str) -> Result | None:
        """Return a finished run, or None. One whose file has since been cut off is set aside."""
        if not self.has_result(name):
            return None
        if not is_cut_off(result := self.load_result(name)):
            return result
        self.set_aside(name)
        return None

    def attempts(self, name: str) -> Iterator[Result]:
        """Yield what the unfinished attempts at a run measured, as far as their files open."""
        return self._results(f"{name}.try*")

    def all_results(self) -> Iterator[Result]:
        """Yield every run and attempt in the folder, as far as their files open."""
        return chain(self._results("*.jsonl"), self._results("search-*/*.jsonl"))

    def _results(self, pattern: str) -> Iterator[Result]:
        for path in self.path.glob(pattern) if self.path else ():
            with suppress(LLMPerfError):
                yield from filter(None, [read_result(path)])

    def attempts_at(self, name: str) -> int:
        """Return how many unfinished attempts at a run the folder holds."""
        return len(list(self.path.glob(f"{name}.try*"))) if self.path else 0

    def file_for_attempt(self, name: str, attempt: int) -> Path | None:
        """Return the path for a run to write, or None if no file can be made there."""
        if self.path is None or not self._save_plan():
            return None
        try:
            check_free(path := self.path / f"{name}.try{attempt}.jsonl")
        except ConfigError as error:
            self.note_failure(error)
            return None
        return path

    def keep(self, name: str, result: Result, attempt: Path | None) -> None:
        """Mark a run's file as finished if it is whole, and move its records out of memory."""
        failures = tuple(found for found in data_of(result).ending.findings if found.code == "write_failed")
        self.findings = self.findings or failures
        if attempt is not None and not failures:
            self._rename(attempt, f"{name}.jsonl")
            with suppress(OSError):
                attempt.with_name(f"{name}.txt").unlink()  # it told why an earlier attempt gave no result
        moved_to(self._store, result)

    def set_aside(self, name: str) -> None:
        """Turn a finished run back into an attempt, so that a resumed study makes it again."""
        if self.path and self.has_result(name):
            self._rename(self.path / f"{name}.jsonl", f"{name}.try{self.attempts_at(name)}.jsonl")

    def note_failure(self, error: LLMPerfError) -> None:
        self.findings = self.findings or (write_failed(error),)

    def _save_plan(self) -> bool:
        if self._unsaved_plan and self._replace(*self._unsaved_plan):
            self._unsaved_plan = None
        return self._unsaved_plan is None

    def _replace(self, file_name: str, data: bytes) -> bool:
        if self.path is None:
            return False
        try:
            with atomic_write(self.path / file_name, overwrite=True, sources=self._sources) as stream:
                stream.write(data)
        except LLMPerfError as error:
            self.note_failure(error)
            return False
        return True

    def _rename(self, path: Path, file_name: str) -> None:
        try:
            os.replace(path, path.with_name(file_name))
        except OSError as error:
            self.note_failure(write_failure(path, error))


def is_cut_off(result: Result) -> bool:
    return any(finding.code == "unfinished_file" for finding in data_of(result).ending.findings)


@contextmanager
def claim_folder(out: str | PathLike[str] | None) -> Iterator[StudyFolder]:
    """Make the folder if need be, and hold it against other studies until the block ends."""
    folder = StudyFolder(None if out is None else Path(out))
    with ExitStack() as stack:
        if folder.path is not None:
            try:
                folder.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_locked(folder.path))
            except OSError as error:
                if not isinstance(failure := write_failure(folder.path, error), WriteError):
                    raise ConfigError(f"cannot make the folder {out}: {error.strerror}") from None
                folder.path = None
                folder.note_failure(failure)
        yield folder


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a folder's lock. The system releases it when the process ends, however it ends."""
    with ExitStack() as stack:
        try:
            if sys.platform == "win32":
                stack.callback(os.close, os.open(path / ".lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY))
            else:
                import fcntl

                stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child shares it
        except (BlockingIOError, FileExistsError):
            raise ConfigError(
                f"{path} is in use by another sweep or search; wait for that, or choose another folder"
            ) from None
        yield
