"""OpenAI's tokenizers."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_tiktoken._tokenizer import TiktokenTokenizer


@lp.hookimpl
def llmperf_tokenizers() -> dict[str, Callable[..., lp.Tokenizer]]:
    return {"tiktoken": TiktokenTokenizer}
