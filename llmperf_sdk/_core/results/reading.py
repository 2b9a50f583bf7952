"""Opens a result file of ours."""

import io
import json
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgspec

from llmperf_sdk._core.errors import TOO_DEEP, LLMPerfError
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.reading import CutCharacter, decoded, lines_of, numbered_lines, opening
from llmperf_sdk._core.results.arrays import np
from llmperf_sdk._core.results.file import FORMAT, Ending, with_late_requests
from llmperf_sdk._core.results.header import read_settings
from llmperf_sdk._core.results.record import ServerSample, Settings
from llmperf_sdk._core.results.row import Row
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._core.results.store import BadRecord, RecordLoader, Records, decode_row
from llmperf_sdk._core.results.window import last_sent
from llmperf_sdk._core.writing import Sources

_OPENING_BYTES = 65536
_RECORD_OPENS, _RECORD_CLOSES = '{"record":', "}\n"
_UNFINISHED = Finding(
    "unfinished_file",
    "The file has no ending: the run was killed or is still going, or the file was cut. "
    "Requests in flight, slow ones above all, are missing.",
    "Repeat the run, or copy the file again.",
)


def read_run_data(path: Path) -> RunData | None:
    """Return a result file's content, or None if the file is not ours."""
    if path.exists() and not path.is_file():
        raise LLMPerfError(f"{path} must be a regular file, since it is read more than once")
    if not _is_ours(opening(path)):
        return None
    return _parsed(numbered_lines(path), str(path), (path.resolve(),))


def read_run_data_from(file: IO[bytes], name: str) -> RunData | None:
    """Return the content of an open file that can seek, or None if the file is not ours."""
    file.seek(0)
    start = file.read(_OPENING_BYTES)
    if not _is_ours(start.decode(json.detect_encoding(start), "replace")):
        return None
    file.seek(0)

    def lines() -> Iterator[tuple[int, str]]:
        with decoded(io.BufferedReader(_Borrowed(file)), name) as text:
            yield from lines_of(text, name)

    return _parsed(lines(), name, None)


class _Borrowed(io.RawIOBase):
    """Reads a file that stays open when this is closed."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _is_ours(start: str) -> bool:
    return f'"{FORMAT}"' in start.lstrip().partition("\n")[0]


def _parsed(lines: Iterator[tuple[int, str]], path: str, sources: Sources) -> RunData:
    settings: Settings | None = None
    ending: Ending | None = None
    samples: list[ServerSample] = []
    parts = {key: _Part(path, key) for key in ("warmup", "record")}
    for number, entry in _entries(lines, path):
        try:
            if ending or (settings and isinstance(entry, dict) and "format" in entry):
                raise ValueError("a file holds one run, and this line belongs to another")
            if isinstance(entry, tuple):
                parts["record"].add(number, *entry)
            elif not settings:
                settings = read_settings({key: msgspec.json.decode(value) for key, value in entry.items()})
            elif len(entry) == 1 and (key := next(iter(entry))) in parts:
                parts[key].add(number, encoded := bytes(entry[key]), decode_row(encoded))
            elif "end" in entry:
                ending = msgspec.json.decode(entry["end"], type=Ending)
            elif "server" in entry:
                samples.append(msgspec.json.decode(entry["server"], type=ServerSample))
            else:
                raise ValueError("this is neither a record nor the ending")
        except RecursionError:
            raise LLMPerfError(f"{path}, line {number}: {TOO_DEEP}") from None
        except ValueError as error:
            raise LLMPerfError(f"{path}, line {number}: {error}") from None
    if not settings:
        raise LLMPerfError(f"{path} is cut off inside its first line, so it holds no results")
    warmups, records = (part.checked(len(settings.load.get("stages", ()))) for part in parts.values())
    if ending:
        settings, ending = with_late_requests(settings, ending)
    return RunData(
        settings=settings,
        records=records,
        warmup_records=warmups,
        server_metrics=tuple(samples),
        ending=ending or Ending(None if settings.tool else last_sent(records.columns), (_UNFINISHED,)),
        sources=sources,
    )


class _Part:
    """The measured or the warm-up records of a file."""

    def __init__(self, path: str, key: str) -> None:
        self._path, self._key = path, key
        self._loader = RecordLoader()
        self._line_numbers = array("Q")

    def add(self, line_number: int, encoded: bytes, row: Row) -> None:
        self._line_numbers.append(line_number)
        self._loader.add(encoded, row)

    def checked(self, stages: int) -> Records:
        records = self._loader.finish()
        try:
            columns = records.columns
            order = columns.stored_order
            if len(twice := np.flatnonzero(np.diff(columns.index) == 0)):
                index = columns.index[twice[0]]
                raise BadRecord(order[twice[0] + 1], f"{self._key} {index:.0f} is in the file twice")
            if stages and len(stray := np.flatnonzero((columns.stage < 1) | (columns.stage > stages))):
                raise BadRecord(order[stray[0]], f"the load has no stage {columns.stage[stray[0]]:.0f}")
        except BadRecord as bad:
            raise LLMPerfError(f"{self._path}, line {self._line_numbers[bad.number]}: {bad.cause}") from None
        return records


def _entries(
    lines: Iterator[tuple[int, str]], path: str
) -> Iterator[tuple[int, dict[str, msgspec.Raw] | tuple[bytes, Row]]]:
    """Yield each line's object, or its record. Only the last may be torn: there a killed run stopped."""
    torn, decode = None, msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
    with suppress(CutCharacter):
        for number, line in lines:
            if line.isspace():
                continue
            if torn:
                raise LLMPerfError(torn)
            try:
                entry = _record_in(line) or decode(line)
            except RecursionError:
                raise LLMPerfError(f"{path}, line {number}: {TOO_DEEP}") from None
            except ValueError as error:
                torn = f"{path}, line {number}: {error}"
            else:
                yield number, entry


def _record_in(line: str) -> tuple[bytes, Row] | None:
    """Return the record in a line that is just as we write it, which then needs only one pass."""
    if not (line.startswith(_RECORD_OPENS) and line.endswith(_RECORD_CLOSES)):
        return None
    encoded = line[len(_RECORD_OPENS) : -len(_RECORD_CLOSES)].encode()
    try:
        return encoded, decode_row(encoded)
    except ValueError:
        return None
