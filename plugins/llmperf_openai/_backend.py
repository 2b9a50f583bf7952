"""The chat, completions, responses, embeddings and rerank routes."""

import json
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Literal
from urllib.parse import urlsplit

from attrs import evolve

import llmperf_sdk as lp
from llmperf_openai import _events, _identity, _plain, _pooling, _responses, _responses_input, _timings
from llmperf_openai._identity import context_of, is_provider, server_of
from llmperf_openai._servers import METRIC_NAMES, SERVERS, UNKNOWN, Dialect, as_rewritten, at_least
from llmperf_sdk.http import Asking, HTTPBackend, PlainEvents, Route, ServerInfo

_OPENAI_URL = "https://api.openai.com/v1"
_MIN_RESPONSES_TOKENS = 16
_PATHS = {
    "chat": "/chat/completions",
    "completions": "/completions",
    "responses": "/responses",
    "embeddings": "/embeddings",
    "rerank": "/rerank",
}
_TASKS: dict[str, Literal["embed", "rerank"]] = {"embeddings": "embed", "rerank": "rerank"}
_LOGPROBS: dict[str, dict[str, Any]] = {
    "chat": {"logprobs": True, "top_logprobs": 1},
    "completions": {"logprobs": 1},  # to llama.cpp, 0 means none
    "responses": {"include": ["message.output_text.logprobs"], "top_logprobs": 1},
}


class OpenAIBackend(HTTPBackend):
    """Sends requests to OpenAI's API, or to a server that is compatible with it.

    A subclass that sets ``supports`` before calling ``__init__`` keeps its own value.

    Args:
        api: "chat", "completions", "responses", "embeddings" or "rerank".
        server: which server it is, such as "vllm". The output length is forced where that server allows it.
            "auto" asks at the start of each run. With None or "none", only OpenAI's own fields are sent.
        cache: False avoids the prefix cache, on a server that has a way to.
        encoding_format: for embeddings, "float" or the smaller "base64". By default the server chooses.
    """

    name = "openai"
    metric_names = METRIC_NAMES
    repeating_labels = ("tp_rank", "pp_rank", "moe_ep_rank", "priority")  # SGLang's
    overload_statuses: ClassVar[tuple[int, ...]] = (429, 498, 529)
    routes = tuple(_PATHS.values())
    models_path: str | None = "/models"
    default_url: str | None = _OPENAI_URL
    url_variable: str | None = "OPENAI_BASE_URL"
    key_variable: str | None = "OPENAI_API_KEY"

    def __init__(
        self,
        *,
        api: Literal["chat", "completions", "responses", "embeddings", "rerank"] = "chat",
        server: str | None = "auto",
        cache: bool = True,
        encoding_format: Literal["float", "base64"] | None = None,
        **options: Any,
    ) -> None:
        _check("api", api, _PATHS)
        if server is not None:
            _check("server", server, [*SERVERS, "auto", "none"])
        if not isinstance(cache, bool):
            raise lp.ConfigError(f"cache must be True or False, not {type(cache).__name__}")
        if encoding_format is not None:
            _check("encoding_format", encoding_format, ["float", "base64"])
            _check("api for encoding_format", api, ["embeddings"])
        if api in _TASKS and options.setdefault("stream", False):
            raise lp.ConfigError(f"the {api} route does not stream")
        self.task, self._encoding_format = _TASKS.get(api, "generate"), encoding_format
        self._extra_body = options.get("extra_body")
        self._api, self._cache, self._own_supports = api, cache, self.supports
        self._server_name = server if server in SERVERS else None
        self._use(SERVERS.get(server or "", UNKNOWN)[api])
        self.form = "chat" if api in ("chat", "responses") else "text"
        super().__init__(**options)
        self._is_openai_url = _is_openai(self.url)
        if self._server_name not in (None, "openai") and options.get("url") is None and _is_openai(self.url):
            raise lp.ConfigError(
                f"server={server!r} needs a url, such as http://127.0.0.1:8000/v1; "
                "without one, the requests would go to OpenAI"
            )
        if self._server_name is None and self._is_openai_url:
            self._dialect = SERVERS["openai"][api]
        is_at_home = urlsplit(self.url).netloc == urlsplit(self.default_url or "").netloc
        self._will_ask = server == "auto" and not (is_at_home or is_provider(self.url))
        if not self._will_ask:
            self._check_cache_option()

    def _use(self, dialect: Dialect) -> None:
        abilities = {
            "messages": self._api in ("chat", "responses"),
            "tools": self._api in ("chat", "responses"),
            "documents": self._api in _TASKS,
            "token_ids": self._api in ("completions", "embeddings") and dialect.token_ids,
            "token_detail": dialect.logprobs,
            "is_repeat": dialect.cache_field,
        }
        self._dialect = dialect
        self.supports = self._own_supports or frozenset(
            [*dialect.settings, *dialect.constraints, *filter(abilities.get, abilities)]
        )

    def _check_cache_option(self) -> None:
        if not self._cache and not self._dialect.cache_field:
            capable = ", ".join(name for name, routes in SERVERS.items() if routes[self._api].cache_field)
            raise lp.ConfigError(
                f"cache=False with api={self._api!r} needs the openai backend, "
                f"with server set to one of: {capable}"
            )

    def optional_lookups(self) -> Mapping[str, Callable[[Any], None]]:
        return {self.models_path: self._identify} if self._will_ask and self.models_path else {}

    def _identify(self, listing: Any) -> None:
        if name := server_of(listing, self.model):
            self._server_name = name
            self._use(at_least(UNKNOWN[self._api], SERVERS[name][self._api]))
        self.context_tokens = context_of(listing, self.model) or self.context_tokens
        self._check_cache_option()

    def find_route(self) -> Asking[Route | None]:
        return _identity.find_route(self.url)

    def read_server_info(self) -> Asking[ServerInfo]:
        return _identity.read_server_info(self.url, self.model)

    def describe(self) -> dict[str, object]:
        cache = {} if self._cache else {"cache": False}
        vectors = {"encoding_format": self._encoding_format or "float"} if self._api == "embeddings" else {}
        return {"api": self._api, "server": self._server_name, **cache, **vectors, **super().describe()}

    def with_defaults(self, request: lp.Request) -> lp.Request:
        request = super().with_defaults(request)
        if request.tools and self._dialect.rewrites_tools:
            return evolve(request, tools=list(map(as_rewritten, request.tools)))
        return request

    def path(self) -> str:
        return _PATHS[self._api]

    def body(self, request: lp.Request) -> dict[str, Any]:
        dialect = self._dialect
        if self._api in _TASKS:
            return {"model": self.model, **_pooling.body(self._api, request, self._encoding_format)}
        body = {"model": self.model, "stream": self.stream, **self._input(request), **self._length(request)}
        if self.stream and self._api != "responses":
            running = {"continuous_usage_stats": True} if dialect.running_usage else {}
            body["stream_options"] = {"include_usage": True, **running}
        if request.constraint and (translate := dialect.constraints.get(request.constraint.kind)):
            body |= translate(request.constraint)
        if request.token_detail:
            body |= _LOGPROBS[self._api] | {"return_token_ids": dialect.return_token_ids or None}
        if dialect.cache_field == "cache_salt":
            body["cache_salt"] = request.cache_salt if self._cache else secrets.token_hex(16)
        elif dialect.cache_field and (request.is_repeat or not self._cache):
            body["cache_prompt"] = False
        body["temperature"], body["top_p"], body["top_k"] = request.temperature, request.top_p, request.top_k
        if request.top_k in (0, -1) and dialect.no_top_k is not None:
            body["top_k"] = dialect.no_top_k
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
        if length and length < _MIN_RESPONSES_TOKENS and self._is_openai_url and self._api == "responses":
            raise lp.ConfigError(
                f"OpenAI's Responses API needs output_tokens of {_MIN_RESPONSES_TOKENS} or more"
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
        if self.task != "generate":
            raise ValueError("it is no JSON object")
        done = len(data) < 16 and data.strip() == b"[DONE]"
        if self._api == "responses":  # its proper end is an event of its own
            return done or _responses.read_event(data, reply, self.error_message)
        if done:
            reply.finish()
        else:
            _events.read(data, reply, self.error_message)
        return done

    def plain_events(self, events: Sequence[bytes], reply: lp.Reply) -> PlainEvents | None:
        return None if self._api == "responses" or self._api in _TASKS else _plain.read(events, reply)

    def read_body(self, data: bytes, reply: lp.Reply) -> None:
        if self._api in _TASKS:
            wanted = _pooling.results_wanted(self._api, reply.request, self._extra_body)
            _pooling.read(data, reply, wanted, self.error_message)
        elif self._api == "responses":
            _responses.read_body(data, reply, self.error_message)
        elif _events.read(data, reply, self.error_message):
            reply.finish()
        else:
            reply.fail(f"the reply has no choices: {self.error_message(json.loads(data))}")


def _is_openai(url: str) -> bool:
    return (urlsplit(url).hostname or "").removesuffix(".").endswith(".openai.com")


def _check(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise lp.ConfigError(f"unknown {option} {value!r}; choose from: {', '.join(choices)}")
