"""Opens the results of genai-perf, aiperf, guidellm, vLLM, SGLang, inference-perf and Ray's llmperf."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import llmperf_sdk as lp

__all__: list[str] = []

_MODULES = {
    "genai-perf": "_genai_perf",
    "aiperf": "_aiperf",
    "guidellm": "_guidellm",
    "vllm-bench": "_vllm_bench",
    "sglang": "_sglang",
    "ray-llmperf": "_ray_llmperf",
    "inference-perf": "_inference_perf",
}


def _read(tool: str, path: Path) -> list[lp.Result] | None:
    # Every look-up of a backend or tokenizer imports this package, so the readers load only when needed.
    from llmperf_peers._files import read

    return read(path, tool, import_module(f"{__name__}.{_MODULES[tool]}").FORMATS)


@lp.hookimpl
def llmperf_readers() -> dict[str, Callable[[Path], list[lp.Result] | None]]:
    return {tool: partial(_read, tool) for tool in _MODULES}
