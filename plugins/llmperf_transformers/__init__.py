"""A Hugging Face model in this process. torch is imported only when one is loaded."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_transformers._backend import TransformersBackend

__all__ = ["TransformersBackend"]


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    return {"transformers": TransformersBackend}
