"""The chat and completions routes."""

import json
from collections.abc import Collection
from typing import Any, Literal

import llmperf_sdk as lp
from llmperf_openai import _events
from llmperf_openai._servers import METRIC_NAMES, SERVERS, UNKNOWN
from llmperf_sdk.http import HTTPBackend

_PATHS = {"chat": "/chat/completions", "completions": "/completions"}


class OpenAIBackend(HTTPBackend):
    """OpenAI and servers compatible with it.

    Args:
        api: "chat" or "completions".
        server: which server it is, such as "vllm". The output length is then forced where that server allows
            it. Without this, only fields that OpenAI accepts are sent.
    """

    name = "openai"
    metric_names = METRIC_NAMES
    metric_names = METRIC_NAMES
    models_path = "/models"
    default_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"

    def __init__(
        self, *, api: Literal["chat", "completions"] = "chat", server: str | None = None, **options: Any
    ) -> None:
        _check("api", api, _PATHS)
        if server is not None:
            _check("server", server, SERVERS)
        self._api, self._server_name = api, server
        self._server = SERVERS[server] if server else UNKNOWN
        self.form = "chat" if api == "chat" else "text"
        abilities = {
            "messages": api == "chat",
            "tools": api == "chat",
            "token_ids": api == "completions" and self._server.token_ids,
            "top_k": self._server.top_k,
        }
        self.supports = frozenset(["temperature", "top_p", "seed", "stop", *filter(abilities.get, abilities)])
        super().__init__(**options)
        if server is None and self.url.startswith(str(self.default_url)):
            self._server = SERVERS["openai"]

    def describe(self) -> dict[str, object]:
        return {"api": self._api, "server": self._server_name, **super().describe()}

    def path(self) -> str:
        return _PATHS[self._api]

    def body(self, request: lp.Request) -> dict[str, Any]:
        server, length = self._server, request.output_tokens
        body: dict[str, Any] = {"model": self.model, "stream": self.stream}
        if self.stream:
            running = {"continuous_usage_stats": True} if server.running_usage else {}
            body["stream_options"] = {"include_usage": True, **running}
        if self._api == "chat":
            messages = request.messages or [{"role": "user", "content": request.prompt}]
            body |= {server.chat_limit: length, "messages": messages, "tools": request.tools}
        else:
            body |= {"max_tokens": length, "prompt": request.prompt}
        if length and not request.tools:  # a tool call has to be free to end
            body["ignore_eos"] = server.ignore_eos or None
            # A minimum would also override the stop sequences.
            body["min_tokens"] = length if server.min_tokens and not request.stop else None
            if self._server_name == "transformers":
                body["generation_config"] = json.dumps({"min_new_tokens": length})
        sampling = {name: getattr(request, name) for name in ("temperature", "top_p", "top_k", "seed")}
        return body | sampling | {"stop": request.stop or None}

    def read_event(self, data: bytes, reply: lp.Reply) -> bool:
        if len(data) < 16 and data.strip() == b"[DONE]":
            reply.finish()
            return True
        _events.read(data, reply, self.error_message)
        return False

    def read_body(self, data: bytes, reply: lp.Reply) -> None:
        if _events.read(data, reply, self.error_message):
            reply.finish()
        else:
            reply.fail(f"the reply has no choices: {self.error_message(json.loads(data))}")


def _check(option: str, value: object, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise lp.ConfigError(f"unknown {option} {value!r}; choose from: {', '.join(known)}")
