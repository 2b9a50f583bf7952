"""Reads genai-perf's export, which perf_analyzer writes, with every read of every reply."""

import json
from typing import Any

import msgspec

import llmperf_sdk as lp
from llmperf_peers import _genai_perf_summary
from llmperf_peers._bodies import Body, common, single
from llmperf_peers._figures import other_definition
from llmperf_peers._files import Amount, Count, Formats, Nanoseconds, convert, each
from llmperf_peers._records import failure, iso, result
from llmperf_peers._replies import check_supported_api, is_stream, measure
from llmperf_sdk import readers

_Fields = dict[str, Any]
_TIMES_ONLY = other_definition(
    "This early export has the times of responses but not their content, so empty ones count as output, "
    "and failures do not show.",
    "Measure again with a later genai-perf.",
)


class _Output(msgspec.Struct):
    response: str | None = None
    text_output: str | list[str] | None = None
    output_ids: Count | list[Count] | str | None = None


class _Inputs(msgspec.Struct):
    payload: str | None = None
    text_input: str | list[str] | None = None
    input_ids: Count | list[Count] | None = None
    max_tokens: Count | list[Count] | None = None
    request_output_len: Count | list[Count] | None = None
    stream: bool | list[bool] | None = None
    streaming: bool | list[bool] | None = None
    exclude_input_in_output: bool | list[bool] | None = None


class _Request(msgspec.Struct):
    timestamp: Nanoseconds
    response_timestamps: list[Nanoseconds]
    response_outputs: list[_Output | str] | None = None
    request_inputs: _Inputs = msgspec.field(default_factory=_Inputs)

    def __post_init__(self) -> None:
        if self.response_outputs is not None and len(self.response_outputs) != len(self.response_timestamps):
            raise ValueError("response_timestamps and response_outputs differ in length")

    @property
    def times(self) -> list[float]:
        return [(stamp - self.timestamp) / 1e9 for stamp in self.response_timestamps]

    def outputs(self, name: str) -> list[Any]:
        """Return one field of each output. The earliest exports have bare strings, returned as they are."""
        return [out if isinstance(out, str) else getattr(out, name) for out in self.response_outputs or ()]


class _Load(msgspec.Struct):
    mode: str
    value: Amount


class _Experiment(msgspec.Struct):
    experiment: _Load
    requests: list[_Request]


class _Export(msgspec.Struct):
    experiments: list[_Experiment]
    service_kind: str | None = None


def _runs(value: Any) -> list[lp.Result]:
    export = convert(value, _Export)
    return [_run(experiment, export.service_kind) for experiment in export.experiments]


def _run(experiment: _Experiment, kind: str | None) -> lp.Result:
    requests, load = experiment.requests, experiment.experiment
    kind = kind or _infer_service_kind(requests)
    if kind not in _KINDS:
        raise ValueError(f"its service_kind is {kind!r:.40}, and only {', '.join(_KINDS)} generate text")
    has_outputs = any(request.response_outputs is not None for request in requests)
    read_request = _KINDS[kind] if has_outputs else _times_only
    origin = min((request.timestamp for request in requests), default=0)
    records: list[_Fields] = []
    backends = []
    for request in requests:
        if has_outputs and request.response_outputs is None:
            raise ValueError(f"request {len(records) + 1} has no response_outputs, although others have")
        fields, backend = read_request(request)
        sent = (request.timestamp - origin) / 1e9
        records.append({"sent_at": sent, "ended_at": sent + max(request.times, default=0.0), **fields})
        backends.append(backend)
    check_supported_api(records)
    shapes = {"concurrency": {"concurrency": int(load.value)}, "request_rate": {"rate": load.value}}
    return result(
        "genai-perf",
        records,
        [] if has_outputs else [_TIMES_ONLY],
        backend=common(backends),
        load=shapes.get(load.mode, {}) if load.value else {},
        started=iso(origin / 1e9),
    )


def _infer_service_kind(requests: list[_Request]) -> str:
    """Return the service_kind of an export that is too old to state it."""
    for request in requests:
        texts = request.outputs("response")
        bare = any(isinstance(output, str) for output in request.response_outputs or ())
        reads = [(0.0, text or "") for text in texts]
        is_http = (is_stream(reads) or '"choices"' in reads[0][1]) if bare else any(texts)
        if request.request_inputs.payload is not None or is_http:
            return "openai"
        if request.request_inputs.input_ids is not None:
            return "triton_c_api"
    return "triton"


def _http(request: _Request) -> tuple[_Fields, _Fields]:
    payload = request.request_inputs.payload
    try:
        body = convert(readers.fix_surrogates(json.loads(payload or "{}")), Body)
    except ValueError as error:
        raise ValueError(f"the payload of a request is damaged: {error}") from None
    reads = [(at, text or "") for at, text in zip(request.times, request.outputs("response"), strict=True)]
    streamed, fields = is_stream(reads), measure(reads)
    backend = body.backend() if payload else {}
    return body.fields() | fields, backend | {"stream": streamed if body.stream is None else body.stream}


def _triton(request: _Request) -> tuple[_Fields, _Fields]:
    inputs, outputs = request.request_inputs, request.outputs("text_output")
    if outputs and all(output is None for output in outputs) and inputs.text_input is None:
        raise ValueError("its model has no text_input or text_output")
    prompt, texts = single(inputs.text_input), ["".join(output or "") for output in outputs]
    if prompt and texts and not single(inputs.exclude_input_in_output):
        texts[0] = texts[0].removeprefix(prompt)
    fields, backend = _tensors(request, [len(text) for text in texts], "chunk_chars")
    return fields | {"prompt": prompt, "text": "".join(texts)}, backend


def _triton_ids(request: _Request) -> tuple[_Fields, _Fields]:
    def ids(tensor: Any) -> list[int]:
        if tensor and isinstance(tensor, str):
            raise ValueError(f"output_ids holds the text {tensor!r:.40}")
        return [tensor] if isinstance(tensor, int) else tensor or []

    prompt = ids(request.request_inputs.input_ids)
    sizes = [len(ids(tensor)) for tensor in request.outputs("output_ids")]
    fields, backend = _tensors(request, sizes, "chunk_tokens")
    if prompt:
        fields |= {
            "prompt_ids": tuple(prompt),
            "prompt_tokens": len(prompt),
            "prompt_counted_by": "tokenizer",
        }
    tokens = sum(sizes)
    fields |= {"output_tokens": tokens, "server_output_tokens": tokens, "output_counted_by": "server"}
    return fields, backend


def _times_only(request: _Request) -> tuple[_Fields, _Fields]:
    return _tensors(request, [1] * len(request.times), None)[0], {}


def _tensors(request: _Request, sizes: list[int], series: str | None) -> tuple[_Fields, _Fields]:
    """Return the record's fields and the backend's settings for a reply from Triton.

    Its responses have no status, so a request fails if all are empty. An empty one is not a chunk.
    """
    inputs = request.request_inputs
    times = [at for at, size in zip(request.times, sizes, strict=True) if size]
    asked = single(inputs.streaming if inputs.stream is None else inputs.stream)
    streamed = len(sizes) > 1 if asked is None else asked
    first = times[0] if streamed and times else None
    fields = {
        "ttft": first,
        "time_to_answer": first,
        "chunk_times": times,
        "requested_output_tokens": single(inputs.max_tokens or inputs.request_output_len),
        **({series: [size for size in sizes if size]} if series else {}),
        **({"status": "ok"} if times else failure("no output was kept")),
    }
    return fields, {"name": "triton", "form": "text", "stream": streamed}


_KINDS = {"openai": _http, "triton": _triton, "triton_c_api": _triton_ids}

FORMATS: Formats = {
    ("experiments", "experiment", "requests"): each(_runs),
    ("experiments", "response_timestamps"): each(_runs),
    ("request_throughput", "request_latency", "(?:service_kind|perf_analyzer)"): each(
        _genai_perf_summary.runs
    ),
}
