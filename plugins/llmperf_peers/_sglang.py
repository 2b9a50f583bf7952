"""Reads SGLang's bench_serving: a line for each run, with single requests if --output-details."""

import math
from itertools import groupby
from typing import Any, Literal

import msgspec

import llmperf_sdk as lp
from llmperf_peers import _serving
from llmperf_peers._figures import other_definition, without_output_counts
from llmperf_peers._files import Amount, Formats, convert, each
from llmperf_peers._records import from_gaps, result, without_none
from llmperf_sdk import readers, types

_NATIVE = ("sglang", "sglang-native")
_APIS = {
    "sglang-oai": "completions",
    "vllm": "completions",
    "lmdeploy": "completions",
    "sglang-oai-chat": "chat",
    "vllm-chat": "chat",
    "lmdeploy-chat": "chat",
}
# Decoding and encoding again loses a few tokens even of replies that ran to their full length.
_LEAST_RETOKENIZED = 0.9

_SUMMARY = other_definition(
    "SGLang's summary does not say how many requests failed, and its latency runs to the end of the stream.",
    "Pass --output-details to keep each request.",
)
_SPLIT_GAPS = other_definition(
    "SGLang divides the gap before a chunk among its tokens. So chunk_gap is too short if chunks held "
    "several, and is left out under speculative decoding.",
    "Pass --output-details, from which the chunks can be told.",
)


class _Server(msgspec.Struct):
    served_model_name: str | None = None
    model_path: str | None = None


class _Run(_serving.Run, kw_only=True):
    request_rate: _serving.Rate | Literal["trace", "inf", "Infinity"] | None = None
    total_output_tokens_retokenized: _serving.Total | None = None
    accept_length: Amount | None = None
    server_info: _Server | None = None

    def load(self) -> dict[str, Any]:
        rate, limit = self.request_rate, self.max_concurrency
        if rate == "trace":
            return without_none(strategy="trace", max_concurrency=limit)
        if not isinstance(rate, str) and _serving.is_limited(rate):
            return without_none(rate=rate, max_concurrency=limit)
        return {"concurrency": limit} if limit else {"strategy": "all at once"}


def _runs(value: Any) -> list[lp.Result]:
    run = convert(value, _Run)
    if run.backend and run.backend.endswith("embedding"):
        raise ValueError(f"its backend is {run.backend!r:.40}, so it is not of text generation")
    api, server = _APIS.get(run.backend or ""), run.server_info or _Server()
    model = server.served_model_name or server.model_path
    backend = without_none(name="openai" if api else run.backend, api=api, model=model)
    return [_from_summary(run, value, backend) if run.ttfts is None else _from_details(run, value, backend)]


def _count_findings(run: _Run) -> list[lp.Finding]:
    """Return a finding if the output counts may be only the lengths that were asked for."""
    counted, in_text = run.total_output_tokens, run.total_output_tokens_retokenized
    if run.backend in _NATIVE or in_text is None or in_text >= _LEAST_RETOKENIZED * counted:
        return []
    message = (
        f"Without usage, SGLang counts the length that it asked for. It counts {counted:,} tokens where the "
        f"text has {in_text:,}, so output counts and tpot are unknown."
    )
    return [other_definition(message, "Pass --output-details, and recount the result.")]


def _from_summary(run: _Run, figures: dict[str, Any], backend: dict[str, Any]) -> lp.Result:
    summary: dict[str, Any] = _serving.summary(run, figures, failed=0) | {"error_rate": None}
    doubts = _count_findings(run)
    findings = [_SUMMARY, *doubts]
    ttft, latency = summary["ttft"].p50, summary["latency"].p50
    in_one_piece = ttft and latency and math.isclose(ttft, latency, rel_tol=0.01)
    if in_one_piece and not summary["chunk_gap"].count and run.total_output_tokens > run.completed:
        summary |= {"ttft": lp.Distribution(), "tpot": lp.Distribution()}  # --disable-stream
        backend = backend | {"stream": False}
    if summary["chunk_gap"].count and (run.backend in _NATIVE or run.accept_length):
        findings.append(_SPLIT_GAPS)
        if run.accept_length:
            summary["chunk_gap"] = lp.Distribution()
    return readers.imported(
        "sglang",
        summary=without_output_counts(summary) if doubts else summary,
        settings=types.Settings(backend=backend, load=run.load()),
        findings=findings,
    )


def _from_details(run: _Run, value: Any, backend: dict[str, Any]) -> lp.Result:
    requests = convert(value, _serving.Requests)
    records, doubts = _serving.records(run, requests), _count_findings(run)
    streamed = any(requests.itls) or max(requests.output_lens, default=0) <= 1
    for record, gaps in zip(records, requests.itls, strict=True):
        if record["status"] != "ok" or not record["chunk_times"]:
            continue
        if not streamed:
            record["ttft"] = None
        elif run.backend in _NATIVE:
            record |= _chunks(record["ttft"], gaps, record["output_tokens"])
        if doubts:
            record |= {"output_tokens": None, "tpot": None}
    findings = doubts + _serving.start_time_findings(run, requests)
    backend = backend if streamed else backend | {"stream": False}
    return result("sglang", records, findings, backend=backend, load=run.load())


def _chunks(ttft: float, gaps: list[float], tokens: int | None) -> dict[str, Any]:
    """Return the chunks of a native stream. One with n tokens is written as n gaps, equal to the last bit."""
    if not gaps or not tokens or tokens <= len(gaps):
        return {}
    chunks = [list(equal) for _, equal in groupby(gaps)]
    return {
        "chunk_times": from_gaps(ttft, map(sum, chunks)),
        "chunk_tokens": [tokens - len(gaps), *map(len, chunks)],
        "tpot": sum(gaps) / len(gaps),
    }


FORMATS: Formats = {
    ("(?:total_output_tokens_retokenized|median_e2e_latency_ms)", "completed"): each(_runs),
    # The server's settings, or the replies, can fill the start of the file.
    ("backend", "dataset_name", "(?:server_info|accept_length)"): each(_runs),
}
