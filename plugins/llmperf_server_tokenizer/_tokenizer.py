"""The tokenizing routes of vLLM, SGLang, llama.cpp and TGI."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from operator import index
from typing import Any

import llmperf_sdk as lp
from llmperf_server_tokenizer._client import NO_ROUTE, Client, HTTPStatusError, Verify

_TEXT_FIELD = {"llama.cpp": "content", "sglang": "prompt", "tgi": "inputs", "vllm": "prompt"}
_CHAT_FIELDS = ("tools", "add_generation_prompt", "continue_final_message", "chat_template")
_PROBE = "Hello"
_MAX_CACHED_CHARS = 64


class ServerTokenizer:
    """Tokenizes through a server's routes. ``url`` may end in /v1.

    Creating one sends a request, to check that the server can tokenize.

    Args:
        server: "vllm", "sglang", "llama.cpp" or "tgi". By default its answer tells.
        model: for a server that has several.
        verify: False, a file or folder of certificates, or an ``ssl.SSLContext``.
        proxy: a proxy's URL. If None, the environment's, but never for a server on this machine.
        timeout: seconds to wait for the server, at each step of a request.
    """

    def __init__(
        self,
        url: str,
        *,
        server: str | None = None,
        model: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        verify: Verify = True,
        proxy: str | None = None,
        timeout: float = 30,
    ) -> None:
        if server not in (None, *_TEXT_FIELD):
            raise lp.ConfigError(f"unknown server {server!r}; choose from: {', '.join(_TEXT_FIELD)}")
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise lp.ConfigError(f"timeout must be a number above 0, not {timeout!r}")
        self._client = Client(url, api_key, headers or {}, verify, proxy, timeout)
        self.mask = self._client.mask
        self._model = {"model": model} if model else {}
        self.name = f"server:{self._client.root}"
        answer = self._probe(server)
        self._server = server or _kind_of(answer)
        self._added = _added_by_tgi(answer) if self._server == "tgi" else (0, 0)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a worker's copy: what the probes found, but not the cache."""
        return {name: value for name, value in vars(self).items() if name != "_encode_word"}

    def encode(self, text: str) -> Sequence[int]:
        if not text:
            return []
        if len(text) <= _MAX_CACHED_CHARS:
            return list(self._encode_word(text))
        return self._tokenize(text, special=False)

    def encode_prompt(self, text: str) -> Sequence[int]:
        return self._tokenize(text, special=True)

    def encode_chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Sequence[int] | None:
        return self._tokenize_chat(messages, **options) if self._has_template else None

    def decode(self, ids: Sequence[int]) -> str:
        if not self._decodes:
            raise lp.ConfigError(f"{self.name} has no /detokenize route, so it cannot turn ids into text")
        return self._detokenize(ids)

    def describe(self) -> dict[str, object]:
        return {"server": self._server, **self._model}

    def __repr__(self) -> str:
        return f"<tokenizer {self.name}>"

    def _probe(self, server: str | None) -> Any:
        """Return the answer to a test request. Each server reads its own text field and ignores the rest."""
        body = dict.fromkeys([_TEXT_FIELD[server]] if server else _TEXT_FIELD.values(), _PROBE)
        try:
            answer, ids = self._client.post("/tokenize", self._model | body, lambda got: (got, _ids(got)))
        except HTTPStatusError as error:
            if error.status not in NO_ROUTE:
                raise
            raise lp.ConfigError(
                f"{error}. Check the URL and model. Only vLLM, SGLang, llama.cpp and TGI tokenize; "
                "other servers need the model's tokenizer files"
            ) from None
        if not ids or (server and _TEXT_FIELD[server] != _TEXT_FIELD[_kind_of(answer)]):
            raise lp.ConfigError(
                f"{self._client.root} does not tokenize as {server or 'any known server'} does"
            )
        return answer

    def _tokenize(self, text: str, *, special: bool) -> list[int]:
        body: dict[str, object] = {**self._model, _TEXT_FIELD[self._server]: text}
        if self._server != "tgi":
            body["add_special" if self._server == "llama.cpp" else "add_special_tokens"] = special
        ids = self._client.post("/tokenize", body, _ids)
        before, after = self._added
        return ids if special else ids[before : len(ids) - after]

    def _tokenize_chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> list[int]:
        body: dict[str, Any] = {**self._model, "messages": [dict(message) for message in messages]}
        body |= {name: options.pop(name) for name in _CHAT_FIELDS if name in options}
        if options:
            body["chat_template_kwargs"] = options
        if self._server == "llama.cpp":
            prompt = self._client.post("/apply-template", body, lambda got: _text(got["prompt"]))
            return self._tokenize(prompt, special=True)  # it takes the template's BOS out, and adds its own
        if self._server == "tgi":
            return self._client.post("/chat_tokenize", body, lambda got: _ids(got["tokenize_response"]))
        return self._client.post("/tokenize", body, _ids)

    def _detokenize(self, ids: Sequence[int]) -> str:
        def read(answer: Any) -> str:
            return _text(
                next((answer[name] for name in ("content", "prompt", "text") if name in answer), None)
            )

        return self._client.post("/detokenize", {**self._model, "tokens": list(map(int, ids))}, read)

    @cached_property
    def _encode_word(self) -> Callable[[str], tuple[int, ...]]:
        return lru_cache(65536)(lambda text: tuple(self._tokenize(text, special=False)))

    @cached_property
    def _has_template(self) -> bool:
        try:
            return bool(self._tokenize_chat([{"role": "user", "content": _PROBE}]))
        except HTTPStatusError as error:
            if error.status in (400, 422, *NO_ROUTE):  # a base model, or an older server
                return False
            raise

    @cached_property
    def _decodes(self) -> bool:
        try:
            return self._server != "tgi" and bool(self._detokenize(self.encode(_PROBE)))
        except HTTPStatusError as error:
            if error.status in NO_ROUTE:
                return False
            raise


def _kind_of(answer: Any) -> str:
    """Return which server gave this answer. SGLang counts as vLLM, since their routes are the same."""
    if isinstance(answer, list):
        return "tgi"
    return "vllm" if "count" in answer else "llama.cpp"


def _ids(answer: Any) -> list[int]:
    tokens = [token["id"] for token in answer] if isinstance(answer, list) else answer["tokens"]
    return list(map(index, tokens))


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _added_by_tgi(tokens: list[dict[str, Any]]) -> tuple[int, int]:
    """Return how many special tokens TGI adds before and after any text. They have empty spans."""
    own = [at for at, token in enumerate(tokens) if token.get("start") != token.get("stop")]
    if not own:
        raise lp.ConfigError(
            "this TGI server does not say which tokens it adds; use the model's tokenizer files"
        )
    return own[0], len(tokens) - 1 - own[-1]
