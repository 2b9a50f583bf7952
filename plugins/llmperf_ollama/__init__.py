"""Ollama's native API."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_ollama._backend import OllamaBackend

__all__ = ["OllamaBackend"]


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    return {"ollama": OllamaBackend}
