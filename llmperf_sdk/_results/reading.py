"""Opens a result file of ours."""

from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from llmperf_sdk._errors import LLMPerfError
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.file import FORMAT, VERSION, Ending
from llmperf_sdk._results.objective import as_objective
from llmperf_sdk._results.prices import check_prices
from llmperf_sdk._results.record import ServerSample, Settings
from llmperf_sdk._results.records import BadRecord, Records
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.window import last_sent
from llmperf_sdk._textfile import TOO_DEEP, numbered_lines, opening, too_deep

_UNFINISHED = Finding(
    "unfinished_file",
    "The file has no ending: the run was killed or is still going, or the file was cut. "
    "Requests in flight, slow ones above all, are missing.",
    "Repeat the run, or copy the file again.",
)

_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class _Level(msgspec.Struct):
    """The parts of a load's description that summaries and findings compute with."""

    concurrency: _Amount = 0
    rate: _Amount = 0
    to: _Amount = 0


class _Stage(_Level, kw_only=True):
    seconds: Annotated[float, msgspec.Meta(gt=0, le=1e15)]


class _Load(_Level):
    ramp: _Amount = 0
    stages: tuple[_Stage, ...] = ()


def read_result(path: Path) -> Result | None:
    """None if the file is not ours."""
    if path.exists() and not path.is_file():
        raise LLMPerfError(f"{path} must be a regular file, since it is read more than once")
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
                ending = msgspec.json.decode(entry["end"], type=Ending)
            elif "server" in entry:
                samples.append(msgspec.json.decode(entry["server"], type=ServerSample))
            else:
                raise ValueError("this is neither a record nor the ending")
        except (ValueError, RecursionError) as error:
            raise LLMPerfError(f"{path}, line {number}: {error}") from None
    if not settings:
        raise LLMPerfError(f"{path} is cut off inside its first line, so it holds no results")
    warmups, records = (part.checked(len(settings.load.get("stages", ()))) for part in parts.values())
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

    def checked(self, stages: int) -> Records:
        try:
            columns, order = self._records._scanned
            if len(twice := np.flatnonzero(np.diff(columns.index) == 0)):
                index = columns.index[twice[0]]
                raise BadRecord(order[twice[0] + 1], f"{self._key} {index:.0f} is in the file twice")
            if stages and len(stray := np.flatnonzero((columns.stage < 1) | (columns.stage > stages))):
                raise BadRecord(order[stray[0]], f"the load has no stage {columns.stage[stray[0]]:.0f}")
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
        if too_deep(line):
            raise LLMPerfError(f"{path}, line {number}: {TOO_DEEP}")
        try:
            entry = decode(line)
        except (ValueError, RecursionError) as error:
            torn = f"{path}, line {number}: {error}"
        else:
            yield number, entry


def _settings(header: dict[str, Any]) -> Settings:
    version = header.get("version")
    if type(version) is not int:
        raise ValueError(f"the format version must be a whole number, not {version!r:.60}")
    if version != VERSION:
        raise ValueError(
            f"the file has format version {version}, and this release reads version {VERSION}; "
            "upgrade llmperf_sdk"
        )
    settings = msgspec.convert(header.get("settings"), Settings)
    try:
        msgspec.convert(settings.load, _Load)
    except ValueError as error:
        raise ValueError(f"the load is not valid: {error}") from None
    check_prices(settings.prices)
    for objective in settings.objectives:
        as_objective(objective)
    return settings
