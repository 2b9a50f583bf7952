"""Google's Gemini models, through their own API and through Vertex AI."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_gemini._backend import GeminiBackend
from llmperf_gemini._vertex import VertexBackend

__all__ = ["GeminiBackend", "VertexBackend"]


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    return {"gemini": GeminiBackend, "vertex": VertexBackend}
