"""Tokenizers from a SentencePiece model file."""

from collections.abc import Callable

import llmperf_sdk as lp
from llmperf_sentencepiece._tokenizer import SentencePieceTokenizer


@lp.hookimpl
def llmperf_tokenizers() -> dict[str, Callable[..., lp.Tokenizer]]:
    return {"sentencepiece": SentencePieceTokenizer}
