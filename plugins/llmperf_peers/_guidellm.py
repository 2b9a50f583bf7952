"""Reads guidellm's report: several benchmarks, each with all of its requests or a sample of them."""

import math
from typing import Any, Generic, TypeVar

import msgspec
from attrs import evolve
from msgspec import field

import llmperf_sdk as lp
from llmperf_peers._bodies import Body, common, decoded
from llmperf_peers._figures import distribution, if_all_counted, other_definition, total, totals
from llmperf_peers._files import Amount, Count, Epoch, Formats, convert, each
from llmperf_peers._records import failure, iso, result, time_per_token, without_none
from llmperf_sdk import readers, types

_T = TypeVar("_T")
_RATES = ("requests_per_second", "goodput", "prompt_tokens_per_second", "output_tokens_per_second")
_SAMPLED = other_definition(
    "guidellm kept only a sample of the requests. Its own percentiles are not interpolated, so they are left "
    "out, and its latency runs to the end of the stream.",
    "Have guidellm keep every request.",
)


class _ByStatus(msgspec.Struct, Generic[_T]):
    successful: _T
    errored: _T
    incomplete: _T


class _Timings(msgspec.Struct):
    request_start: Epoch | None
    request_end: Epoch | None
    targeted_start: Epoch | None = None
    first_token_iteration: Epoch | None = None
    first_output_token_iteration: Epoch | None = None
    last_token_iteration: Epoch | None = None
    request_iterations: Count = 0
    resolve_end: Epoch | None = None


class _Info(msgspec.Struct):
    timings: _Timings
    error: str | None = None


class _Usage(msgspec.Struct):
    total_tokens: Count | None = None
    cached_tokens: Count | None = None


class _Function(msgspec.Struct):
    name: str = ""
    arguments: str = ""


class _Call(msgspec.Struct):
    function: _Function


class _Arguments(msgspec.Struct):
    body: Body | None = None


class _Request(msgspec.Struct):
    info: _Info
    input_metrics: _Usage
    output_metrics: _Usage
    request_args: str | None = None
    response_id: str | None = None
    output: str | None = None
    reasoning_output: str | None = None
    tool_calls: list[_Call] | None = None


class _Statistics(msgspec.Struct):
    mean: Amount
    min: Amount
    max: Amount


class _Metric(msgspec.Struct):
    successful: _Statistics


class _Metrics(msgspec.Struct):
    request_totals: _ByStatus[Count]
    requests_per_second: _Metric | None = None
    request_latency: _Metric | None = None
    time_to_first_token_ms: _Metric | None = None
    inter_token_latency_ms: _Metric | None = None
    prompt_token_count: _Metric | None = None
    output_token_count: _Metric | None = None


class _Strategy(msgspec.Struct):
    type_: str | None = None
    streams: Count | None = None
    rate: Amount | None = None

    def load(self) -> dict[str, Any]:
        streams = 1 if self.type_ == "synchronous" else self.streams
        return without_none(concurrency=streams, rate=self.rate) or without_none(strategy=self.type_)


class _Backend(msgspec.Struct):
    model: str | None = None


class _Config(msgspec.Struct):
    strategy: _Strategy
    backend: _Backend = field(default_factory=_Backend)
    prefer_response_metrics: bool = True


class _Benchmark(msgspec.Struct):
    config: _Config
    metrics: _Metrics
    requests: _ByStatus[list[_Request]]
    start_time: Epoch
    end_time: Epoch


class _Metadata(msgspec.Struct):
    guidellm_version: str | None = None


class _Data(msgspec.Struct):
    prompt_tokens: Count | None = None
    output_tokens: Count | None = None


class _Spec(msgspec.Struct):
    data: list[_Data] = []


class _Scenario(msgspec.Struct):
    spec: _Spec = field(default_factory=_Spec)


class _Report(msgspec.Struct):
    benchmarks: list[_Benchmark]
    config: _Scenario = field(default_factory=_Scenario)
    metadata: _Metadata = field(default_factory=_Metadata)


def _runs(value: Any) -> list[lp.Result]:
    report = convert(value, _Report)
    data = report.config.spec.data
    shared = {
        "workload": without_none(**msgspec.structs.asdict(data[0])) if len(data) == 1 else {},
        "versions": without_none(guidellm=report.metadata.guidellm_version),
    }
    return [_run(benchmark, shared) for benchmark in report.benchmarks]


def _too_old(value: Any) -> list[lp.Result]:
    raise ValueError("it is from version 0.3 or earlier; measure again with a later one")


def _run(benchmark: _Benchmark, shared: dict[str, Any]) -> lp.Result:
    config, kept = benchmark.config, benchmark.requests
    settings: dict[str, Any] = {
        "backend": without_none(model=config.backend.model or None),
        "load": config.strategy.load(),
        "started": iso(benchmark.start_time),
        **shared,
    }
    groups = {"ok": kept.successful, "failed": kept.errored, "cancelled": kept.incomplete}
    measured = [(status, r) for status, group in groups.items() for r in group if _is_measured(r, benchmark)]
    if len(measured) < sum(msgspec.structs.astuple(benchmark.metrics.request_totals)):
        summary = _summary(benchmark)
        return readers.imported(
            "guidellm", summary=summary, settings=types.Settings(**settings), findings=[_SAMPLED]
        )

    records, backends = [], []
    for status, request in measured:
        arguments = decoded(request.request_args or "{}")
        body = convert(arguments, _Arguments).body if isinstance(arguments, dict) else None
        records.append((body.fields() if body else {}) | _record(request, status, config))
        backends.append(body.backend() | {"stream": bool(body.stream)} if body else {})
    settings["backend"] = common([settings["backend"], *backends])
    return result("guidellm", records, **settings)


def _is_measured(request: _Request, benchmark: _Benchmark) -> bool:
    """Tell whether a request overlaps the time between warm-up and cool-down, as guidellm counts it."""
    timings = request.info.timings  # the report also lists the requests of those two phases
    start, end = timings.request_start or 0.0, timings.request_end or timings.resolve_end or math.inf
    return start <= benchmark.end_time and end >= benchmark.start_time


def _record(request: _Request, status: str, config: _Config) -> dict[str, Any]:
    timings = request.info.timings
    sent = timings.request_start

    def since_sent(moment: float | None) -> float | None:
        return None if moment is None or sent is None else moment - sent

    first, last = since_sent(timings.first_token_iteration), since_sent(timings.last_token_iteration)
    fields = {
        "status": status,
        # Without a rate, the targeted start is only when a worker came free.
        "due_at": timings.targeted_start if config.strategy.rate else None,
        "sent_at": sent,
        "ended_at": timings.request_end or timings.resolve_end,
        "ttft": first,
        "time_to_answer": since_sent(timings.first_output_token_iteration),
        "prompt_tokens": request.input_metrics.total_tokens,
        "cached_tokens": request.input_metrics.cached_tokens,
        "text": request.output,
        "reasoning": request.reasoning_output,
        "tool_calls": tuple(
            types.ToolCall(c.function.name, c.function.arguments) for c in request.tool_calls or ()
        ),
        "response_id": request.response_id,
    }
    if status != "ok":
        return fields | (failure(request.info.error or "") if status == "failed" else {})
    if sent is None or timings.request_end is None:
        raise ValueError("a successful request has no request_start or request_end")
    # Otherwise its count is the length that was asked for.
    tokens = request.output_metrics.total_tokens if config.prefer_response_metrics else None
    if first is None and not timings.request_iterations:  # not streamed
        last = since_sent(timings.request_end)
    return fields | {"latency": last, "tpot": time_per_token(first, last, tokens), "output_tokens": tokens}


def _summary(benchmark: _Benchmark) -> dict[str, Any]:
    metrics, made = benchmark.metrics, benchmark.metrics.request_totals

    def of(metric: _Metric | None, scale: float = 1.0) -> lp.Distribution:
        return distribution(
            made.successful, msgspec.structs.asdict(metric.successful) if metric else {}, scale
        )

    lengths = of(metrics.output_token_count)
    prompt, output = if_all_counted(of(metrics.prompt_token_count)), if_all_counted(lengths)
    tpot = of(metrics.inter_token_latency_ms, 1e-3)
    window = max(benchmark.end_time - benchmark.start_time, 0.0)
    missed = made.errored + made.incomplete
    summary = totals(made.successful, missed, window, total(prompt), total(output))
    if metrics.requests_per_second and summary.get("requests_per_second"):
        # Its totals include requests that ended after the window. Its own rate does not.
        inside = metrics.requests_per_second.successful.mean / summary["requests_per_second"]
        summary |= {name: summary[name] * inside for name in _RATES if name in summary}
    return summary | {
        "failed": made.errored,
        "cancelled": made.incomplete,
        "ttft": of(metrics.time_to_first_token_ms, 1e-3),
        # Its mean is weighted by tokens.
        "tpot": tpot if lengths.min == lengths.max else evolve(tpot, mean=None),
        "latency": of(metrics.request_latency),
        "prompt_tokens": prompt,
        "output_tokens": output,
    }


FORMATS: Formats = {
    ("benchmarks", "run_stats", "strategy_index"): each(_too_old),
    ("(?:guidellm_version|prefer_response_metrics)",): each(_runs),
}
