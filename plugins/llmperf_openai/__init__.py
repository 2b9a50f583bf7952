"""OpenAI's API, and the many servers that speak it."""

from collections.abc import Callable

import llmperf_sdk as lp


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    from llmperf_openai._backend import OpenAIBackend

    return {"openai": OpenAIBackend}
