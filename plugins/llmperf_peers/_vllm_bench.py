"""Reads the results of vllm bench serve: an object for each run, with single requests if --save-detailed."""

from typing import Any

import llmperf_sdk as lp
from llmperf_peers import _serving
from llmperf_peers._figures import other_definition, without_output_counts
from llmperf_peers._files import Amount, Count, Formats, convert, each
from llmperf_peers._records import result, without_none
from llmperf_sdk import readers, types

_APIS = {
    "openai": "completions",
    "vllm": "completions",
    "openai-chat": "chat",
    "openai-responses": "responses",
}
_EMPTY_EVENTS = other_definition(
    "In a chat stream, vLLM's bench up to 0.32 times events without text too. If such a version wrote this "
    "file and the server sends the role ahead of the first token, ttft is too short and tpot too long.",
    "Measure again with a later vLLM and --save-detailed, or with llmperf run.",
)


class _Run(_serving.Run, kw_only=True):
    num_prompts: Count
    failed: Count | None = None
    endpoint_type: str | None = None
    model_id: str | None = None
    tokenizer_id: str | None = None
    request_rate: _serving.Rate | None = None
    ramp_up_strategy: str | None = None
    ramp_up_start_rps: Amount | None = None
    ramp_up_end_rps: Amount | None = None

    def load(self) -> dict[str, Any]:
        if self.ramp_up_strategy:  # request_rate then keeps its default, and is not used
            return without_none(
                strategy=f"{self.ramp_up_strategy} ramp",
                first_rate=self.ramp_up_start_rps,
                last_rate=self.ramp_up_end_rps,
                max_concurrency=self.max_concurrency,
            )
        if _serving.is_limited(self.request_rate):
            return without_none(rate=self.request_rate, max_concurrency=self.max_concurrency)
        return {"concurrency": min(self.max_concurrency or self.num_prompts, self.num_prompts)}


def _runs(value: Any) -> list[lp.Result]:
    if isinstance(value, dict) and "total_input_tokens" in value and "total_output_tokens" not in value:
        raise ValueError("it has no total_output_tokens, so it is not of text generation")
    run = convert(value, _Run)
    api = _APIS.get(run.endpoint_type or "") or _APIS.get(run.backend or "")
    settings: dict[str, Any] = {
        "backend": without_none(name="openai" if api else run.backend, api=api, model=run.model_id),
        "load": run.load(),
        "tokenizer": {"name": run.tokenizer_id} if run.tokenizer_id else None,
    }
    if run.ttfts is None:
        summary, given = _summary(run, value), types.Settings(**settings)
        findings = [_EMPTY_EVENTS] if api == "chat" else []
        return [readers.imported("vllm-bench", summary=summary, settings=given, findings=findings)]

    requests = convert(value, _serving.Requests)
    records = _serving.records(run, requests)
    findings = [_EMPTY_EVENTS] if api == "chat" and not _times_only_output(requests, records) else []
    return [result("vllm-bench", records, findings + _serving.start_time_findings(run, requests), **settings)]


def _summary(run: _Run, figures: dict[str, Any]) -> dict[str, Any]:
    failed = run.num_prompts - run.completed if run.failed is None else run.failed
    summary = _serving.summary(run, figures, failed)
    # With neither usage nor a tokenizer, it counts each reply as 1 token.
    if not run.tokenizer_id and run.total_output_tokens == run.completed and summary["chunk_gap"].count:
        return without_output_counts(summary)
    return summary


def _times_only_output(requests: _serving.Requests, records: list[dict[str, Any]]) -> bool:
    """Tell whether the lists show that no empty event was timed. The file does not name its version.

    A timed role makes one event more than there are tokens. Files without latencies are from before 0.33.
    """
    surplus = [len(r["chunk_times"]) - r["output_tokens"] for r in records if r.get("output_tokens")]
    return requests.latencies is not None and 2 * surplus.count(0) > len(surplus) and max(surplus) == 0


FORMATS: Formats = {
    ("model_id", "num_prompts"): each(_runs),
    ("completed", "duration", "date", "generated_texts"): each(_runs),
}
