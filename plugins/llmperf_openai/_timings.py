"""Reads the server's own account of its time."""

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


def read(figures: Any, reply: lp.Reply) -> None:
    """Other servers use the same fields for other things, which must not fail a reply."""
    if isinstance(figures, dict):
        for name, stage in _STAGES.items():
            if isinstance(milliseconds := figures.get(name), int | float) and 0 <= milliseconds < 2**64:
                reply.timings(**{stage: milliseconds / 1000})


def read_header(headers: Mapping[str, str], reply: lp.Reply) -> None:
    if milliseconds := headers.get("openai-processing-ms"):
        with suppress(ValueError, lp.ConfigError):
            reply.timings(total=float(milliseconds) / 1000)
