"""The backend for the /v1/messages route."""

from collections.abc import Mapping
from typing import Any, Literal

import llmperf_sdk as lp
from llmperf_anthropic._cache_marks import as_split, mark_shared
from llmperf_anthropic._events import Reader
from llmperf_anthropic._messages import translate
from llmperf_sdk.http import HTTPBackend

_SAMPLING = ("temperature", "top_p", "top_k")


class AnthropicBackend(HTTPBackend):
    """Sends requests to Anthropic's Messages API, or to a server that is compatible with it.

    Args:
        key_header: "x-api-key", or "authorization" to send the key as a bearer token.
        version: the anthropic-version header.
        cache_marks: mark what requests share on purpose, since the service caches nothing else.
    """

    name = "anthropic"
    form = "chat"
    supports = frozenset([*_SAMPLING, "stop", "messages", "tools", "json_schema"])
    routes = ("/messages",)
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"

    def __init__(
        self,
        *,
        key_header: Literal["x-api-key", "authorization"] = "x-api-key",
        version: str = "2023-06-01",
        cache_marks: bool = True,
        **options: Any,
    ) -> None:
        if key_header not in ("x-api-key", "authorization"):
            raise lp.ConfigError(f"unknown key_header {key_header!r}; choose from: x-api-key, authorization")
        if not isinstance(cache_marks, bool):
            raise lp.ConfigError(f"cache_marks must be True or False, not {cache_marks!r}")
        self._key_header, self._version, self._cache_marks = key_header, version, cache_marks
        super().__init__(**options)
        # Anthropic's clients leave /v1 out of a base URL, and OpenAI's put it in.
        self._prefix = "" if self.url.partition("?")[0].rstrip("/").endswith("/v1") else "/v1"
        self.models_path = f"{self._prefix}/models"
        self._default_limit = (options.get("extra_body") or {}).get("max_tokens")

    def describe(self) -> dict[str, object]:
        return {
            "version": self._version,
            **({} if self._cache_marks else {"cache_marks": False}),
            **super().describe(),
        }

    def with_defaults(self, request: lp.Request) -> lp.Request:
        return super().with_defaults(as_split(request) if self._cache_marks else request)

    def headers(self, api_key: str | None) -> Mapping[str, str]:
        key = {"x-api-key": api_key} if api_key and self._key_header == "x-api-key" else None
        return {"anthropic-version": self._version, **(key or super().headers(api_key))}

    def path(self) -> str:
        return f"{self._prefix}/messages"

    def body(self, request: lp.Request) -> dict[str, Any]:
        if not (request.output_tokens or self._default_limit or (request.extra_body or {}).get("max_tokens")):
            raise lp.ConfigError("the Messages API needs a limit on the output: set output_tokens")
        body = {
            "model": self.model,
            "stream": self.stream,
            "max_tokens": request.output_tokens,
            "stop_sequences": request.stop or None,
            **{name: getattr(request, name) for name in _SAMPLING},
            **translate(request),
        }
        if self._cache_marks:
            mark_shared(body, request)
        if request.constraint:
            schema = request.constraint.json_schema
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return body

    def read_event(self, data: bytes, reply: lp.Reply) -> bool:
        reader: Reader = reply.state or Reader(reply, self.error_message)
        reply.state = reader
        return reader.read(data)
