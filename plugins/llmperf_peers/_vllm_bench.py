"""vllm bench serve: an object for each run, which has single requests after --save-detailed."""

import math
from http import HTTPStatus
from typing import Annotated, Any

import msgspec

import llmperf_sdk as lp
from llmperf_peers._figures import flat_spread, other_definition, spread, totals
from llmperf_peers._files import Amount, Count, Forms, each, shaped
from llmperf_peers._records import NO_START_TIMES, failure, from_gaps, known, result, time_per_token
from llmperf_sdk import readers, types

_APIS = {"openai": "completions", "vllm": "completions", "openai-chat": "chat"}
_METRICS = {"ttft": "ttft", "tpot": "tpot", "chunk_gap": "itl", "latency": "e2el"}
_STATISTICS = {"mean": "mean", "p50": "median", "p90": "p90", "p95": "p95", "p99": "p99"}
_STATUSES = {status.phrase: status.value for status in HTTPStatus}
_EMPTY_EVENTS = other_definition(
    "In a chat stream, vLLM's bench times events without text too. If the server sends the role ahead of "
    "the first token, ttft is too short and tpot too long.",
    "Measure the completions API, or measure again with llmperf run.",
)


class _Run(msgspec.Struct):
    num_prompts: Count
    completed: Count
    duration: Amount
    total_input_tokens: Annotated[int, msgspec.Meta(ge=0)]
    total_output_tokens: Annotated[int, msgspec.Meta(ge=0)]
    failed: Count | None = None
    backend: str | None = None
    endpoint_type: str | None = None
    model_id: str | None = None
    tokenizer_id: str | None = None
    request_rate: Annotated[float, msgspec.Meta(ge=0)] = math.inf
    max_concurrency: Count | None = None
    ttfts: list[Amount] | None = None


class _Requests(msgspec.Struct):
    input_lens: list[Count]
    output_lens: list[Count]
    ttfts: list[Amount]
    itls: list[list[Amount]]
    errors: list[str | None]
    generated_texts: list[str | None] | None = None
    start_times: list[Amount] | None = None
    latencies: list[Amount] | None = None

    def __post_init__(self) -> None:
        for name, values in msgspec.structs.asdict(self).items():
            if values is not None and len(values) != len(self.ttfts):
                raise ValueError(f"{name} has {len(values)} values, and ttfts has {len(self.ttfts)}")


def _runs(value: Any) -> list[lp.Result]:
    run = shaped(value, _Run)
    api = _APIS.get(run.endpoint_type or "") or _APIS.get(run.backend or "")
    findings = [_EMPTY_EVENTS] if api == "chat" else []
    settings: dict[str, Any] = {
        "backend": known(name="openai" if api else run.backend, api=api, model=run.model_id),
        "load": known(rate=run.request_rate, max_concurrency=run.max_concurrency)
        if run.request_rate < math.inf
        else {"concurrency": min(run.max_concurrency or run.num_prompts, run.num_prompts)},
        "tokenizer": {"name": run.tokenizer_id} if run.tokenizer_id else None,
    }
    if run.ttfts is None:
        summary, given = _summary(run, value), types.Settings(**settings)
        return [readers.imported("vllm-bench", summary=summary, settings=given, findings=findings)]

    requests = shaped(value, _Requests)
    records = [_record(requests, index) for index in range(len(requests.ttfts))]
    if (ok := sum(record["status"] == "ok" for record in records)) != run.completed:
        raise ValueError(f"its lists hold {ok} successes, but it says that {run.completed} completed")
    findings += [] if requests.start_times else [NO_START_TIMES]
    return [result("vllm-bench", records, findings, **settings)]


def _summary(run: _Run, figures: dict[str, Any]) -> dict[str, Any]:
    ok, prompt, output = run.completed, run.total_input_tokens, run.total_output_tokens
    failed = run.num_prompts - ok if run.failed is None else run.failed
    summary = totals(ok, failed, run.duration, prompt, output)
    for ours, theirs in _METRICS.items():
        keys = {name: f"{statistic}_{theirs}_ms" for name, statistic in _STATISTICS.items()}
        summary[ours] = flat_spread(figures, keys, ok, 1e-3)
    if ok:
        summary["prompt_tokens"] = spread(ok, {"mean": prompt / ok})
        summary["output_tokens"] = spread(ok, {"mean": output / ok})
    return summary


def _record(requests: _Requests, index: int) -> dict[str, Any]:
    def item(values: list[Any] | None) -> Any:
        return values[index] if values else None

    ttft, tokens, error = item(requests.ttfts), item(requests.output_lens), item(requests.errors)
    times = from_gaps(ttft, requests.itls[index]) if ttft else []
    sent = item(requests.start_times) or None
    fields = {
        "sent_at": sent,
        # Its latency runs on to the usage event, so that is the end of the stream.
        "ended_at": sent and sent + max([item(requests.latencies) or 0.0, *times]),
        "ttft": ttft or None,
        "chunk_times": times,
        "prompt_tokens": item(requests.input_lens),
        "text": item(requests.generated_texts),
    }
    if error or not times:
        reason = (error or "").strip().rpartition("\n")[2]  # the last line of a traceback
        return fields | failure(reason, _STATUSES.get(reason))
    return fields | {"status": "ok", "output_tokens": tokens, "tpot": time_per_token(ttft, times[-1], tokens)}


FORMS: Forms = {
    ("model_id", "num_prompts"): each(_runs),
    ("completed", "duration", "date", "generated_texts"): each(_runs),
}
