"""HELM's synthetic_efficiency scenario: its grid, run names, tokenizers, parameter files and results."""

from collections.abc import Callable
from pathlib import Path

import llmperf_sdk as lp
from llmperf_helm._descriptions import PRESET, expand
from llmperf_helm._entries import read_entries
from llmperf_helm._folder import read_folder
from llmperf_helm._names import RunName
from llmperf_helm._parameters import read_parameters, write_parameters
from llmperf_helm._running import run, run_names
from llmperf_helm._tokenizers import load_alias

__all__ = [
    "PRESET",
    "RunName",
    "expand",
    "read_entries",
    "read_parameters",
    "run",
    "run_names",
    "write_parameters",
]


@lp.hookimpl
def llmperf_tokenizers() -> dict[str, Callable[..., lp.Tokenizer]]:
    return {"helm": load_alias}


@lp.hookimpl
def llmperf_readers() -> dict[str, Callable[[Path], list[lp.Result] | None]]:
    return {"helm": read_folder}
