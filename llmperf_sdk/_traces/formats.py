"""Tells a trace's format by its first rows, and reads it."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

from attrs import frozen

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._traces import bailian, columns, mooncake, otel, tracelab, weka
from llmperf_sdk._traces.arrivals import Arrivals
from llmperf_sdk._traces.source import Source, naming
from llmperf_sdk._traces.steps import Session

_ROWS_LOOKED_AT = 1000
_OF_SPANS = frozenset(["spans", "span_id", "spanId", "resourceSpans", "attributes"])


@frozen
class Format:
    read: Callable[[], Iterable[Session]]
    has_sessions: bool = True
    """Without sessions, the rows come in the order of time, and what ``read`` gives can be read again."""
    shares_across_sessions: bool = False
    """Whether a block's id means the same in every session."""
    may_lack_history: bool = False
    """Whether writers differ in giving a later turn's whole length, or only what it adds."""


def holds_spans(row: Mapping[str, Any]) -> bool:
    return not _OF_SPANS.isdisjoint(row) and (
        "attributes" not in row or "start_time" in row or "spanId" in row
    )


def format_of(source: Source, count_text: Callable[[str], int]) -> Format:
    rows = islice(source.rows(), _ROWS_LOOKED_AT)
    if (first := next(rows, None)) is None:
        raise ConfigError(f"{source.path} has no rows, so there is nothing to send")
    _, row = first
    if isinstance(row.get("requests"), list):
        return Format(
            partial(weka.sessions, source), shares_across_sessions=row.get("hash_id_scope") == "global"
        )
    if holds_spans(row):
        return Format(partial(otel.sessions, source, count_text))
    if "input_tokens_total" in row:
        return Format(partial(tracelab.sessions, source))
    for where, row in chain([first], rows):
        with naming(where):
            kind, keys = columns.layout(tuple(row), source.names)
        if "parent_chat_id" in keys:
            return Format(partial(bailian.sessions, source), shares_across_sessions=True)
        # BurstGPT has a session's id too, but not what its turns share or wait for.
        if "session_id" in keys and (
            kind == "Mooncake" or "delay" in keys or "session_id" in dict(source.names)
        ):
            return Format(
                partial(mooncake.sessions, source), shares_across_sessions=True, may_lack_history=True
            )
    return Format(partial(Arrivals, source), has_sessions=False, shares_across_sessions=True)
