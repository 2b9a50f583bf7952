"""Together AI's chat, completions, embeddings and reranking."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_together._backend import TogetherBackend

__all__ = ["TogetherBackend"]


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    return {"together": TogetherBackend}
