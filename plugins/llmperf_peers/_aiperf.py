"""Reads aiperf's exports: a line for each request, with either its metrics or its raw reply."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

import llmperf_sdk as lp
from llmperf_peers import _aiperf_summary
from llmperf_peers._aiperf_summary import Error
from llmperf_peers._bodies import Body, common
from llmperf_peers._figures import seconds_per
from llmperf_peers._files import Amount, Count, Formats, Nanoseconds, convert, each, elements
from llmperf_peers._records import failure, from_gaps, iso, result, token_counts
from llmperf_peers._replies import check_supported_api, measure

_Fields = dict[str, Any]


class _Metadata(msgspec.Struct):
    request_start_ns: Nanoseconds
    request_end_ns: Nanoseconds
    benchmark_phase: str
    phase_name: str | None = None
    was_cancelled: bool = False


class _Time(msgspec.Struct):
    value: Amount
    unit: str


class _Times(msgspec.Struct):
    value: list[Amount]
    unit: str


class _Tokens(msgspec.Struct):
    value: Count


class _Metrics(msgspec.Struct):
    request_latency: _Time | None = None
    time_to_first_token: _Time | None = None
    time_to_first_output_token: _Time | None = None
    inter_token_latency: _Time | None = None
    inter_chunk_latency: _Times | None = None
    http_req_connection_overhead: _Time | None = None
    input_sequence_length: _Tokens | None = None
    output_sequence_length: _Tokens | None = None
    reasoning_token_count: _Tokens | None = None
    usage_prompt_tokens: _Tokens | None = None
    usage_completion_tokens: _Tokens | None = None
    usage_reasoning_tokens: _Tokens | None = None
    usage_prompt_cache_read_tokens: _Tokens | None = None


class _Packet(msgspec.Struct):
    name: str
    value: str | None = None

    def line(self) -> str:
        return f"{self.name.removesuffix('comment')}:{self.value or ''}\n"


class _Response(msgspec.Struct):
    perf_ns: Nanoseconds
    packets: list[_Packet] | None = None
    text: str | None = None


class _Line(msgspec.Struct):
    metadata: _Metadata
    error: Error | None = None
    metrics: _Metrics | None = None
    start_perf_ns: Nanoseconds | None = None
    payload: Body | None = None
    status: int | None = None
    responses: list[_Response] | None = None


def _runs(values: Iterator[Any]) -> list[lp.Result]:
    phases = defaultdict(list)
    for number, value in enumerate(elements(values), 1):
        try:
            line = convert(value, _Line)
            if line.metadata.benchmark_phase != "warmup":
                phases[line.metadata.phase_name].append((line.metadata, *_request(line)))
        except ValueError as error:
            raise ValueError(f"record {number}: {error}") from None
    return [_run(lines, name if len(phases) > 1 else None) for name, lines in phases.items()]


def _run(lines: list[tuple[_Metadata, _Fields, _Fields]], phase: str | None) -> lp.Result:
    origin = min(metadata.request_start_ns for metadata, _, _ in lines)
    records = []
    for metadata, fields, _ in lines:
        sent = (metadata.request_start_ns - origin) / 1e9
        # The start and end are on another clock than the reply's times, which must not fall after the end.
        last = max([fields.get("latency") or 0.0, *fields.get("chunk_times", ())])
        ended = max((metadata.request_end_ns - origin) / 1e9, sent + last)
        records.append({"sent_at": sent, "ended_at": ended, **fields})
    check_supported_api(records)
    connecting = sum(record.get("connect_time") or 0.0 for record in records) / len(records)
    waiting = sum(record.get("ttft") or record.get("latency") or 0.0 for record in records) / len(records)
    return result(
        "aiperf",
        records,
        _aiperf_summary.connect_time_findings(connecting, waiting),
        backend=common([backend for _, _, backend in lines]),
        load={"phase": phase} if phase else {},
        started=iso(origin / 1e9),
    )


def _request(line: _Line) -> tuple[_Fields, _Fields]:
    fields, backend = _from_metrics(line.metrics) if line.metrics else _from_responses(line)
    code = line.error.code if line.error and line.error.code else line.status
    if line.metadata.was_cancelled:
        fields |= {"status": "cancelled", "error": None, "error_kind": None}
    elif line.error or (code or 200) >= 300:
        fields |= failure(str(line.error or ""), code)
    if fields["status"] != "ok":
        fields |= {"latency": None, "tpot": None}
    return fields, backend


def _seconds(time: _Time | None) -> float | None:
    return None if time is None else time.value * seconds_per(time.unit)


def _count(*candidates: _Tokens | None) -> int | None:
    return next((tokens.value for tokens in candidates if tokens), None)


def _from_metrics(metrics: _Metrics) -> tuple[_Fields, _Fields]:
    ttft, latency = _seconds(metrics.time_to_first_token), _seconds(metrics.request_latency)
    times = []
    if ttft is not None and (gaps := metrics.inter_chunk_latency):
        times = from_gaps(ttft, [gap * seconds_per(gaps.unit) for gap in gaps.value])
        if latency is not None and abs(times[-1] - latency) > 1e-3:
            raise ValueError("time_to_first_token and inter_chunk_latency do not add up to request_latency")
        latency = times[-1]
    elif latency is not None and ttft in (None, latency):
        times = [latency]
    fields = {
        "ttft": ttft,
        "time_to_answer": _seconds(metrics.time_to_first_output_token),
        "latency": latency,
        # Its own figure counts the visible tokens, which the server's total may exceed.
        "tpot": _seconds(metrics.inter_token_latency) or None,
        "chunk_times": times,
        "connect_time": _seconds(metrics.http_req_connection_overhead) or None,
        "reasoning_tokens": _count(metrics.usage_reasoning_tokens, metrics.reasoning_token_count),
        "cached_tokens": _count(metrics.usage_prompt_cache_read_tokens),
        **({"status": "ok"} if latency is not None else failure("aiperf kept no latency")),
    }
    for side, server, client in (
        ("prompt", metrics.usage_prompt_tokens, metrics.input_sequence_length),
        ("output", metrics.usage_completion_tokens, metrics.output_sequence_length),
    ):
        fields |= token_counts(side, _count(server), _count(client))
    return fields, {"stream": None if latency is None else ttft is not None}


def _from_responses(line: _Line) -> tuple[_Fields, _Fields]:
    if line.responses is None or line.start_perf_ns is None:
        raise ValueError("it has neither metrics, nor responses with start_perf_ns")
    streamed = any(response.packets is not None for response in line.responses)
    reads = []
    for response in line.responses:
        event = "".join(packet.line() for packet in response.packets or ())
        reads.append(
            ((response.perf_ns - line.start_perf_ns) / 1e9, f"{event}\n" if streamed else response.text or "")
        )
    fields = measure(reads)
    if line.payload is None:
        return fields, {}
    return line.payload.fields() | fields, line.payload.backend() | {"stream": bool(line.payload.stream)}


FORMATS: Formats = {
    ("metadata", "(?:request_start_ns|x_correlation_id)"): _runs,
    ("aiperf_version",): each(_aiperf_summary.runs),
    # Early summaries name no version, and GPU telemetry can push their settings far down the file.
    ("benchmark_duration", "request_count", "avg"): each(_aiperf_summary.runs),
    ("error_summary", "was_cancelled"): each(_aiperf_summary.runs),
}
