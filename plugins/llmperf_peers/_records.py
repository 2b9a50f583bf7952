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


def without_url_secrets(error: str) -> str:
    """Return an error without the passwords and queries of the URLs that it quotes."""
    return _URL.sub(r"\1\2", error)


def failure(message: str, code: int | None = None, kind: str | None = None) -> dict[str, Any]:
    """Return the fields of a failed record. Without a ``kind``, infer it from the code or the message."""
    status = code if code in range(300, 600) and not kind else None
    message = without_url_secrets(message[:_MAX_ERROR_CHARS]).strip()
    if status:
        kind, message = "http", f"HTTP {status} {message}".strip()
    return {
        "status": "failed",
        "error": message or ("no reason is given" if code is None else f"code {code}"),
        "error_kind": kind or next((name for name, words in _KINDS.items() if words.search(message)), None),
        "http_status": status,
        "rate_limited": code in (429, 529),
    }


def token_counts(side: str, by_server: int | None, by_tokenizer: int | None) -> dict[str, Any]:
    """Return a record's fields for its "prompt" or "output" count: the server's, unless that is 0."""
    counted_by = "server" if by_server else "tokenizer" if by_tokenizer else None
    return {
        f"{side}_tokens": by_server or by_tokenizer or None,
        f"server_{side}_tokens": by_server or None,
        f"{side}_counted_by": counted_by,
    }


def _without_placeholders(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a record's fields with counts of 0 as unknown: the tools write 0 where nothing counted."""
    if fields.get("prompt_tokens") == 0:
        fields = fields | token_counts("prompt", None, None)
    is_empty = fields.get("text") == "" and not (fields.get("ttft") or fields.get("latency"))
    if fields.get("output_tokens") == 0 and not is_empty:
        fields = fields | token_counts("output", None, None)
    return fields


def from_gaps(first: float, gaps: Iterable[float]) -> list[float]:
    return list(accumulate(gaps, initial=first))


def time_per_token(first: float | None, last: float | None, tokens: int | None) -> float | None:
    """Return TPOT, assuming one token in the first chunk, for a file that does not show how many it held."""
    if first is None or last is None or tokens is None or tokens < 2 or last == first:
        return None
    return (last - first) / (tokens - 1)


def without_none(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def shared_by(values: Iterable[Any]) -> Any:
    """Return the value if all are equal, or else None."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def iso(epoch: float | None) -> str | None:
    return None if epoch is None else datetime.fromtimestamp(epoch, UTC).isoformat(timespec="seconds")


def result(
    tool: str, records: Sequence[dict[str, Any]], findings: Iterable[lp.Finding] = (), **settings: Any
) -> lp.Result:
    """Return a result whose records are numbered in sending order and timed from the first one's start."""
    if not records:
        raise ValueError("a run in it holds no requests")
    made = [lp.RequestRecord(index=index, **_without_placeholders(it)) for index, it in enumerate(records)]
    for record in made:
        times = [0.0, record.ttft or 0.0, *record.chunk_times]
        if times != sorted(times) or (record.latency is not None and record.latency < times[-1]):
            raise ValueError(f"the times of request {record.index + 1} run backwards")
    made.sort(key=lambda record: record.due_at or record.sent_at or 0.0)
    origin = min((at for r in made for at in (r.due_at, r.sent_at) if at is not None), default=0.0)
    if max((r.ended_at or origin) - origin for r in made) > _MAX_DAYS * 86400:
        raise ValueError(f"a run in it lasts over {_MAX_DAYS} days, so one of its times must be wrong")

    def renumber_and_shift(index: int, record: lp.RequestRecord) -> lp.RequestRecord:
        moments = without_none(due_at=record.due_at, sent_at=record.sent_at, ended_at=record.ended_at)
        shifted: dict[str, Any] = {name: at - origin for name, at in moments.items()}
        return evolve(record, index=index, **shifted)

    asked = without_none(output_tokens=shared_by(record.requested_output_tokens for record in made))
    settings["workload"] = asked | settings.get("workload", {})
    return readers.imported(
        tool,
        records=[renumber_and_shift(index, record) for index, record in enumerate(made)],
        settings=types.Settings(**settings),
        findings=findings,
    )
