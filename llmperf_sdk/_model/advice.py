"""Words an explanation's answer: the main cause, and a setting to try."""

from collections.abc import Mapping

import numpy as np

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.columns import fill_nan
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._core.results.server_samples import seen
from llmperf_sdk._model.causes import Cause
from llmperf_sdk._model.timeline import Timeline

_MORE_MEMORY = "Give the KV cache more memory (vLLM's --gpu-memory-utilization), or add a replica."
_WORDING: dict[Cause, tuple[str, str]] = {
    "queue": ("queueing", "Add a replica, or look at the server's metrics for other users' requests."),
    "prefill": (
        "on their own prompts",
        "Shorten the prompts or share their starts, with the prefix cache on, or raise the token budget of a "
        "step (vLLM's --max-num-batched-tokens).",
    ),
    "decode": (
        "decoding, as a lone request would too",
        "Load is not the main cause: ask for fewer tokens, or try speculation, quantization or a faster GPU.",
    ),
    "batching": (
        "on other streams' decoding",
        "Add a replica, or lower the limit on sequences (vLLM's --max-num-seqs) if waiting is better.",
    ),
    "others_prefill": (
        "held up by other requests' prompts",
        "Lower the token budget of a step (vLLM's --max-num-batched-tokens), or prefill on another replica.",
    ),
    "paused": ("paused while other streams went on, as after preemption", _MORE_MEMORY),
    "unexplained": ("on something that these times do not show", "Measure again, with the server's metrics."),
}
_OF_LOAD: tuple[Cause, ...] = ("queue", "batching", "others_prefill", "paused")
_MUCH, _MOSTLY = 0.3, 0.6


def advise(
    slowest: Mapping[Cause, float], timeline: Timeline | None, run: RunData, doubt: Finding | None
) -> tuple[Cause, str, str]:
    """Return the slowest requests' main cause, a sentence on it, and what to try."""
    cause = max(slowest, key=slowest.__getitem__)
    if cause == "unexplained" and doubt:
        answer = f"{slowest[cause]:.0%} of the slowest requests' time is unexplained. {doubt.message}"
        return cause, answer, doubt.remedy
    what, advice = _worded(cause, timeline, run)
    answer = f"{slowest[cause]:.0%} of the slowest requests' time was spent {what}"
    if (
        cause == "decode" and sum(slowest[each] for each in _OF_LOAD) > _MUCH
    ):  # only that part can be tuned away
        other = max(_OF_LOAD, key=slowest.__getitem__)
        what, advice = _worded(other, timeline, run)
        answer += f", and {slowest[other]:.0%} {what}"
    return cause, f"{answer}.", advice


def _worded(cause: Cause, timeline: Timeline | None, run: RunData) -> tuple[str, str]:
    what, advice = _WORDING[cause]
    if cause == "queue" and timeline:
        evidence, advice = _why_queued(timeline, run) or ("", advice)
        what += evidence
    return what, advice


def _why_queued(timeline: Timeline, run: RunData) -> tuple[str, str] | None:
    """Return what held requests back, by what the server did while they waited."""
    steps, has_output = timeline.steps, timeline.steps.first >= 0
    opening = timeline.opening[has_output]
    queued = steps.count_over(np.searchsorted(steps.ends, steps.sent[has_output]) + 1, opening - 1)
    waited = queued * fill_nan(np.diff(steps.ends, prepend=np.nan), 0)
    if not waited.sum():
        return None
    running = steps.count_over(opening, steps.last[has_output]) - steps.count_over(
        steps.pause_from + 1, steps.pause_to
    )
    most = int(max(steps.streams.max(), 1))
    is_full = max(seen(run.server_metrics, "kv_cache_usage"), default=0) > 0.95 or run.summary.preemptions
    if is_full or len(steps.paused) > 0.02 * has_output.sum():
        return f", with the KV cache full at up to {most} running", _MORE_MEMORY
    if (
        waited[running >= most].sum() > _MOSTLY * waited.sum()
        and waited[timeline.prefills].sum() < 0.95 * waited.sum()
    ):
        return (
            f", with never more than {most} running",
            "Raise the limit on sequences (vLLM's --max-num-seqs, llama.cpp's --parallel), or add a replica. "
            f"If the limit is above {most} already, the KV cache is too small.",
        )
    if waited[timeline.prefills].sum() > _MOSTLY * waited.sum():
        return " behind other requests' prompts", "Shorten or share the prompts, or add a replica."
    contexts = steps.context[(waited > 0) & ~timeline.prefills]
    if np.quantile(contexts, 0.25) > _MOSTLY * steps.context.max():
        return f", with never more than {steps.context.max():,.0f} tokens in the batch", _MORE_MEMORY
    return None
