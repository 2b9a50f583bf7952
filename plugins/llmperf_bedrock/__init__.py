"""Amazon Bedrock's Converse API."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_bedrock._backend import BedrockBackend

__all__ = ["BedrockBackend"]


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    return {"bedrock": BedrockBackend}
