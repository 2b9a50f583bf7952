"""Counts a workload's own requests, and pads them to exact lengths: ``Context.count`` and ``Context.fit``."""

from collections.abc import Callable
from functools import cached_property
from itertools import count

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError, check_count
from llmperf_sdk._core.protocols import Context
from llmperf_sdk._core.request import Request
from llmperf_sdk._prompts.counting import check_tokenizer, counter_for, message_text
from llmperf_sdk._prompts.lengths import check_length
from llmperf_sdk._prompts.writer import TextWriter


class RequestSizer:
    def __init__(self, context: Context) -> None:
        if context.tokenizer is None:
            raise ConfigError(
                "counting a prompt needs a tokenizer: give the workload a tokenizer attribute, or name one "
                "with get_workload(tokenizer=...) or --tokenizer"
            )
        check_tokenizer(context.tokenizer)
        self._context, self._tokenizer = context, context.tokenizer
        self._counter = counter_for(context.tokenizer, "model", context)
        self._numbers = count(context.share.first, context.share.step)

    def count(self, request: Request) -> int:
        if not isinstance(request, Request):
            raise ConfigError(f"count and fit take a Request, not {type(request).__name__}")
        return self._counter(self._context.as_sent(request))

    def fit(self, request: Request, tokens: int) -> Request:
        check_count("tokens", tokens)
        check_length(tokens)
        number, taken = next(self._numbers), self.count(request)
        if taken > tokens:
            raise ConfigError(
                f"a request of {taken} tokens, with the template, cannot be padded to {tokens}; "
                "context.count tells when to shorten it"
            )
        if taken < tokens:
            request = self._padded(request, tokens, taken, number)
        return evolve(request, prompt_tokens=tokens)

    @cached_property
    def _texts(self) -> TextWriter:
        return TextWriter(self._tokenizer, self._context.seed)

    def _padded(self, request: Request, tokens: int, taken: int, number: int) -> Request:
        if not isinstance(request.prompt, str | None):
            ids = self._tokenizer.encode(self._texts.bare(tokens - taken, number, "padding"))
            return evolve(request, prompt=[*request.prompt, *ids])
        own_text, with_text = _place_for_text(request)
        text = self._texts.write(
            tokens,
            number,
            lambda text: self.count(with_text(text)),
            taken,
            series="padding",
            first=not own_text,
        )
        return with_text(text)


def _place_for_text(request: Request) -> tuple[str, Callable[[str], Request]]:
    """Return the text that padding will follow, and a function that gives the request with a padding."""
    if isinstance(prompt := request.prompt, str):
        return prompt, lambda text: evolve(request, prompt=prompt + text)
    messages = list(request.messages or ())
    by_user = [n for n, message in enumerate(messages) if message["role"] == "user"]
    if not by_user:
        messages.append({"role": "user", "content": ""})
    last = by_user[-1] if by_user else len(messages) - 1
    content = messages[last].get("content") or ""

    def with_text(text: str) -> Request:
        longer = content + text if isinstance(content, str) else [*content, {"type": "text", "text": text}]
        return evolve(
            request, messages=[*messages[:last], {**messages[last], "content": longer}, *messages[last + 1 :]]
        )

    return message_text(messages[last]), with_text
