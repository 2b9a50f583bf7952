"""What the readers of single requests have in common."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

from attrs import evolve

import llmperf_sdk as lp
from llmperf_sdk import readers, types

_URL = re.compile(r"""(\bhttps?://)(?:[^\s/'"]*@)?([^\s?#'"]*)[^\s'"]*""")
_MAX_ERROR_CHARS = 500
_MAX_DAYS = 30
_KINDS = {
    "timeout": re.compile("timeout|timed out", re.IGNORECASE),
    "truncated": re.compile("ClientPayloadError|incomplete chunked read"),
    "connection": re.compile("Connect(or|ion)?Error|Disconnected"),
}

NO_START_TIMES = lp.Finding(
    "no_start_times",
    "The file does not say when each request was sent, so throughput and concurrency are unknown.",
    "Read them from the tool's summary.",
)


def failure(message: str, code: int | None = None, kind: str | None = None) -> dict[str, Any]:
    """The fields of a failed record. Without a ``kind``, the code or the message may tell it."""
    status = code if code in range(300, 600) and not kind else None
    # Other tools quote the URL in their errors, with any password or key in it.
    message = _URL.sub(r"\1\2", message[:_MAX_ERROR_CHARS]).strip()
    if status:
        kind, message = "http", f"HTTP {status} {message}".strip()
    return {
        "status": "failed",
        "error": message or ("no reason is given" if code is None else f"code {code}"),
        "error_kind": kind or next((name for name, words in _KINDS.items() if words.search(message)), None),
        "http_status": status,
        "rate_limited": code in (429, 529),
    }


def from_gaps(first: float, gaps: Iterable[float]) -> list[float]:
    return list(accumulate(gaps, initial=first))


def time_per_token(first: float | None, last: float | None, tokens: int | None) -> float | None:
    """For a file that does not show how many tokens the first chunk held. It is taken to be one."""
    if first is None or last is None or tokens is None or tokens < 2 or last == first:
        return None
    return (last - first) / (tokens - 1)


def known(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def shared_by(values: Iterable[Any]) -> Any:
    """The one value that all have, or None."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def iso(epoch: float | None) -> str | None:
    return None if epoch is None else datetime.fromtimestamp(epoch, UTC).isoformat(timespec="seconds")


def result(
    tool: str, records: Sequence[dict[str, Any]], findings: Iterable[lp.Finding] = (), **settings: Any
) -> lp.Result:
    """Numbers the records in the order of sending, and counts their times from the first one's start."""
    if not records:
        raise ValueError("a run in it holds no requests")
    made = [lp.RequestRecord(index=index, **fields) for index, fields in enumerate(records)]
    for record in made:
        times = [0.0, *known(ttft=record.ttft).values(), *record.chunk_times]
        if times != sorted(times) or (record.latency is not None and record.latency < times[-1]):
            raise ValueError(f"the times of request {record.index + 1} run backwards")
    made.sort(key=lambda record: record.due_at or record.sent_at or 0.0)
    origin = min((at for r in made for at in (r.due_at, r.sent_at) if at is not None), default=0.0)
    if max((r.ended_at or origin) - origin for r in made) > _MAX_DAYS * 86400:
        raise ValueError(f"a run in it lasts over {_MAX_DAYS} days, so one of its times must be wrong")

    def placed(index: int, record: lp.RequestRecord) -> lp.RequestRecord:
        moments = known(due_at=record.due_at, sent_at=record.sent_at, ended_at=record.ended_at)
        shifted: dict[str, Any] = {name: at - origin for name, at in moments.items()}
        return evolve(record, index=index, **shifted)

    asked = known(output_tokens=shared_by(record.requested_output_tokens for record in made))
    settings["workload"] = asked | settings.get("workload", {})
    return readers.imported(
        tool,
        records=[placed(index, record) for index, record in enumerate(made)],
        settings=types.Settings(**settings),
        findings=findings,
    )
