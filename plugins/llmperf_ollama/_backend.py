"""The routes /api/chat and /api/generate."""

from typing import Any, Literal

import llmperf_sdk as lp
from llmperf_ollama import _events, _host, _messages
from llmperf_sdk.http import Asking, HTTPBackend, Route, ServerInfo

_SAMPLING = ("temperature", "top_p", "top_k", "seed")


class OllamaBackend(HTTPBackend):
    """Sends requests to Ollama's native API.

    Args:
        api: "chat", or "generate" to send the prompt as it is, without a template.
    """

    name = "ollama"
    framing = "ndjson"
    routes = ("/api/generate", "/api/chat")
    models_path = "/api/tags"
    key_variable = "OLLAMA_API_KEY"

    def __init__(
        self, *, api: Literal["chat", "generate"] = "chat", url: str | None = None, **options: Any
    ) -> None:
        if api not in ("chat", "generate"):
            raise lp.ConfigError(f"unknown api {api!r}; choose from: chat, generate")
        self._api = api
        self.form = "chat" if api == "chat" else "text"
        chat_only = ("messages", "tools") if api == "chat" else ()
        self.supports = frozenset([*_SAMPLING, "stop", "token_detail", "json_schema", *chat_only])
        try:
            configured = _host.configured_url()
        except ValueError:
            if not url:
                raise lp.ConfigError("OLLAMA_HOST must be a host, host:port or URL") from None
            configured = None
        # The key from the environment goes to default_url's origin only, so that is never the local default.
        wants_cloud = str(url).startswith(_host.CLOUD)
        self.default_url = configured if configured and not wants_cloud else _host.CLOUD
        if url is None:
            url = configured or _host.LOCAL
        super().__init__(url=url, **options)

    def describe(self) -> dict[str, object]:
        return {"api": self._api, **super().describe()}

    def model_names(self, listing: Any) -> list[str]:
        return [model["name"] for model in listing["models"] or ()]

    def find_route(self) -> Asking[Route | None]:
        answer = yield "/api/version"
        return Route(apis=("chat", "generate")) if isinstance(answer, dict) and "version" in answer else None

    def read_server_info(self) -> Asking[ServerInfo]:
        about, running = (yield "/api/version"), (yield "/api/ps")
        models = running.get("models") if isinstance(running, dict) else None
        names = self.model, f"{self.model}:latest"
        loaded = [m for m in models if isinstance(m, dict) and m.get("name") in names] if models else []
        return ServerInfo(
            kind="ollama",
            version=about.get("version") if isinstance(about, dict) else None,
            context_tokens=loaded[0].get("context_length") if loaded else None,
            model_names=[self.model],
        )

    def path(self) -> str:
        return f"/api/{self._api}"

    def body(self, request: lp.Request) -> dict[str, Any]:
        options = {name: getattr(request, name) for name in _SAMPLING}
        options |= {"num_predict": request.output_tokens, "stop": request.stop or None}
        body = {
            "model": self.model,
            "stream": self.stream,
            # Otherwise a long prompt is cut to fit, under HTTP 200.
            "truncate": False,
            "shift": False,
            "options": {name: value for name, value in options.items() if value is not None},
            "format": request.constraint.json_schema if request.constraint else None,
            "logprobs": request.token_detail or None,
        }
        if self._api == "generate":
            if not request.prompt:
                raise lp.ConfigError("Ollama takes an empty prompt as a command to load the model")
            return body | {"prompt": request.prompt, "raw": True}
        messages = request.messages or [{"role": "user", "content": request.prompt}]
        return body | {"messages": _messages.translate(messages), "tools": request.tools}

    def read_event(self, data: bytes, reply: lp.Reply) -> bool:
        reader: _events.Reader = reply.state or _events.Reader(reply, self.error_message)
        reply.state = reader
        return reader.read(data)
