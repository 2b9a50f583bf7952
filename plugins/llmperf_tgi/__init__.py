"""Hugging Face's Text Generation Inference, with its tests' snapshots, and Text Embeddings Inference."""

from collections.abc import Callable
from pathlib import Path

import llmperf_sdk as lp
from llmperf_tgi._backend import TGIBackend
from llmperf_tgi._snapshot import read_snapshot
from llmperf_tgi._tei import TEIBackend

__all__ = ["TGIBackend"]


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    return {"tgi": TGIBackend, "tei": TEIBackend}


@lp.hookimpl
def llmperf_readers() -> dict[str, Callable[[Path], lp.Result | None]]:
    return {"tgi": read_snapshot}
