"""Anthropic's Messages API, and the servers that speak it."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_anthropic._backend import AnthropicBackend

__all__ = ["AnthropicBackend"]


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    return {"anthropic": AnthropicBackend}
