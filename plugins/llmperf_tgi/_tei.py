"""The backend for Text Embeddings Inference's own routes."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec

import llmperf_sdk as lp
from llmperf_sdk.http import Asking, HTTPBackend, Route, ServerInfo

_PATHS = {"embeddings": "/embed", "rerank": "/rerank"}
_TIMES = {"queue": "x-queue-time", "prefill": "x-inference-time", "total": "x-total-time"}


class _Rank(msgspec.Struct, gc=False):
    index: int
    score: float


_decode_vectors = msgspec.json.Decoder(list[msgspec.Raw]).decode  # the numbers are left undecoded
_decode_ranks = msgspec.json.Decoder(list[_Rank]).decode


class TEIBackend(HTTPBackend):
    """Sends requests to Hugging Face's Text Embeddings Inference. A long input fails, and is not cut.

    Args:
        api: "embeddings" or "rerank".
    """

    name = "tei"
    supports = frozenset(["documents"])
    routes = tuple(_PATHS.values())
    metric_names = {"te_queue_size": "waiting"}  # noqa: RUF012

    def __init__(self, *, api: Literal["embeddings", "rerank"] = "embeddings", **options: Any) -> None:
        if not isinstance(api, str) or api not in _PATHS:
            raise lp.ConfigError(f"unknown api {api!r}; choose from: embeddings, rerank")
        if options.setdefault("stream", False):
            raise lp.ConfigError("the tei backend does not stream")
        self._api, self.task = api, "embed" if api == "embeddings" else "rerank"
        self._largest_batch: int | None = None
        super().__init__(**options)

    def describe(self) -> dict[str, object]:
        return {"api": self._api, **super().describe()}

    def optional_lookups(self) -> Mapping[str, Callable[[Any], None]]:
        return {"/info": self._take_info}

    def _take_info(self, info: Any) -> None:
        if isinstance(info, dict):
            limits = info.get("max_input_length"), info.get("max_client_batch_size")
            self.context_tokens, self._largest_batch = (n if type(n) is int else None for n in limits)
            self.model = self.model or (info["model_id"] if isinstance(info.get("model_id"), str) else None)

    def find_route(self) -> Asking[Route | None]:
        info = yield "/info"
        is_tei = isinstance(info, dict) and "max_client_batch_size" in info and "model_type" in info
        return (
            Route(apis=["rerank" if "reranker" in str(info["model_type"]) else "embeddings"])
            if is_tei
            else None
        )

    def read_server_info(self) -> Asking[ServerInfo]:
        answer = yield "/info"
        info = answer if isinstance(answer, dict) else {}
        return ServerInfo(
            kind="tei",
            version=info.get("version"),
            context_tokens=info.get("max_input_length"),
            model_names=[info.get("model_id")],
        )

    def path(self) -> str:
        return _PATHS[self._api]

    def body(self, request: lp.Request) -> dict[str, Any]:
        if not (inputs := self._inputs(request)):
            raise lp.ConfigError("a request to rerank needs documents, beside the query as its prompt")
        if inputs > (self._largest_batch or inputs):
            raise lp.ConfigError(
                f"the server takes {self._largest_batch} inputs a request, and this has {inputs}"
            )
        if self._api == "rerank":
            return {"query": request.prompt, "texts": request.documents, "truncate": False}
        return {"inputs": [request.prompt, *request.documents], "truncate": False}

    def _inputs(self, request: lp.Request) -> int:
        return len(request.documents) + (self._api == "embeddings")

    def read_headers(self, headers: Mapping[str, str], reply: lp.Reply) -> None:
        numbers = {
            name: int(value) for name, value in headers.items() if value.isdecimal() and len(value) < 10
        }
        reply.timings(**{time: numbers[name] / 1000 for time, name in _TIMES.items() if name in numbers})
        reply.usage(prompt_tokens=numbers.get("x-compute-tokens"))

    def read_event(self, data: bytes, reply: lp.Reply) -> None:
        if data.lstrip()[:1] == b"{":
            return reply.fail(self.error_message(msgspec.json.decode(data)))
        if self._api == "rerank":
            results = _decode_ranks(data)
            found, usable = len(results), len({rank.index for rank in results})
        else:
            vectors = _decode_vectors(data)
            found, usable = len(vectors), sum(len(v) > 2 and memoryview(v)[0] == ord("[") for v in vectors)
        wanted = self._inputs(reply.request)
        if not found == usable == wanted:
            message = f"the reply has {found} results for {wanted} inputs, of which {usable} are usable"
            return reply.fail(message, kind="protocol")
        reply.output()
        reply.finish("stop")
