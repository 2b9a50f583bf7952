"""Tokenizers from the Hugging Face hub or a folder."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_huggingface._tokenizer import HuggingFaceTokenizer


@lp.hookimpl
def llmperf_tokenizers() -> dict[str, Callable[..., lp.Tokenizer]]:
    return {"huggingface": HuggingFaceTokenizer}
