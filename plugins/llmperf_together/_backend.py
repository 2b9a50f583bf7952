"""Where Together differs from OpenAI."""

from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

import llmperf_sdk as lp
from llmperf_openai import OpenAIBackend

_APIS = ("chat", "completions", "embeddings", "rerank")
_SETTINGS = ("temperature", "top_p", "top_k", "seed", "stop", "token_detail")


class _Token(msgspec.Struct, gc=False):
    id: int | None = None
    text: str | None = None
    logprob: float | None = None
    special: bool | None = None


class _Delta(msgspec.Struct, gc=False):
    token_id: int | None = None
    content: Any = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct, gc=False):
    text: str | None = None
    delta: _Delta | None = None
    logprobs: float | dict[str, Any] | None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    token: _Token | None = None
    finish_reason: str | None = None


_decode = msgspec.json.Decoder(_Chunk).decode


class TogetherBackend(OpenAIBackend):
    """Sends requests to Together AI, which has no way to force the output length.

    Args:
        api: "chat", "completions", "embeddings" or "rerank".
    """

    name = "together"
    metric_names = {}  # noqa: RUF012
    overload_statuses = (429, 503, 529)
    default_url = "https://api.together.ai/v1"
    url_variable = "TOGETHER_BASE_URL"
    key_variable = "TOGETHER_API_KEY"

    def __init__(
        self, *, api: Literal["chat", "completions", "embeddings", "rerank"] = "chat", **options: Any
    ) -> None:
        if api not in _APIS:
            raise lp.ConfigError(f"unknown api {api!r}; choose from: {', '.join(_APIS)}")
        if options.pop("server", None) is not None:
            raise lp.ConfigError("the together backend takes no server option")
        self._chat = api == "chat"
        chat_only = ("messages", "tools", "json_schema") if self._chat else ()
        self.supports = frozenset(
            ["documents"] if api in ("embeddings", "rerank") else [*_SETTINGS, *chat_only]
        )
        super().__init__(api=api, server=None, **options)
        # Together's old client has /v1 in the base URL and its new one does not, and they share the variable.
        self._prefix = "" if urlsplit(self.url).path.strip("/") else "/v1"
        self.models_path = f"{self._prefix}/models"

    def path(self) -> str:
        return self._prefix + super().path()

    def body(self, request: lp.Request) -> dict[str, Any]:
        # Usage comes unasked, and logprobs is a number on both routes.
        logprobs = 1 if request.token_detail else None
        return super().body(request) | {"stream_options": None, "logprobs": logprobs, "top_logprobs": None}

    def read_event(self, data: bytes, reply: lp.Reply) -> bool:
        detailed = reply.request.token_detail
        if (self._chat and not detailed) or self.task != "generate" or data.strip() == b"[DONE]":
            return super().read_event(data, reply)
        chunk = _decode(data)
        choice, token = (chunk.choices or [_Choice()])[0], chunk.token
        delta = choice.delta or _Delta()
        # Logprobs in lists are OpenAI's form, which the base class reads.
        if detailed and not isinstance(choice.logprobs, dict):
            if token:
                reply.token(id=token.id, text=token.text, logprob=token.logprob, special=token.special)
            elif delta.token_id is not None or choice.logprobs is not None:
                text = delta.reasoning or delta.reasoning_content or choice.text or delta.content
                reply.token(id=delta.token_id, text=text, logprob=choice.logprobs)
        only_in_token = token and token.text and not (choice.text or choice.delta)
        if chunk.finish_reason or only_in_token or (token and token.special):
            data = _as_openai(data, chunk)
        return super().read_event(data, reply)


def _as_openai(data: bytes, chunk: _Chunk) -> bytes:
    """Return the event with its token and finish reason moved into the choice. Special tokens are blanked."""
    event = msgspec.json.decode(data)
    choice = (event.get("choices") or [{}])[0]
    choice["finish_reason"] = choice.get("finish_reason") or chunk.finish_reason
    if chunk.token and chunk.token.special:
        choice |= {"text": "", "delta": None}
    elif chunk.token and not (choice.get("text") or choice.get("delta")):
        choice["text"] = chunk.token.text
    return msgspec.json.encode(event | {"choices": [choice]})
