"""Hugging Face's Text Generation Inference: its server, and the snapshot files of its tests."""

from collections.abc import Callable
from pathlib import Path

import llmperf_sdk as lp
from llmperf_tgi._backend import TGIBackend
from llmperf_tgi._snapshot import read_snapshot

__all__ = ["TGIBackend"]


@lp.hookimpl
def llmperf_backends() -> dict[str, Callable[..., lp.Backend]]:
    return {"tgi": TGIBackend}


@lp.hookimpl
def llmperf_readers() -> dict[str, Callable[[Path], lp.Result | None]]:
    return {"tgi": read_snapshot}
