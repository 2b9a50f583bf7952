"""Reads the queue, prefill, decode and total times that a server reports."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import llmperf_sdk as lp

_STAGES = {
    "prompt_ms": "prefill",  # llama.cpp
    "predicted_ms": "decode",
    "queue_time_ms": "queue",  # vLLM
    "time_to_first_token_ms": "prefill",  # it starts after the queue
    "generation_time_ms": "decode",
}
_IN_SECONDS = {
    "queue_time": "queue",
    "prompt_time": "prefill",
    "completion_time": "decode",
    "total_time": "total",
}


def read(figures: Any, reply: lp.Reply) -> None:
    """Report the server's times. Skip other values, since other servers put other things in these fields."""
    if isinstance(figures, dict):
        for name, stage in _STAGES.items():
            if isinstance(milliseconds := figures.get(name), int | float) and 0 <= milliseconds < 2**64:
                reply.timings(**{stage: milliseconds / 1000})


def read_seconds(figures: Any, reply: lp.Reply) -> None:
    """Report times as Groq and Cerebras name them. Groq's total leaves out the queue."""
    if not isinstance(figures, dict):
        return
    times = {stage: figures.get(name) for name, stage in _IN_SECONDS.items()}
    known = {stage: t for stage, t in times.items() if isinstance(t, int | float) and 0 <= t < 2**64}
    if "total" in known:
        known["total"] = max(known["total"], sum(known.values()) - known["total"])
    reply.timings(**known)


def read_header(headers: Mapping[str, str], reply: lp.Reply) -> None:
    if milliseconds := headers.get("openai-processing-ms"):
        with suppress(ValueError, lp.ConfigError):
            reply.timings(total=float(milliseconds) / 1000)
