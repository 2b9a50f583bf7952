"""NVIDIA's Triton Inference Server, through its generate extension."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_triton._backend import TritonBackend

__all__ = ["TritonBackend"]


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    return {"triton": TritonBackend}
