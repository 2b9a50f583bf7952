"""Gives a prediction's requests their lengths, and their places in the prefix cache, without tokenizing."""

from collections.abc import Callable
from functools import cached_property
from itertools import count, islice
from typing import NamedTuple

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import Context
from llmperf_sdk._core.request import Request, count_images
from llmperf_sdk._model.prefix_cache import BLOCK_TOKENS, PrefixCache, block_keys, usable_tokens
from llmperf_sdk._model.traits import Traits
from llmperf_sdk._prompts.counting import message_text

_BLOCK_CHARS = 80  # about a block's tokens
_AMPLE_CACHE_TOKENS = 5_000_000


class Prompt(NamedTuple):
    tokens: int
    output_tokens: int
    keys: list[int]
    block_tokens: float
    """How many tokens each key stands for."""
    shared_tokens: int | None
    """How many the workload says that earlier requests had."""
    first_tokens: int = 0


class Prompts:
    def __init__(self, traits: Traits, context: Context, are_generated: bool) -> None:
        """Generated prompts share only what they say that they share."""
        self._are_generated = are_generated
        self._caching, self._context = traits.caching, context
        self._room = traits.limits.kv_tokens
        self._cache = PrefixCache(self._room or _AMPLE_CACHE_TOKENS)
        self._new_keys = count()

    def of(self, request: Request) -> Prompt:
        tokens, ids = request.prompt_tokens or self._count(request), request.prompt
        is_alone = request.intended_cached_tokens is None and not request.follow_ups
        if not self._caching.has_prefix_cache or request.is_repeat or (self._are_generated and is_alone):
            return self._checked(request, Prompt(tokens, request.output_tokens or 0, [], BLOCK_TOKENS, None))
        text = (
            ids
            if isinstance(ids, str)
            else tuple(ids)
            if ids
            else "".join(map(message_text, request.messages or ()))
        )
        size = _BLOCK_CHARS if isinstance(text, str) else BLOCK_TOKENS
        keys = block_keys(text, size, (request.model, request.cache_salt))
        block_tokens = size * tokens / max(len(text), 1)
        shared = request.intended_cached_tokens
        return self._checked(request, Prompt(tokens, request.output_tokens or 0, keys, block_tokens, shared))

    def after(self, earlier: Prompt, turn: Request) -> Prompt:
        """Return a turn that carries an earlier prompt and its reply."""
        tokens = earlier.tokens + earlier.output_tokens + self._count(turn) + self._tokens_around_a_reply
        shared = earlier.tokens + earlier.output_tokens * self._caching.keeps_replies
        more = round((tokens - earlier.tokens) / earlier.block_tokens) * self._caching.has_prefix_cache
        keys = [*earlier.keys, *islice(self._new_keys, more)]
        prompt = Prompt(tokens, turn.output_tokens or 0, keys, earlier.block_tokens, shared, earlier.tokens)
        return self._checked(turn, prompt)

    def finder(self, prompt: Prompt) -> Callable[[], int]:
        """Return what stores a prompt in the cache, and tells how many of its tokens were there."""

        def find_cached() -> int:
            cached = self._cache.admit(prompt.keys) * prompt.block_tokens
            expected = prompt.first_tokens or prompt.shared_tokens or 0
            # Blocks of text place a prefix's end only roughly, so the workload's figure replaces a near one.
            if cached and abs(cached - expected) < 0.15 * expected + 2 * BLOCK_TOKENS:
                cached = prompt.shared_tokens or 0
            return max(
                usable_tokens(cached, prompt.tokens), min(self._caching.template_tokens, prompt.tokens - 1)
            )

        return find_cached

    def _count(self, request: Request) -> int:
        if self._context.tokenizer is None:
            raise ConfigError("a prediction needs each prompt's length; give the workload a tokenizer")
        return self._context.count(request)

    @cached_property
    def _tokens_around_a_reply(self) -> int:
        if self._context.form == "text":
            return 1
        user, reply = {"role": "user", "content": "a"}, {"role": "assistant", "content": "a"}
        return (
            self._count(Request(messages=[user, reply, user])) - 2 * self._count(Request(messages=[user])) - 1
        )

    def _checked(self, request: Request, prompt: Prompt) -> Prompt:
        if not prompt.output_tokens or request.stop or request.constraint:
            raise ConfigError(
                "a prediction needs output_tokens on each request, and no stop sequences or constraints"
            )
        if request.messages and count_images(request):
            raise ConfigError(
                "the model knows nothing of images, so it cannot predict requests that have them"
            )
        if self._room and prompt.tokens + prompt.output_tokens > self._room:
            needed = prompt.tokens + prompt.output_tokens
            raise ConfigError(
                f"a request needs {needed:,} tokens, and the server's KV cache holds {self._room:,}"
            )
        return prompt
