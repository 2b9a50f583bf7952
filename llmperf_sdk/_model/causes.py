"""Divides each request's latency among its causes."""

from typing import Literal, get_args

import numpy as np

from llmperf_sdk._core.results.arrays import FloatArray
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan
from llmperf_sdk._model.timeline import Timeline

Cause = Literal["queue", "prefill", "decode", "batching", "others_prefill", "paused", "unexplained"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
_FEWEST_WAITS = 10


def divide(ok: Columns, timeline: Timeline | None) -> dict[Cause, FloatArray]:
    """Return each request's seconds by cause. The timeline's first requests are those that ``ok`` is of."""
    latency = ok.latency
    ttft = np.minimum(fill_nan(ok.ttft, latency), latency)
    seconds = {cause: np.zeros(len(ok)) for cause in CAUSES}
    queue, prefill = _before_output(ok, ttft, timeline)
    seconds["queue"], seconds["prefill"] = fill_nan(queue, 0), fill_nan(prefill, 0)
    if timeline:
        seconds.update(_between_outputs(ok, latency - ttft, timeline))
    seconds["unexplained"] += np.maximum(latency - sum(seconds.values()), 0)
    return seconds


def _before_output(ok: Columns, ttft: FloatArray, timeline: Timeline | None) -> tuple[FloatArray, FloatArray]:
    """Return the times in the queue and in prefill. The server's own account comes first."""
    told_prefill = np.minimum(ok.server_prefill_time, ttft)
    told_queue = np.minimum(ok.server_queue_time, ttft - fill_nan(told_prefill, 0))
    if timeline is None:  # the first output may have been held up on its way
        return told_queue, told_prefill
    seen = ttft - np.clip(_waits(timeline)[ok.rows], 0, ttft)
    prefill = fill_nan(told_prefill, np.minimum(seen, fill_nan(ttft - told_queue, np.inf)))
    prefill[timeline.steps.first[ok.rows] < 0] = np.nan
    return ttft - prefill, prefill


def _waits(timeline: Timeline) -> FloatArray:
    """Return the waits before prefill. One that found the server idle had only the overhead of them all."""
    steps = timeline.steps
    waits, has_output = timeline.began - steps.sent, steps.first >= 0
    was_busy = has_output & not_nan(steps.seconds)[timeline.opening]
    if was_busy.sum() < _FEWEST_WAITS:
        return np.asarray(waits)
    half_of_ttft = (steps.ends[steps.first] - steps.sent) / 2
    return np.asarray(
        np.maximum(waits, np.minimum(np.quantile(waits[was_busy], 0.05), half_of_ttft) * ~was_busy)
    )


def _between_outputs(ok: Columns, total: FloatArray, timeline: Timeline) -> dict[Cause, FloatArray]:
    steps, decoding = timeline.steps, timeline.decoding
    if decoding is None:
        return {}

    def in_pauses(running_total: FloatArray) -> FloatArray:
        lengths = running_total[steps.pause_to] - running_total[steps.pause_from]
        return np.asarray(np.bincount(steps.paused, lengths, len(steps.first))[ok.rows], float)

    def while_decoding(by_step: FloatArray) -> FloatArray:
        running_total = np.cumsum(by_step)
        whole = running_total[steps.last[ok.rows]] - running_total[steps.first[ok.rows]]
        return np.asarray(np.maximum(whole - in_pauses(running_total), 0))

    lone = decoding.costs.of_streams(1) + decoding.costs.per_context_token * steps.context / np.maximum(
        steps.streams, 1
    )
    together = decoding.expected - decoding.drift
    parts: dict[Cause, FloatArray] = {
        "paused": in_pauses(steps.ends),
        "others_prefill": while_decoding(np.where(timeline.prefills, timeline.excess - timeline.stray, 0)),
        "unexplained": while_decoding(timeline.stray + decoding.drift),
        "batching": while_decoding(np.where(steps.streams > 1, together - steps.rounds * lone, 0)),
    }
    left = np.where(steps.first[ok.rows] >= 0, total, 0)
    for (
        cause,
        seconds,
    ) in parts.items():  # a step's time is its first arrival's, and so not quite each stream's
        parts[cause] = np.minimum(seconds, left)
        left = left - parts[cause]
    if not decoding.knows_lone_step:
        del parts["batching"]
        return parts
    return parts | {"decode": left}
