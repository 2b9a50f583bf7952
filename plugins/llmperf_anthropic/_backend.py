"""The Messages route."""

from collections.abc import Mapping
from typing import Any, Literal

import llmperf_sdk as lp
from llmperf_anthropic._events import Reader
from llmperf_anthropic._messages import translate
from llmperf_sdk.http import HTTPBackend

_SAMPLING = ("temperature", "top_p", "top_k")


class AnthropicBackend(HTTPBackend):
    """Anthropic and servers compatible with it.

    Args:
        key_header: "x-api-key", or "authorization" to send the key as a bearer token.
        version: the anthropic-version header.
    """

    name = "anthropic"
    form = "chat"
    supports = frozenset([*_SAMPLING, "stop", "messages", "tools", "json_schema"])
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"

    def __init__(
        self,
        *,
        key_header: Literal["x-api-key", "authorization"] = "x-api-key",
        version: str = "2023-06-01",
        **options: Any,
    ) -> None:
        if key_header not in ("x-api-key", "authorization"):
            raise lp.ConfigError(f"unknown key_header {key_header!r}; choose from: x-api-key, authorization")
        self._key_header, self._version = key_header, version
        super().__init__(**options)
        # Anthropic's clients leave /v1 out of a base URL, and OpenAI's put it in.
        self._prefix = "" if self.url.partition("?")[0].rstrip("/").endswith("/v1") else "/v1"
        self.models_path = f"{self._prefix}/models"
        self._default_limit = (options.get("extra_body") or {}).get("max_tokens")

    def describe(self) -> dict[str, object]:
        return {"version": self._version, **super().describe()}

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
        if request.constraint:
            schema = request.constraint.json_schema
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return body

    def read_event(self, data: bytes, reply: lp.Reply) -> bool:
        reader: Reader = reply.state or Reader(reply, self.error_message)
        reply.state = reader
        return reader.read(data)
