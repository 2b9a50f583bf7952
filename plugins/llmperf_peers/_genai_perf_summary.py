"""Reads genai-perf's own summary of an export."""

from typing import Any

import msgspec
from msgspec import field

import llmperf_sdk as lp
from llmperf_peers._figures import Metric, counts, other_definition, times, total, totals
from llmperf_peers._files import Amount, Count, convert
from llmperf_peers._records import without_none
from llmperf_sdk import readers, types

_BROKEN_STREAMS = other_definition(
    "genai-perf takes any reply with text for a success, even a broken stream, and ignores reasoning and "
    "tool calls.",
    "Open profile_export.json, which has each reply.",
)


class _Length(msgspec.Struct):
    mean: float | None = None


class _Input(msgspec.Struct):
    prompt_source: str | None = None
    synthetic_tokens: _Length = field(default_factory=_Length)
    output_tokens: _Length = field(default_factory=_Length)


class _Endpoint(msgspec.Struct):
    service_kind: str | None = None
    type: str | None = None
    streaming: bool | None = None


class _Stimulus(msgspec.Struct):
    concurrency: Count | None = None
    request_rate: Amount | None = None


class _Analyzer(msgspec.Struct):
    stimulus: _Stimulus | None = None


class _Tokenizer(msgspec.Struct):
    name: str | None = None


class _Config(_Stimulus):
    """The input_config. Versions up to early 2025 have the load and the tokenizer's name at this level."""

    model_names: list[str] = []
    endpoint: _Endpoint | str | None = None
    perf_analyzer: _Analyzer = field(default_factory=_Analyzer)
    input: _Input = field(default_factory=_Input)
    tokenizer: _Tokenizer | str | None = None


class _Summary(msgspec.Struct):
    request_throughput: Metric
    request_latency: Metric
    request_count: Metric | None = None
    time_to_first_token: Metric | None = None
    inter_token_latency: Metric | None = None
    output_token_throughput: Metric | None = None
    input_sequence_length: Metric | None = None
    output_sequence_length: Metric | None = None
    input_config: _Config = field(default_factory=_Config)


def runs(value: Any) -> list[lp.Result]:
    file = convert(value, _Summary)
    if not file.request_count or not file.request_throughput.mean:
        raise ValueError("this summary does not say how many requests there were; open profile_export.json")
    if not (
        file.output_token_throughput and file.output_sequence_length and file.output_sequence_length.mean
    ):
        raise ValueError("this summary has no output tokens, so it is not of text generation")
    sent = round(file.request_count.mean)
    window = file.request_count.mean / file.request_throughput.mean
    # Its request figures include replies with no text, but its token figures do not.
    ok = round(file.output_token_throughput.mean * window / file.output_sequence_length.mean)
    prompt, output = counts(file.input_sequence_length, ok), counts(file.output_sequence_length, ok)
    summary = totals(ok, sent - ok, window, total(prompt), total(output)) | {
        "ttft": times(file.time_to_first_token, ok),
        "tpot": times(file.inter_token_latency, ok),
        "latency": times(file.request_latency, ok),
        "prompt_tokens": prompt,
        "output_tokens": output,
    }
    settings = _settings(file.input_config)
    return [readers.imported("genai-perf", summary=summary, settings=settings, findings=[_BROKEN_STREAMS])]


def _settings(config: _Config) -> types.Settings:
    endpoint = config.endpoint if isinstance(config.endpoint, _Endpoint) else _Endpoint()
    tokenizer = config.tokenizer.name if isinstance(config.tokenizer, _Tokenizer) else config.tokenizer
    load, asked = config.perf_analyzer.stimulus or config, config.input
    lengths = {"output_tokens": asked.output_tokens.mean}
    if asked.prompt_source == "synthetic":
        lengths["prompt_tokens"] = asked.synthetic_tokens.mean
    return types.Settings(
        backend=without_none(
            name=endpoint.service_kind,
            api=endpoint.type,
            model=", ".join(config.model_names) or None,
            stream=endpoint.streaming,
        ),
        workload={name: round(mean) for name, mean in lengths.items() if mean and 0 < mean < 2**31},
        load={"rate": load.request_rate} if load.request_rate else without_none(concurrency=load.concurrency),
        tokenizer={"name": tokenizer} if tokenizer else None,
    )
