"""Reads inference-perf's report of single requests, in the layouts of versions 0.2 to 0.7."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import field

import llmperf_sdk as lp
from llmperf_peers import _inference_perf_summary
from llmperf_peers._bodies import Body, common, decoded
from llmperf_peers._figures import other_definition
from llmperf_peers._files import Amount, Count, Formats, convert, each, elements
from llmperf_peers._records import failure, result, time_per_token, token_counts
from llmperf_peers._replies import measure

_Fields = dict[str, Any]
_STATUS = re.compile(r"HTTP Error (\d{3})")
_UNTIMED = ("text", "reasoning", "tool_calls", "finish_reason", "cached_tokens", "reasoning_tokens")

_ALL_STAGES = other_definition(
    "inference-perf's requests do not name their stage, so the figures cover all stages and the pauses "
    "between them.",
    "For one of several stages, open its stage_N_lifecycle_metrics.json.",
)
_EVERY_LINE = other_definition(
    "inference-perf up to 0.4 times every line or event of a stream, empty ones too. So latency and tpot run "
    "to the end of the stream, and ttft is too short if the server sends the role ahead of the first token.",
    "Measure again with a later version.",
)
_ANSWER_ONLY = other_definition(
    "inference-perf does not time reasoning or tool calls, so replies with those have no ttft or tpot.",
    "Measure again with llmperf run.",
)


class _Details(msgspec.Struct):
    reasoning_tokens: Count | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    completion_tokens_details: _Details | None = None


class _Response(msgspec.Struct):
    output_tokens: Count | None = None
    chunk_times: list[Amount] | None = None
    server_usage: _Usage | None = None


class _Text(msgspec.Struct):
    input_tokens: Count | None = None


class _Prompt(msgspec.Struct):
    text: _Text = field(default_factory=_Text)


class _Info(_Response):
    """Up to 0.4 the reply's fields are at this level. Version 0.5 has them in response_info."""

    input_tokens: Count | None = None
    output_token_times: list[Amount] = []
    response_info: _Response | None = None
    response_metrics: _Response | None = None
    request_metrics: _Prompt = field(default_factory=_Prompt)


class _Error(msgspec.Struct):
    error_type: str = ""
    error_msg: str = ""


class _Request(msgspec.Struct):
    start_time: Amount
    end_time: Amount
    error: _Error | None
    info: _Info | None = None
    request: str | None = None
    response: str | None = None


def _runs(values: Iterator[Any]) -> list[lp.Result]:
    records, backends, findings = [], [], {_ALL_STAGES.message: _ALL_STAGES}
    for number, value in enumerate(elements(values), 1):
        try:
            request = convert(value, _Request)
            payload = decoded(request.request or "")
            body = convert(payload, Body) if isinstance(payload, dict) else None
            fields, finding = _record(request)
        except ValueError as error:
            raise ValueError(f"request {number}: {error}") from None
        records.append((body.fields() if body else {}) | fields)
        backends.append(body.backend() | {"stream": bool(body.stream)} if body else {})
        if finding:
            findings[finding.message] = finding
    return [result("inference-perf", records, findings.values(), backend=common(backends))]


def _record(request: _Request) -> tuple[_Fields, lp.Finding | None]:
    if request.end_time < request.start_time:
        raise ValueError("its end_time is before its start_time")
    fields: _Fields = {"sent_at": request.start_time, "ended_at": request.end_time}
    if error := request.error:
        status = _STATUS.match(error.error_type)
        message = error.error_msg if status else f"{error.error_type}: {error.error_msg}"
        return fields | failure(message, int(status[1]) if status else None), None
    if (info := request.info) is None:
        raise ValueError("it has no info; turn that on in per_request_fields, or open the summary")

    # The body is kept whole, with no times. It shows what the tool overlooks, such as a broken stream.
    body = measure([(0.0, request.response)]) if request.response and '"choices"' in request.response else {}
    if body.get("status") == "failed":
        return fields | failure(body["error"], kind=body.get("error_kind")), None
    reply = info.response_metrics or info.response_info or info
    usage = reply.server_usage or _Usage(body.get("server_prompt_tokens"), body.get("server_output_tokens"))
    reasoned = usage.completion_tokens_details and usage.completion_tokens_details.reasoning_tokens
    has_untimed = bool(reasoned or body.get("reasoning") or body.get("tool_calls"))
    prompt_tokens = info.request_metrics.text.input_tokens or info.input_tokens
    fields |= {name: body[name] for name in _UNTIMED if name in body} | {"status": "ok"}
    fields |= token_counts("prompt", usage.prompt_tokens, prompt_tokens)
    fields |= token_counts("output", usage.completion_tokens, None if has_untimed else reply.output_tokens)

    times = [at - request.start_time for at in reply.chunk_times or info.output_token_times]
    whole = request.end_time - request.start_time
    if reply.chunk_times is None and not times:  # not streamed
        return fields | {"latency": whole, "chunk_times": [whole]}, None
    if has_untimed:
        latency = times[-1] if times and not body.get("tool_calls") else whole
        return fields | {"time_to_answer": times[0] if times else None, "latency": latency}, _ANSWER_ONLY
    if not times:  # a stream with no text has no latency, as in a live run
        return fields, None
    tpot = time_per_token(times[0], times[-1], fields["output_tokens"])
    fields |= {"ttft": times[0], "latency": times[-1], "tpot": tpot}
    if reply.chunk_times is None:
        return fields, _EVERY_LINE
    return fields | {"chunk_times": times}, None


FORMATS: Formats = {
    ("load_summary", "(?:successes|failures)"): each(_inference_perf_summary.runs),
    ("start_time", "end_time", "request"): _runs,
    ("end_time", "(?:output_token_times|response_metrics|computed_metrics)"): _runs,
}
