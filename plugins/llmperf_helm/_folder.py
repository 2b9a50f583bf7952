"""Opens HELM's output folders, of any scenario.

HELM keeps one duration for each request, and its start only to the second. So there is no first token, and no
timeline to take a throughput from.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llmperf_sdk as lp
from llmperf_helm import _layout as layout
from llmperf_helm._json import read_json
from llmperf_sdk import readers, types

_SPEC, _STATE, _STATS = "run_spec.json", "scenario_state.json", "per_instance_stats.json"
_FILES = (_SPEC, _STATE, _STATS, "stats.json", "scenario.json")
_REASONS = {"length": "length", "stop": "stop", "endoftext": "stop", "unknown": None}
_ONE_TOKEN = re.compile(r"[A-Za-z]{1,16}|\d{1,3}|.?")  # a text that can well be a single token
_DEPTHS = ("", "*/", "*/*/", "runs/*/*/")  # a run, a suite, runs, benchmark_output

_UNKNOWN_CACHE = lp.Finding(
    "cache_unknown",
    f"Without {_STATE}, nothing says which requests HELM answered from its cache, with an earlier time.",
    f"Copy {_STATE} into the folder.",
)


def read_folder(path: Path) -> list[lp.Result] | None:
    """Return a result for each run, sorted by folder name, or None if the path is not HELM's.

    The path may be a run's folder, one of its files, or a folder of runs.
    """
    if not path.is_dir():
        return [_run(path.parent)] if path.name in _FILES and (path.parent / _SPEC).is_file() else None
    for depth in _DEPTHS:
        if folders := sorted({file.parent for name in (_SPEC, _STATE) for file in path.glob(depth + name)}):
            return list(map(_run, folders))
    return None


def _run(folder: Path) -> lp.Result:
    spec = read_json(folder / _SPEC, layout.RunSpec)
    stats = read_json(folder / _STATS, list[layout.InstanceStats]) if (folder / _STATS).exists() else []
    if (folder / _STATE).exists():
        states = read_json(folder / _STATE, layout.ScenarioState).request_states
        fields, findings = list(_fields_from_states(states, stats)), list(_cache_findings(states))
    else:
        fields, findings = (
            [_fields_from_stats(folder, instance, spec) for instance in stats],
            [_UNKNOWN_CACHE],
        )
    if not fields:
        raise lp.ConfigError(f"{folder} has no requests: they are in {_STATE} or {_STATS}")
    if batched := sum(one.pop("batched", False) for one in fields):
        message = f"{batched} of {len(fields)} requests ran in batches, and have no latency of their own."
        findings.append(lp.Finding("batched", message, "Measure again, one request at a time."))
    adapter, args = spec.adapter_spec, spec.scenario_spec.args
    settings = types.Settings(
        # The run's name is what tells the results of a suite apart where they are listed.
        backend={"name": spec.name, "model": adapter.model or adapter.model_deployment, "stream": False},
        workload={
            "name": spec.name,
            "prompt_tokens": args.prompt_tokens,
            "output_tokens": adapter.max_tokens,
            "count": "text",
            "temperature": adapter.temperature,
            "stop": adapter.stop_sequences,
        },
        tokenizer={"name": args.tokenizer} if args.tokenizer else None,
    )
    records = [_record(index, args.prompt_tokens, **one) for index, one in enumerate(fields)]
    return readers.imported("helm", records=records, settings=settings, findings=findings)


def _fields_from_states(
    states: list[layout.RequestState], stats: list[layout.InstanceStats]
) -> Iterator[dict[str, Any]]:
    # Where an instance made several requests, its statistics are those of no single one.
    requests, described = Counter(state.key for state in states), Counter(one.key for one in stats)
    own = {one.key: one.values for one in stats if requests[one.key] == described[one.key] == 1}
    timed = set()
    for state in states:
        request, result, values = state.request, state.result, own.get(state.key, {})
        fields = {
            "prompt": request.prompt,
            "requested_output_tokens": request.max_tokens or None,
            "prompt_count": values.get("num_prompt_tokens"),
        }
        if result is None:  # as in a dry run
            yield fields | {"status": "dropped"}
        elif not result.success:
            yield fields | {"status": "failed", "error": result.error or "HELM gave no reason"}
        else:
            batched = (result.batch_size or 1) > 1
            seconds = result.batch_request_time or result.request_time
            measurement = request.prompt, result.request_datetime, seconds
            is_duplicate = result.cached and measurement in timed
            timed.add(measurement)
            has_own_latency = seconds and not batched and not is_duplicate
            times = {"latency": seconds if has_own_latency else None, "batched": batched}
            yield fields | times | _output(request, result.completions, values)


def _output(
    request: layout.Request, completions: list[layout.Completion], values: dict[str, float]
) -> dict[str, Any]:
    if request.echo_prompt or not completions:  # an echo is among the tokens, and was not generated
        return {"output_count": _stated_count(values, request.max_tokens)}
    first, counted = completions[0], all(_is_counted(one, request.max_tokens) for one in completions)
    reason = first.finish_reason.reason if first.finish_reason else None
    return {
        "output_count": sum(len(one.tokens) for one in completions) if counted else None,
        "text": first.text if len(completions) == 1 else None,
        "finish_reason": _REASONS.get(reason, reason) if reason else None,
        **({"requested_output_tokens": None} if len(completions) > 1 else {}),
    }


def _is_counted(completion: layout.Completion, limit: int | None) -> bool:
    """Tell whether a completion lists its tokens. Some clients list none, or the whole text as one."""
    count, text = len(completion.tokens), completion.text.strip()
    if count > 1 or count == limit:
        return True
    if completion.finish_reason and completion.finish_reason.reason == "length":
        return False
    return bool(_ONE_TOKEN.fullmatch(text)) if count else not completion.text


def _stated_count(values: dict[str, float], limit: int | None) -> float | None:
    """Return the output count in an instance's statistics, or None if it is a placeholder."""
    count = values.get("num_output_tokens")
    is_placeholder = count == 0 or (count == 1 and values.get("finish_reason_length"))
    return None if is_placeholder and count != limit else count


def _cache_findings(states: list[layout.RequestState]) -> Iterator[lp.Finding]:
    if cached := sum(bool(state.result and state.result.cached) for state in states):
        yield lp.Finding(
            "cached_times",
            f"HELM answered {cached} of {len(states)} requests from its cache, so their times are those of "
            "earlier requests. One that repeats a time of this run has no latency.",
            "Run HELM again with a new random=LABEL.",
        )


def _fields_from_stats(folder: Path, instance: layout.InstanceStats, spec: layout.RunSpec) -> dict[str, Any]:
    values = instance.values
    if "inference_runtime" not in values:
        raise lp.ConfigError(f"{folder}: {instance.instance_id} has no time of one request; add {_STATE}")
    batched = values.get("batch_size", 1) > 1
    return {
        "latency": None if batched else values["inference_runtime"] or None,
        "batched": batched,
        "prompt_count": values.get("num_prompt_tokens"),
        "output_count": _stated_count(values, spec.adapter_spec.max_tokens),
        "requested_output_tokens": spec.adapter_spec.max_tokens or None,
        "finish_reason": next((v for k, v in _REASONS.items() if values.get(f"finish_reason_{k}")), None),
    }


def _record(
    index: int, asked: int | None, prompt_count: float | None, output_count: float | None = None, **more: Any
) -> lp.RequestRecord:
    prompt, output = round(prompt_count or 0) or None, None if output_count is None else round(output_count)
    if asked is None:  # in other scenarios max_tokens is only a limit, not a target length
        more["requested_output_tokens"] = None
    return lp.RequestRecord(
        index=index,
        status=more.pop("status", "ok"),
        requested_prompt_tokens=asked,
        prompt_tokens=prompt,
        prompt_counted_by=None if prompt is None else "tokenizer",
        output_tokens=output,
        server_output_tokens=output,
        output_counted_by=None if output is None else "server",
        **more,
    )
