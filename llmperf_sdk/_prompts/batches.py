"""Writes the texts of one request for embeddings or reranking, each of an exact length."""

from collections.abc import Sequence
from typing import Any

from llmperf_sdk._prompts.writer import PromptWriter

MAX_BATCH = 100_000


def batch_fields(
    writer: PromptWriter, lengths: Sequence[int], number: int, query_tokens: int
) -> dict[str, Any]:
    """Return a request's prompt fields. With a query, each length is that of the query and one document."""
    each = [writer.fields(tokens, number * len(lengths) + index) for index, tokens in enumerate(lengths)]
    if query_tokens:
        texts = [writer.texts.bare(query_tokens, number, "query"), *(one["documents"][0] for one in each)]
    else:
        texts = [one["prompt"] for one in each]
    return {"prompt": texts[0], "documents": texts[1:], "prompt_tokens": sum(lengths)}
