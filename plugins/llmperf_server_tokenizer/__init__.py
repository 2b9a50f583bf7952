"""A tokenizer that asks the inference server, for people who lack the model's files."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_server_tokenizer._tokenizer import ServerTokenizer


@lp.hookimpl
def llmperf_tokenizers() -> dict[str, Callable[..., lp.Tokenizer]]:
    return {"server": ServerTokenizer}
