"""OpenAI's API, and the many servers that speak it."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_openai._azure import AzureBackend
from llmperf_openai._backend import OpenAIBackend

__all__ = ["OpenAIBackend"]


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    return {"openai": OpenAIBackend, "azure": AzureBackend}
