"""Reads the results of Ray's llmperf: a list of single responses, or a flat summary."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

import llmperf_sdk as lp
from llmperf_peers._figures import (
    STATISTICS,
    error_counts,
    flat_distribution,
    other_definition,
    total,
    totals,
)
from llmperf_peers._files import Amount, Count, Formats, convert, each
from llmperf_peers._records import NO_START_TIMES, failure, result, time_per_token, without_none
from llmperf_sdk import readers, types

_METRICS = {
    "ttft": "ttft_s",
    "latency": "end_to_end_latency_s",
    "prompt_tokens": "number_input_tokens",
    "output_tokens": "number_output_tokens",
}
_FREQUENCY = re.compile(r"(-?\d+)(?:\.0)?\)?:\s*(\d+)")
_COUNTS = other_definition(
    "Ray's llmperf counts tokens with one Llama tokenizer whatever the model, and its latency runs to the "
    "end of the stream.",
    "Compare counts and tpot only with runs that were counted the same way.",
)
_NO_TPOT = other_definition(
    "Its inter_token_latency_s includes the time to the first token, so tpot is unknown.",
    "Open the file of individual responses.",
)


class _Response(msgspec.Struct):
    error_code: int | None
    error_msg: str | None = None
    ttft_s: Annotated[float, msgspec.Meta(ge=-1, le=1e15)] | None = None
    end_to_end_latency_s: Amount | None = None
    number_input_tokens: Count | None = None
    number_output_tokens: Count | None = None


class _Summary(msgspec.Struct):
    results_num_completed_requests: Count
    results_number_errors: Count
    results_num_completed_requests_per_min: Amount | None = None
    results_error_code_frequency: str = ""
    model: str | None = None
    mean_input_tokens: Count | None = None
    mean_output_tokens: Count | None = None
    num_concurrent_requests: Count | None = None


def _individual(values: Iterator[Any]) -> list[lp.Result]:
    found = list(values)
    lists = found if all(isinstance(value, list) for value in found) else [found]  # or one to a line
    runs = []
    for responses in lists:
        records = [_record(response) for response in convert(responses, list[_Response])]
        runs.append(result("ray-llmperf", records, [NO_START_TIMES, _COUNTS]))
    return runs


def _record(response: _Response) -> dict[str, Any]:
    prompt, output = response.number_input_tokens, response.number_output_tokens
    fields = {"prompt_tokens": prompt, "prompt_counted_by": None if prompt is None else "tokenizer"}
    if response.error_code is not None:  # its times and its output count are placeholders
        return fields | failure(response.error_msg or "", response.error_code)
    if not (latency := response.end_to_end_latency_s):
        raise ValueError("a response has neither an error_code nor an end_to_end_latency_s")
    ttft = max(response.ttft_s or 0.0, 0.0) or None
    return fields | {
        "status": "ok",
        "ttft": ttft,
        "latency": latency,
        "tpot": time_per_token(ttft, latency, output),
        "output_tokens": output,
        "output_counted_by": None if output is None else "tokenizer",
    }


def _summary(value: Any) -> list[lp.Result]:
    file = convert(value, _Summary)
    ok, per_minute = file.results_num_completed_requests, file.results_num_completed_requests_per_min
    suffixes = {name: f"quantiles_{name}" if name.startswith("p") else name for name in STATISTICS}
    distributions = {
        ours: flat_distribution(
            value, {name: f"results_{theirs}_{end}" for name, end in suffixes.items()}, ok
        )
        for ours, theirs in _METRICS.items()
    }
    window = 60 * ok / per_minute if per_minute else None
    tokens = total(distributions["prompt_tokens"]), total(distributions["output_tokens"])
    frequencies = _FREQUENCY.findall(file.results_error_code_frequency)
    summary = totals(ok, file.results_number_errors, window, *tokens) | distributions
    summary |= error_counts((failure("", int(code)), int(count)) for code, count in frequencies)
    settings = types.Settings(
        backend=without_none(model=file.model),
        workload=without_none(prompt_tokens=file.mean_input_tokens, output_tokens=file.mean_output_tokens),
        load=without_none(concurrency=file.num_concurrent_requests),
    )
    return [readers.imported("ray-llmperf", summary=summary, settings=settings, findings=[_NO_TPOT, _COUNTS])]


FORMATS: Formats = {
    ("(?:num_concurrent_requests|results_number_errors)", r"results_\w+"): each(_summary),
    ("error_code", "(?:ttft_s|inter_token_latency_s|end_to_end_latency_s)"): _individual,
}
