"""TGI's native routes and its OpenAI-style chat."""

import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import httpx

import llmperf_sdk as lp
from llmperf_openai import OpenAIBackend
from llmperf_sdk.http import HTTPBackend
from llmperf_tgi import _bodies, _native
from llmperf_tgi._limits import Limits

_SHARED = ("temperature", "top_p", "seed", "stop", "regex", "json_schema", "choice", "token_detail")
_SUPPORTS = {"generate": (*_SHARED, "top_k"), "chat": (*_SHARED, "messages", "tools")}


class TGIBackend(HTTPBackend):
    """Sends requests to Hugging Face's Text Generation Inference (TGI). ``url`` is the server's root.

    Args:
        api: "generate" for the native routes, or "chat".
        best_of: sample this many replies and get the likeliest. Native, and not streamed.
        check_limits: read /info before the run, and refuse requests that are beyond the server's limits.
    """

    name = "tgi"
    url_variable = "TGI_BASE_URL"
    routes = ("/generate_stream", "/generate", "/chat/completions")
    metric_names: ClassVar[Mapping[str, str]] = {
        "tgi_queue_size": "waiting",
        "tgi_batch_current_size": "running",
    }

    def __init__(
        self,
        *,
        api: Literal["generate", "chat"] = "generate",
        best_of: int = 1,
        check_limits: bool = False,
        **options: Any,
    ) -> None:
        if api not in tuple(_SUPPORTS):
            raise lp.ConfigError(f"unknown api {api!r}; choose from: {', '.join(_SUPPORTS)}")
        if type(best_of) is not int or best_of < 1:
            raise lp.ConfigError(f"best_of must be a whole number of at least 1, not {best_of!r}")
        if not isinstance(check_limits, bool):
            raise lp.ConfigError(f"check_limits must be True or False, not {check_limits!r}")
        self._api, self._best_of, self._check_limits = api, best_of, check_limits
        self._limits: Limits | None = None
        self.form = "chat" if api == "chat" else "text"
        self.supports = frozenset(_SUPPORTS[api])
        # HF_TOKEN gives access to a whole account, so not even the server that TGI_BASE_URL names gets it.
        url = options.get("url") or os.environ.get("TGI_BASE_URL")
        if options.get("api_key") is None and _is_hugging_face(url):
            options["api_key"] = os.environ.get("HF_TOKEN")
        super().__init__(**options)
        if best_of > 1 and (self.stream or api == "chat"):
            raise lp.ConfigError('best_of needs api="generate" and stream=False')
        # It only decodes, and never sends.
        self._chat = OpenAIBackend(api_key="", url="http://127.0.0.1") if api == "chat" else None

    def describe(self) -> dict[str, object]:
        best_of = {"best_of": self._best_of} if self._best_of > 1 else {}
        return {"api": self._api, **best_of, **super().describe()}

    def lookups(self) -> Mapping[str, Callable[[Any], None]]:
        return {"/info": self._take_limits} if self._check_limits else {}

    def _take_limits(self, info: Any) -> None:
        self._limits = Limits.from_info(info)

    def path(self) -> str:
        if self._chat:
            return "/chat/completions" if self.url.rstrip("/").endswith("/v1") else "/v1/chat/completions"
        return "/generate_stream" if self.stream else "/generate"

    def body(self, request: lp.Request) -> dict[str, Any]:
        if self._limits:
            self._limits.check(request, self._best_of)
        if self._chat:
            return _bodies.chat(request, model=self.model, stream=self.stream)
        return _bodies.native(request, best_of=self._best_of, stream=self.stream)

    def read_headers(self, headers: Mapping[str, str], reply: lp.Reply) -> None:
        _native.read_headers(headers, reply)
        if self.stream:
            reply.single_tokens()

    def read_event(self, data: bytes, reply: lp.Reply) -> bool | None:
        if self._chat:
            return self._chat.read_event(data, reply)
        return _native.read_event(data, reply, self.error_message)

    def read_body(self, data: bytes, reply: lp.Reply) -> None:
        if self._chat:
            self._chat.read_body(data, reply)
        else:
            _native.read_body(data, reply, self.error_message)


def _is_hugging_face(url: object) -> bool:
    try:
        address = httpx.URL(str(url).strip())
    except httpx.InvalidURL:
        return False
    return address.scheme == "https" and (
        address.host in ("router.huggingface.co", "api-inference.huggingface.co")
        or address.host.endswith(".endpoints.huggingface.cloud")
    )
