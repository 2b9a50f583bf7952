"""The chat, completions and responses routes."""

import json
import secrets
from collections.abc import Collection, Mapping
from typing import Any, Literal

import llmperf_sdk as lp
from llmperf_openai import _events, _responses, _responses_input, _timings
from llmperf_openai._servers import METRIC_NAMES, SERVERS, UNKNOWN
from llmperf_sdk.http import HTTPBackend

_HOME = "https://api.openai.com/v1"
_LEAST_RESPONSE_LIMIT = 16
_PATHS = {"chat": "/chat/completions", "completions": "/completions", "responses": "/responses"}
_LOGPROBS: dict[str, dict[str, Any]] = {
    "chat": {"logprobs": True, "top_logprobs": 1},
    "completions": {"logprobs": 1},  # to llama.cpp, 0 means none
    "responses": {"include": ["message.output_text.logprobs"], "top_logprobs": 1},
}


class OpenAIBackend(HTTPBackend):
    """OpenAI and servers compatible with it. A subclass that sets ``supports`` first keeps its own.

    Args:
        api: "chat", "completions" or "responses".
        server: which server it is, such as "vllm". The output length is then forced where that server allows
            it. Without this, only fields that OpenAI accepts are sent.
        cache: False avoids the prefix cache, on a named server that has a way to.
    """

    name = "openai"
    metric_names = METRIC_NAMES
    models_path: str | None = "/models"
    default_url: str | None = _HOME
    url_variable: str | None = "OPENAI_BASE_URL"
    key_variable: str | None = "OPENAI_API_KEY"

    def __init__(
        self,
        *,
        api: Literal["chat", "completions", "responses"] = "chat",
        server: str | None = None,
        cache: bool = True,
        **options: Any,
    ) -> None:
        _check("api", api, _PATHS)
        if server is not None:
            _check("server", server, SERVERS)
        self._api, self._server_name, self._cache = api, server, cache
        self._dialect = dialect = (SERVERS[server] if server else UNKNOWN)[api]
        if not isinstance(cache, bool):
            raise lp.ConfigError(f"cache must be True or False, not {type(cache).__name__}")
        if not cache and not dialect.cache_field:
            able = ", ".join(name for name, routes in SERVERS.items() if routes[api].cache_field)
            raise lp.ConfigError(
                f"cache=False with api={api!r} needs the openai backend, and as server one of: {able}"
            )
        self.form = "text" if api == "completions" else "chat"
        abilities = {
            "messages": api != "completions",
            "tools": api != "completions",
            "token_ids": api == "completions" and dialect.token_ids,
            "token_detail": dialect.logprobs,
        }
        self.supports = self.supports or frozenset(
            [*dialect.settings, *dialect.constraints, *filter(abilities.get, abilities)]
        )
        super().__init__(**options)
        self._at_home = self.url.startswith(_HOME)
        if server is None and self._at_home:
            self._dialect = SERVERS["openai"][api]

    def describe(self) -> dict[str, object]:
        cache = {} if self._cache else {"cache": False}
        return {"api": self._api, "server": self._server_name, **cache, **super().describe()}

    def path(self) -> str:
        return _PATHS[self._api]

    def body(self, request: lp.Request) -> dict[str, Any]:
        dialect = self._dialect
        body = {"model": self.model, "stream": self.stream, **self._input(request), **self._length(request)}
        if self.stream and self._api != "responses":
            running = {"continuous_usage_stats": True} if dialect.running_usage else {}
            body["stream_options"] = {"include_usage": True, **running}
        if request.constraint and (translate := dialect.constraints.get(request.constraint.kind)):
            body |= translate(request.constraint)
        if request.token_detail:
            body |= _LOGPROBS[self._api] | {"return_token_ids": dialect.return_token_ids or None}
        if not self._cache:
            salted = dialect.cache_field == "cache_salt"
            body |= {"cache_salt": secrets.token_hex(16)} if salted else {"cache_prompt": False}
        body["temperature"], body["top_p"], body["top_k"] = request.temperature, request.top_p, request.top_k
        body["seed"], body["stop"] = request.seed, request.stop or None
        return body

    def _input(self, request: lp.Request) -> dict[str, Any]:
        if self._api == "completions":
            return {"prompt": request.prompt}
        if self._api == "responses":
            return {**_responses_input.fields(request), "store": False}
        return {
            "messages": request.messages or [{"role": "user", "content": request.prompt}],
            "tools": request.tools,
        }

    def _length(self, request: lp.Request) -> dict[str, Any]:
        dialect, length = self._dialect, request.output_tokens
        if length and length < _LEAST_RESPONSE_LIMIT and self._at_home and self._api == "responses":
            raise lp.ConfigError(
                f"OpenAI's Responses API needs output_tokens of {_LEAST_RESPONSE_LIMIT} or more"
            )
        fields: dict[str, Any] = {dialect.limit: length}
        if length and not (request.tools or request.constraint):  # these have to be free to end
            fields["ignore_eos"] = dialect.ignore_eos or None
            # A minimum would also override the stop sequences.
            fields["min_tokens"] = length if dialect.min_tokens and not request.stop else None
            if dialect.generation_config:
                fields["generation_config"] = json.dumps({"min_new_tokens": length})
        return fields

    def read_headers(self, headers: Mapping[str, str], reply: lp.Reply) -> None:
        if not self.stream:  # a stream's headers leave before the work is done
            _timings.read_header(headers, reply)

    def read_event(self, data: bytes, reply: lp.Reply) -> bool:
        done = len(data) < 16 and data.strip() == b"[DONE]"
        if self._api == "responses":  # its proper end is an event of its own
            return done or _responses.read_event(data, reply, self.error_message)
        if done:
            reply.finish()
        else:
            _events.read(data, reply, self.error_message)
        return done

    def read_body(self, data: bytes, reply: lp.Reply) -> None:
        if self._api == "responses":
            _responses.read_body(data, reply, self.error_message)
        elif _events.read(data, reply, self.error_message):
            reply.finish()
        else:
            reply.fail(f"the reply has no choices: {self.error_message(json.loads(data))}")


def _check(option: str, value: object, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise lp.ConfigError(f"unknown {option} {value!r}; choose from: {', '.join(known)}")
