"""Reads aiperf's own summary of a run."""

from typing import Any

import msgspec
from msgspec import field

import llmperf_sdk as lp
from llmperf_peers._figures import (
    Metric,
    counts,
    error_counts,
    if_all_counted,
    other_definition,
    seconds_per,
    times,
    total,
    totals,
)
from llmperf_peers._files import Amount, Count, convert
from llmperf_peers._records import failure, without_none
from llmperf_sdk import readers, types

_INTERRUPTED = lp.Finding("interrupted", "aiperf did not finish this run.", "Measure again.")


class Error(msgspec.Struct):
    message: str = ""
    code: int | None = None
    type: str | None = None

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.type, self.message]))


class _Errors(msgspec.Struct):
    error_details: Error
    count: Count


class _Named(msgspec.Struct):
    name: str | None = None


class _Models(msgspec.Struct):
    items: list[_Named] = []


class _Endpoint(msgspec.Struct):
    model_names: list[str] = []
    type: str | None = None
    streaming: bool | None = None
    use_server_token_count: bool = False


class _Phase(msgspec.Struct):
    name: str | None = None
    kind: str | None = None
    concurrency: Count | None = None
    rate: Amount | None = None


class _Length(msgspec.Struct):
    mean: Amount | None = None


class _Prompts(msgspec.Struct):
    isl: _Length | Amount | None = None
    osl: _Length | Amount | None = None


class _Dataset(msgspec.Struct):
    prompts: _Prompts | None = None


class _LoadGenerator(msgspec.Struct):
    concurrency: Count | None = None
    request_rate: Amount | None = None


class _Lengths(msgspec.Struct):
    input_tokens: _Length | None = None
    output_tokens: _Length | None = None


class _Input(msgspec.Struct):
    prompt: _Lengths = field(default_factory=_Lengths)
    file: str | None = None
    public_dataset: str | None = None

    def prompts(self) -> _Prompts:
        is_synthetic = not (self.file or self.public_dataset)
        return _Prompts(self.prompt.input_tokens, self.prompt.output_tokens) if is_synthetic else _Prompts()


class _Config(msgspec.Struct):
    """The input_config. Early versions have loadgen and input in place of phases and datasets."""

    loadgen: _LoadGenerator = field(default_factory=_LoadGenerator)
    input: _Input = field(default_factory=_Input)
    models: _Models = field(default_factory=_Models)
    endpoint: _Endpoint = field(default_factory=_Endpoint)
    datasets: list[_Dataset] = []
    phases: list[_Phase] = []
    tokenizer: _Named | None = None


class _Summary(msgspec.Struct):
    aiperf_version: str | None = None
    request_count: Metric | None = None
    error_request_count: Metric | None = None
    benchmark_duration: Metric | None = None
    request_latency: Metric | None = None
    time_to_first_token: Metric | None = None
    time_to_first_output_token: Metric | None = None
    inter_token_latency: Metric | None = None
    inter_chunk_latency: Metric | None = None
    http_req_connection_overhead: Metric | None = None
    input_sequence_length: Metric | None = None
    output_sequence_length: Metric | None = None
    usage_prompt_tokens: Metric | None = None
    usage_completion_tokens: Metric | None = None
    error_summary: list[_Errors] | None = None
    was_cancelled: bool | None = None
    is_complete: bool | None = None
    input_config: _Config = field(default_factory=_Config)


def connect_time_findings(mean: float | None, first_output: float | None) -> list[lp.Finding]:
    """Return a finding if connecting took over 1% of the mean time to the first output."""
    if not mean or not first_output or mean < first_output / 100:
        return []
    message = f"aiperf's ttft and latency include connecting, which took {mean * 1000:.1f} ms on average."
    return [other_definition(message, "Warm up first, so that the connections are open.")]


def _flattened(value: Any) -> Any:
    """Return a summary in today's layout. Version 0.1 has its metrics under records, one by another name."""
    if not isinstance(value, dict) or not isinstance(metrics := value.get("records"), dict):
        return value
    return {"time_to_first_token": metrics.get("ttft")} | metrics | value


def runs(value: Any) -> list[lp.Result]:
    file = convert(_flattened(value), _Summary)
    ok = round(file.request_count.mean) if file.request_count else 0
    errors = [
        (failure(str(e.error_details), e.error_details.code), e.count) for e in file.error_summary or ()
    ]
    failed = round(file.error_request_count.mean) if file.error_request_count else sum(n for _, n in errors)
    if not file.request_count and (file.request_latency or not failed):
        raise ValueError("it has no request_count")

    own = counts(file.input_sequence_length, ok), counts(file.output_sequence_length, ok)
    servers = [
        if_all_counted(counts(it, ok)) for it in (file.usage_prompt_tokens, file.usage_completion_tokens)
    ]
    prompt, output = (server if server.count == ok else it for server, it in zip(servers, own, strict=True))
    # Its own rates are over a longer span, which includes the time before the first request left.
    duration = file.benchmark_duration
    window = duration.mean * seconds_per(duration.unit) if duration else None
    summary: dict[str, Any] = totals(ok, failed, window or None, total(prompt), total(output)) | {
        **error_counts(errors),
        "ttft": times(file.time_to_first_token, ok),
        "time_to_answer": times(file.time_to_first_output_token, ok),
        "tpot": times(file.inter_token_latency, ok),
        "latency": times(file.request_latency, ok),
        "chunk_gap": times(file.inter_chunk_latency, ok),
        "prompt_tokens": prompt,
        "output_tokens": output,
    }
    findings = [_INTERRUPTED] if file.was_cancelled or file.is_complete is False else []
    waiting = summary["ttft"].mean or summary["latency"].mean
    findings += connect_time_findings(times(file.http_req_connection_overhead, ok).mean, waiting)
    settings = _settings(file, counted_by_tokenizer=bool(output.count) and output == own[1])
    return [readers.imported("aiperf", summary=summary, settings=settings, findings=findings)]


def _settings(file: _Summary, counted_by_tokenizer: bool) -> types.Settings:
    config, endpoint = file.input_config, file.input_config.endpoint
    phases = [phase for phase in config.phases if (phase.kind or phase.name) != "warmup"]
    phase = (
        phases[0]
        if len(phases) == 1
        else _Phase(concurrency=config.loadgen.concurrency, rate=config.loadgen.request_rate)
    )
    prompts = (config.datasets[0].prompts if len(config.datasets) == 1 else None) or config.input.prompts()
    lengths = {"prompt_tokens": prompts.isl, "output_tokens": prompts.osl}
    means = {name: it.mean if isinstance(it, _Length) else it for name, it in lengths.items()}
    used_tokenizer = counted_by_tokenizer and not endpoint.use_server_token_count
    tokenizer = config.tokenizer.name if used_tokenizer and config.tokenizer else None
    models = [model.name for model in config.models.items if model.name] or endpoint.model_names
    if phase.rate:
        load = without_none(rate=phase.rate, max_concurrency=phase.concurrency)
    else:
        load = without_none(concurrency=phase.concurrency)
    return types.Settings(
        backend=without_none(
            name="openai" if endpoint.type in ("chat", "completions", "responses") else None,
            api=endpoint.type,
            model=", ".join(models) or None,
            stream=endpoint.streaming,
        ),
        workload={name: round(mean) for name, mean in means.items() if mean},
        load=load,
        tokenizer={"name": tokenizer} if tokenizer else None,
        versions=without_none(aiperf=file.aiperf_version),
    )
