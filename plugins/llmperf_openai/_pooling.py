"""The routes for embeddings and reranking, which answer once and generate nothing."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

import llmperf_sdk as lp

_NO_VECTOR = (b"", b"null", b"[]", b'""')


class _Counts(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    total_tokens: int | None = None


class _Item(msgspec.Struct, gc=False):
    index: int | None = None
    embedding: msgspec.Raw = msgspec.Raw()  # left undecoded, since it is most of the reply
    relevance_score: float | None = None
    score: float | None = None
    meta_info: _Counts | None = None  # SGLang

    @property
    def has_result(self) -> bool:
        has_vector = bytes(memoryview(self.embedding)[:8]).replace(b" ", b"") not in _NO_VECTOR
        return has_vector or self.relevance_score is not None or self.score is not None


class _Answer(msgspec.Struct, gc=False):
    id: str | None = None
    data: list[_Item] | None = None
    results: list[_Item] | None = None
    usage: _Counts | None = None


_decode = msgspec.json.Decoder(_Answer | list[_Item]).decode


def body(api: str, request: lp.Request, encoding_format: str | None) -> dict[str, Any]:
    if api == "embeddings":
        texts = [request.prompt, *request.documents] if request.documents else request.prompt
        return {"input": texts, "encoding_format": encoding_format}
    if not request.documents:
        raise lp.ConfigError("a request to rerank needs documents, beside the query as its prompt")
    return {"query": request.prompt, "documents": request.documents, "return_documents": False}


def results_wanted(api: str, request: lp.Request, extra_body: Mapping[str, Any] | None) -> int:
    if api == "embeddings":
        return 1 + len(request.documents)
    top = {**(extra_body or {}), **(request.extra_body or {})}.get("top_n")
    return min(top, len(request.documents)) if isinstance(top, int) and top > 0 else len(request.documents)


def read(data: bytes, reply: lp.Reply, wanted: int, error_message: Callable[[Any], str]) -> None:
    answer = _decode(data)
    if isinstance(answer, list):
        counts = [item.meta_info and item.meta_info.prompt_tokens for item in answer]
        is_counted = all(counts) and len(answer) == len(reply.request.documents)
        usage = _Counts(sum(count for count in counts if isinstance(count, int))) if is_counted else None
        answer = _Answer(results=answer, usage=usage)
    if (items := answer.results if answer.data is None else answer.data) is None:
        return reply.fail(f"the reply has no results: {error_message(msgspec.json.decode(data))}")
    found = {
        number if item.index is None else item.index for number, item in enumerate(items) if item.has_result
    }
    if not len(found) == len(items) == wanted:
        return reply.fail(
            f"the reply has {len(items)} results for {wanted} inputs, of which {len(found)} are usable",
            kind="protocol",
        )
    reply.response_id, usage = answer.id, answer.usage or _Counts()
    reply.output()
    reply.finish("stop", prompt_tokens=usage.prompt_tokens or usage.total_tokens or None)
