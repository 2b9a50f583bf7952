"""Opens a result file of ours."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from llmperf_sdk._errors import LLMPerfError
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.file import FORMAT, VERSION, Ending, structure
from llmperf_sdk._results.record import RequestRecord, ServerSample, Settings
from llmperf_sdk._results.result import Result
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
    parts: dict[str, dict[int, RequestRecord]] = {"record": {}, "warmup": {}}
    for number, entry in _entries(path):
        try:
            if ending or (settings and "format" in entry):
                raise ValueError("a file holds one run, and this line belongs to another")
            if not settings:
                settings = _settings(entry)
            elif "end" in entry:
                ending = structure(entry["end"], Ending)
            elif "server" in entry:
                samples.append(structure(entry["server"], ServerSample))
            elif len(entry) == 1 and (key := next(iter(entry))) in parts:
                record = _record(entry[key])
                if parts[key].setdefault(record.index, record) is not record:
                    raise ValueError(f"{key} {record.index} is in the file twice")
            else:
                raise ValueError("this is neither a record nor the ending")
        except ValueError as error:
            raise LLMPerfError(f"{path}, line {number}: {error}") from None
    if not settings:
        raise LLMPerfError(f"{path} is cut off inside its first line, so it holds no results")
    records, warmups = (tuple(part[index] for index in sorted(part)) for part in parts.values())
    last_sent = max((record.sent_at or 0.0 for record in records), default=None)
    ending = ending or Ending(last_sent, (_UNFINISHED,))
    return Result(
        settings=settings,
        records=records,
        warmup_records=warmups,
        server_metrics=tuple(samples),
        ending=ending,
    )


def _entries(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """A line that is not JSON is an error, unless it is the last: that is where a killed run stopped."""
    torn = None
    for number, line in numbered_lines(path, torn_end=True):
        if not line.strip():
            continue
        if torn:
            raise LLMPerfError(torn)
        try:
            entry = msgspec.json.decode(line, type=dict[str, Any])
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


def _record(plain: object) -> RequestRecord:
    record: RequestRecord = structure(plain, RequestRecord)
    counted = record.output_tokens is not None
    if counted and len(record.chunk_tokens) != len(record.chunk_times):
        raise ValueError("chunk_times and chunk_tokens differ in length")
    return record
