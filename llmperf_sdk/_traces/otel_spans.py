"""Finds OpenTelemetry spans in a file's rows: OTLP's own JSON, a trace with its spans, or one span each."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from attrs import frozen

from llmperf_sdk._core.errors import ConfigError, check_depth
from llmperf_sdk._traces.source import Source, naming


@frozen
class Span:
    where: str
    id: str
    parent: str | None
    start: float
    end: float
    has_failed: bool
    attributes: dict[str, Any]
    """Those of the GenAI conventions, without their "gen_ai." in front."""


class _Scope(msgspec.Struct):
    spans: list[dict[str, Any]] = []


class _Resource(msgspec.Struct, rename="camel"):
    scope_spans: list[_Scope] = []


class _Row(msgspec.Struct):
    spans: list[dict[str, Any]] | None = None
    resources: list[_Resource] | None = msgspec.field(default=None, name="resourceSpans")


class _Attribute(msgspec.Struct):
    key: str
    value: dict[str, Any] = {}


def spans(source: Source) -> Iterator[tuple[object, Span]]:
    """Yield each span, after the id of its trace."""
    for place, row in source.rows():
        with naming(place):
            outer = msgspec.convert(row, _Row)
        found = outer.spans
        if outer.resources is not None:
            found = [span for each in outer.resources for scope in each.scope_spans for span in scope.spans]
        for number, span in enumerate([row] if found is None else found, 1):
            where = place if found is None else f"{place}, span {number}"
            with naming(where):
                trace = _first(span, "trace_id", "traceId") or row.get("trace_id")
                yield trace or ("" if found is None else place), _span(source, where, span)


def _first(span: Mapping[str, Any], *names: str) -> Any:
    context = span.get("context")  # where the Python SDK's console exporter has the ids
    holders = (span, context) if isinstance(context, Mapping) else (span,)
    return next((each[name] for each in holders for name in names if each.get(name) not in (None, "")), None)


def _span(source: Source, where: str, span: Mapping[str, Any]) -> Span:
    name = _first(span, "span_id", "spanId")
    times = [_first(span, f"{edge}_time", f"{edge}TimeUnixNano") for edge in ("start", "end")]
    if name is None or None in times:
        raise ConfigError("a span needs its span_id, start_time and end_time")
    start, end = (source.seconds(time, "ns" if "startTimeUnixNano" in span else "s") for time in times)
    if end < start:
        raise ConfigError("the span ends before it starts")
    check_depth("attributes", attributes := span.get("attributes") or {})
    if not isinstance(attributes, Mapping):
        attributes = _plain({"kvlistValue": {"values": attributes}})
    status = span.get("status")
    code = str(_first(status, "code", "status_code") if isinstance(status, Mapping) else status)
    parent = _first(span, "parent_span_id", "parentSpanId", "parent_id")
    return Span(
        where,
        str(name),
        str(parent) if str(parent or "").removeprefix("0x").strip("0") else None,
        start,
        end,
        code == "2" or code.upper().endswith("ERROR"),
        {key.removeprefix("gen_ai."): v for key, v in attributes.items() if key.startswith("gen_ai.")},
    )


def _plain(value: Mapping[str, Any]) -> Any:
    """Return a value of OTLP's, which names its type, as an ordinary one."""
    match value:
        case {"kvlistValue": {"values": pairs}}:
            return {pair.key: _plain(pair.value) for pair in msgspec.convert(pairs, list[_Attribute])}
        case {"arrayValue": {"values": items}}:
            return list(map(_plain, msgspec.convert(items, list[dict[str, Any]])))
    return next(iter(value.values()), None)
