"""Reads inference-perf's lifecycle metrics of a stage, or of all stages."""

import re
from typing import Any

import msgspec
from msgspec import field

import llmperf_sdk as lp
from llmperf_peers._figures import distribution, error_counts, if_all_counted, other_definition, total, totals
from llmperf_peers._files import Amount, Count, convert
from llmperf_peers._records import failure, without_none
from llmperf_sdk import readers, types

_STATUS = re.compile(r"(\d{3}) - ")
_EVERY_LINE = other_definition(
    "inference-perf up to 0.4 times every line or event of a stream as a token, empty ones too. So tpot and "
    "chunk_gap are unknown, and ttft is too short if the server sends the role ahead of the first token.",
    "Open per_request_lifecycle_metrics.json for tpot, or measure again with a later version.",
)
_TEXT_ONLY = other_definition(
    "inference-perf's latency runs to the end of the stream. It neither times nor tokenizes reasoning and "
    "tool calls.",
    "Open per_request_lifecycle_metrics.json, which has each request.",
)


class _Statistics(msgspec.Struct):
    mean: Amount | None = None
    min: Amount | None = None
    max: Amount | None = None
    median: Amount | None = None
    p50: Amount | None = None
    p90: Amount | None = None
    p95: Amount | None = None
    p99: Amount | None = None


class _Latency(msgspec.Struct):
    request_latency: _Statistics | None
    time_to_first_token: _Statistics | None = None
    time_per_output_token: _Statistics | None = None
    inter_token_latency: _Statistics | None = None


class _Throughput(msgspec.Struct):
    requests_per_sec: Amount


class _Successes(msgspec.Struct):
    count: Count
    latency: _Latency
    throughput: _Throughput
    prompt_len: _Statistics | None = None
    output_len: _Statistics | None = None
    prompt_tokens: _Statistics | None = None
    output_tokens: _Statistics | None = None
    token_count_mismatches: Count | None = None


class _Label(msgspec.Struct):
    count: Count


class _Failures(msgspec.Struct):
    count: Count
    by_label: dict[str, _Label] = {}


class _Load(msgspec.Struct):
    requested_rate: Amount | None = None
    concurrency: Count | None = None


class _Report(msgspec.Struct):
    successes: _Successes
    failures: _Failures
    load_summary: _Load = field(default_factory=_Load)
    benchmark_time_seconds: Amount | None = None


def runs(value: Any) -> list[lp.Result]:
    if isinstance(value, dict) and value.get("load_summary") == value.get("failures") == {}:
        raise ValueError("it holds the server's Prometheus metrics; open a *_lifecycle_metrics.json")
    report = convert(value, _Report)
    good, load = report.successes, report.load_summary

    def of(statistics: _Statistics | None) -> lp.Distribution:
        values = msgspec.structs.asdict(statistics or _Statistics())
        median = values.pop("median")
        return distribution(good.count, values if median is None else values | {"p50": median})

    def lengths(by_server: _Statistics | None, by_tokenizer: _Statistics | None) -> lp.Distribution:
        counted = if_all_counted(of(by_server))
        return counted if counted.count else of(by_tokenizer)

    prompt = if_all_counted(lengths(good.prompt_tokens, good.prompt_len))
    output = lengths(good.output_tokens, good.output_len)
    rate = good.throughput.requests_per_sec
    window = report.benchmark_time_seconds or (good.count / rate if rate else None)
    errors = [(_failure(label), it.count) for label, it in report.failures.by_label.items()]
    summary = totals(good.count, report.failures.count, window, total(prompt), total(output))
    summary |= error_counts(errors) | {
        "ttft": of(good.latency.time_to_first_token),
        "latency": of(good.latency.request_latency),
        "prompt_tokens": prompt,
        "output_tokens": output,
    }
    findings = [_TEXT_ONLY]
    if good.token_count_mismatches is not None:  # the key came with the timing of text alone
        summary["tpot"] = of(good.latency.time_per_output_token)
        # Each further token of a chunk adds a gap of 0. With none, the gaps are those between chunks.
        if (gaps := of(good.latency.inter_token_latency)).min:
            summary["chunk_gap"] = gaps
    elif summary["ttft"].count:
        findings.insert(0, _EVERY_LINE)
    # A stage of fixed concurrency has its number of requests as its requested_rate.
    shape = {"concurrency": load.concurrency} if load.concurrency else without_none(rate=load.requested_rate)
    settings = types.Settings(load=shape)
    return [readers.imported("inference-perf", summary=summary, settings=settings, findings=findings)]


def _failure(label: str) -> dict[str, Any]:
    status = _STATUS.match(label)
    return failure(label, int(status[1]) if status else None)
