"""Offers the simulated tokenizer by name, so that the command line can measure the simulated server."""

from collections.abc import Callable

from llmperf_sdk._core.protocols import Tokenizer
from llmperf_sdk._registry import hookimpl
from llmperf_sdk.testing._tokenizer import SimulatedTokenizer


@hookimpl
def llmperf_tokenizers() -> dict[str, Callable[..., Tokenizer]]:
    return {"simulated": SimulatedTokenizer}
