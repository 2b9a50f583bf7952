"""Chooses a tokenizer that counts as the server does."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from llmperf_sdk._core.errors import ConfigError, LLMPerfError
from llmperf_sdk._core.protocols import Tokenizer
from llmperf_sdk._discovery.approximate import ApproximateTokenizer
from llmperf_sdk._discovery.probes import Prober
from llmperf_sdk._prompts.counting import PromptCounter
from llmperf_sdk._prompts.writer import exact_prompt
from llmperf_sdk._registry import get_tokenizer
from llmperf_sdk.http._server_info import ServerInfo

GREETING = "Hello"
# Tokenizers differ most in digits, code, rare words and other scripts.
_TELLING = (
    "In 2031, 48750 quokkas' self.items[0] was na\u00efve; \u4e16\u754c \u043f\u0440\u0438\u0432\u0435\u0442"
)
_HUB_ID = re.compile(r"(?:hf\.co/)?(\w[\w.-]*/\w[\w.-]*?)(?:-GGUF)?(?::[\w.-]+)?", re.ASCII | re.IGNORECASE)
_OPENAI_MODEL = re.compile(r"(gpt-|o\d|text-embedding-)[\w.-]*", re.ASCII)
_WORDS = "simulated"
_PROSE_TOKENS = 200


def choose_tokenizer(prober: Prober, info: ServerInfo, url: str, options: Mapping[str, Any]) -> Tokenizer:
    """Return the model's tokenizer if it agrees with the server, or else the server's, or an estimate."""
    if prober.count(GREETING) is None:
        for served in _from_server(url, options, prober):
            return served
        raise ConfigError("the server neither counts prompts nor tokenizes; name the model's tokenizer")
    same_text = None
    for tokenizer in _by_name(info.model_names):
        if _differences(prober, tokenizer, bare=False) == {0}:
            return tokenizer
        if len(added := _differences(prober, tokenizer, bare=True)) == 1 and min(added) >= 0:
            same_text = same_text or ApproximateTokenizer(tokenizer, added.pop(), 1.0)
    for tokenizer in _from_server(url, options, prober):
        if _differences(prober, tokenizer, bare=False) == {0}:
            return tokenizer
    return same_text or _fitted(prober, info)


def _by_name(names: Sequence[str]) -> Iterator[Tokenizer]:
    for name in dict.fromkeys(filter(None, map(_tokenizer_name, names))):
        with suppress(LLMPerfError):
            yield get_tokenizer(name)


def _tokenizer_name(model: str) -> str | None:
    """Return where a model's tokenizer may be. The server chose the text, so it cannot name a plugin."""
    with suppress(OSError, ValueError):
        if Path(model).is_absolute() and Path(model, "tokenizer.json").is_file():
            return model
    if match := _HUB_ID.fullmatch(model):
        return match[1]
    if _OPENAI_MODEL.fullmatch(model):
        return f"tiktoken:{model}"
    return model if model == _WORDS else None


def _from_server(url: str, options: Mapping[str, Any], prober: Prober) -> Iterator[Tokenizer]:
    prober.also_sent.append("POST /tokenize, to try the server's own tokenizer")
    access = {
        name: options[name] for name in ("model", "api_key", "headers", "verify", "proxy") if name in options
    }
    with suppress(LLMPerfError):
        yield get_tokenizer(f"server:{url}", **access)


def _differences(prober: Prober, tokenizer: Tokenizer, *, bare: bool) -> set[int]:
    """Return how many more tokens the server counts in each probe. It is empty if the tokenizer fails."""
    backend, texts = prober.backend, (GREETING, _TELLING)
    form, task = getattr(backend, "form", "text"), getattr(backend, "task", "generate")
    as_sent = getattr(backend, "with_defaults", lambda request: request)
    theirs = [prober.count(text) or 0 for text in texts]
    try:
        count = PromptCounter(tokenizer, form, task, bare=bare)  # type: ignore[arg-type]
        return {n - count(as_sent(prober.request(text))) for n, text in zip(theirs, texts, strict=True)}
    except LLMPerfError:
        return set()


def _fitted(prober: Prober, info: ServerInfo) -> Tokenizer:
    words, fewest = get_tokenizer(_WORDS), prober.count(GREETING) or 0
    size = max(8, min(_PROSE_TOKENS, (info.context_tokens or 10**6) // 8))
    scale = ((prober.count(exact_prompt(words, size, seed=0)) or 0) - fewest) / (size - 1)
    if scale < 0.2:
        raise ConfigError("the server's counts do not follow the prompt's length; name the model's tokenizer")
    return ApproximateTokenizer(words, max(0, round(fewest - scale)), round(scale, 3))
