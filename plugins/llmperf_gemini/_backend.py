"""The backend for streamGenerateContent and generateContent."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import llmperf_sdk as lp
from llmperf_gemini import _events
from llmperf_gemini._contents import translate
from llmperf_sdk.http import HTTPBackend


class GeminiBackend(HTTPBackend):
    """Sends requests to the Gemini API, which has no way to force the output length."""

    name = "gemini"
    form = "chat"
    supports = frozenset(
        ["temperature", "top_p", "top_k", "seed", "stop", "messages", "tools", "json_schema"]
    )
    overload_statuses = (429, 503, 529)
    default_url = "https://generativelanguage.googleapis.com"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    _version = "/v1beta"

    def __init__(self, **options: Any) -> None:
        if not options.get("model"):
            raise lp.ConfigError(f"the {self.name} backend needs a model")
        if self.name == "gemini":
            self.key_variable = "GOOGLE_API_KEY" if os.environ.get("GOOGLE_API_KEY") else "GEMINI_API_KEY"
        super().__init__(**options)
        if re.search(r"/v1[a-z0-9]*/?$", urlsplit(self.url).path):
            self._version = ""

    def headers(self, api_key: str | None) -> Mapping[str, str]:
        return {"x-goog-api-key": api_key} if api_key else {}

    def path(self) -> str:
        method = "streamGenerateContent?alt=sse" if self.stream else "generateContent"
        return f"{self._version}/{quote(self._resource(str(self.model)), safe='/@')}:{method}"

    def _resource(self, model: str) -> str:
        return model if "/" in model else f"models/{model}"

    def body(self, request: lp.Request) -> dict[str, Any]:
        settings = {
            "maxOutputTokens": request.output_tokens,
            "temperature": request.temperature,
            "topP": request.top_p,
            "topK": request.top_k if (request.top_k or 0) > 0 else None,
            "seed": request.seed,
            "stopSequences": request.stop or None,
            "responseMimeType": "application/json" if request.constraint else None,
            "responseJsonSchema": request.constraint.json_schema if request.constraint else None,
        }
        return translate(request) | {"generationConfig": {n: v for n, v in settings.items() if v is not None}}

    def read_event(self, data: bytes, reply: lp.Reply) -> None:
        _events.read(data, reply, self.error_message)
