"""Opens a result file of ours."""

from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from llmperf_sdk._errors import LLMPerfError
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.file import FORMAT, VERSION, Ending, structure
from llmperf_sdk._results.record import ServerSample, Settings
from llmperf_sdk._results.records import BadRecord, Records
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.window import last_sent
from llmperf_sdk._textfile import numbered_lines, opening

_UNFINISHED = Finding(
    "unfinished_file",
    "The file has no ending: the run was killed or is still going, or the file was cut. "
    "Requests in flight, slow ones above all, are missing.",
    "Repeat the run, or copy the file again.",
)


def read_result(path: Path) -> Result | None:
    """None if the file is not ours."""
    if f'"{FORMAT}"' not in opening(path).lstrip().partition("\n")[0]:
        return None
    settings: Settings | None = None
    ending: Ending | None = None
    samples: list[ServerSample] = []
    parts = {key: _Part(path, key) for key in ("warmup", "record")}
    for number, entry in _entries(path):
        try:
            if ending or (settings and "format" in entry):
                raise ValueError("a file holds one run, and this line belongs to another")
            if not settings:
                settings = _settings({key: msgspec.json.decode(value) for key, value in entry.items()})
            elif len(entry) == 1 and (key := next(iter(entry))) in parts:
                parts[key].add(number, bytes(entry[key]))
            elif "end" in entry:
                ending = structure(msgspec.json.decode(entry["end"]), Ending)
            elif "server" in entry:
                samples.append(structure(msgspec.json.decode(entry["server"]), ServerSample))
            else:
                raise ValueError("this is neither a record nor the ending")
        except (ValueError, RecursionError) as error:
            raise LLMPerfError(f"{path}, line {number}: {error}") from None
    if not settings:
        raise LLMPerfError(f"{path} is cut off inside its first line, so it holds no results")
    warmups, records = (part.checked() for part in parts.values())
    return Result(
        settings=settings,
        records=records,
        warmup_records=warmups,
        server_metrics=tuple(samples),
        ending=ending or Ending(None if settings.tool else last_sent(records._columns), (_UNFINISHED,)),
    )


class _Part:
    """The measured or the warm-up records of a file."""

    def __init__(self, path: Path, key: str) -> None:
        self._path, self._key = path, key
        self._records = Records()
        self._line_numbers = array("Q")

    def add(self, line_number: int, encoded: bytes) -> None:
        self._line_numbers.append(line_number)
        self._records._add([encoded])

    def checked(self) -> Records:
        try:
            columns, order = self._records._scanned
            if len(twice := np.flatnonzero(np.diff(columns.index) == 0)):
                index = columns.index[twice[0]]
                raise BadRecord(order[twice[0] + 1], f"{self._key} {index:.0f} is in the file twice")
        except BadRecord as bad:
            raise LLMPerfError(f"{self._path}, line {self._line_numbers[bad.number]}: {bad.cause}") from None
        return self._records


def _entries(path: Path) -> Iterator[tuple[int, dict[str, msgspec.Raw]]]:
    """A line that is not JSON is an error, unless it is the last: that is where a killed run stopped."""
    torn, decode = None, msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
    for number, line in numbered_lines(path, torn_end=True):
        if not line or line.isspace():
            continue
        if torn:
            raise LLMPerfError(torn)
        try:
            entry = decode(line)
        except (ValueError, RecursionError) as error:
            torn = f"{path}, line {number}: {error}"
        else:
            yield number, entry


def _settings(header: dict[str, Any]) -> Settings:
    version = header.get("version")
    if version != VERSION:
        raise ValueError(
            f"the file has format version {version}, and this release reads version {VERSION}; "
            "upgrade llmperf_sdk"
        )
    settings: Settings = structure(header.get("settings"), Settings)
    return settings
