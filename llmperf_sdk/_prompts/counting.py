"""Counts a prompt's tokens, as bare text or as the model sees it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from llmperf_sdk._core.abilities import EncodesChats, EncodesPairs, EncodesPrompts
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import Context, Finding, Form, Task, Tokenizer
from llmperf_sdk._core.request import Message, Request
from llmperf_sdk._prompts.soundness import length_of

Count = Literal["model", "text", "server"]
COUNTS = ("model", "text", "server")
PROBE_OUTPUT_TOKENS = 16  # the least that OpenAI's Responses API takes
_TEMPLATE_FIELDS = (
    "add_generation_prompt",
    "chat_template",
    "continue_final_message",
    "documents",
    "reasoning_effort",
)


def check_tokenizer(tokenizer: object) -> None:
    # An isinstance check of the protocol takes longer than making a short prompt.
    if not (hasattr(tokenizer, "name") and all(getattr(tokenizer, f, None) for f in ("encode", "decode"))):
        raise ConfigError(
            f"a tokenizer needs name, encode and decode, and {tokenizer!r:.60} lacks one; "
            "get_tokenizer loads one by its name or folder"
        )


def message_text(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or "" for part in content if isinstance(part, dict))


def template_options(request: Request) -> dict[str, Any]:
    """Return what a server hands to the chat template besides the messages, as vLLM does."""
    extra = request.extra_body or {}
    given = {name: extra.get(name) for name in _TEMPLATE_FIELDS} | {
        "tools": extra.get("tools", request.tools) or None
    }
    options = {name: value for name, value in given.items() if value is not None}
    if "reasoning_effort" in options:
        options["enable_thinking"] = options["reasoning_effort"] != "none"
    own = extra.get("chat_template_kwargs")
    return options | (dict(own) if isinstance(own, Mapping) else {})


def takes_options(encode_chat: Callable[..., object], options: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(encode_chat).bind([], **options)
    except TypeError:
        return False
    return True


class OptionsNotTaken(ConfigError):
    """Raised where a tokenizer cannot count a prompt's tools or template options."""


class PromptCounter:
    """Counts prompts that a backend sends in one form."""

    def __init__(
        self, tokenizer: Tokenizer, form: Form, task: Task = "generate", *, bare: bool = False
    ) -> None:
        self._ranks = task == "rerank"
        self._encode_pair = (
            tokenizer.encode_pair if not bare and isinstance(tokenizer, EncodesPairs) else None
        )
        self._tokenizer = tokenizer
        self._form = form
        self._encode_chat = None
        self.encode = tokenizer.encode
        if not bare and isinstance(tokenizer, EncodesChats):
            self._encode_chat = tokenizer.encode_chat
        if not bare and isinstance(tokenizer, EncodesPrompts):
            self.encode = tokenizer.encode_prompt
        self.added = 0
        """The tokens that the server adds to every prompt, as measured for count="server"."""

    def __call__(self, request: Request) -> int:
        if self._ranks:
            return sum(self.count_pair(str(request.prompt), document) for document in request.documents)
        of_prompt = self.count(request.prompt, request.messages, template_options(request))
        return of_prompt + sum(map(self.count, request.documents))

    def count_pair(self, query: str, document: str) -> int:
        """Return what a reranker sees of a query and one document."""
        if self._encode_pair:
            return length_of(self._tokenizer, "encode_pair", self._encode_pair(query, document)) + self.added
        return self.count(query) + self.count(document) - self.added

    def ids(self, prompt: str, options: Mapping[str, Any]) -> Sequence[int]:
        """Return a prompt's tokens, as far as they are known here."""
        if self._form == "text":
            return self.encode(prompt)
        return self._chat_ids([{"role": "user", "content": prompt}], options) or self._tokenizer.encode(
            prompt
        )

    def count(
        self,
        prompt: str | Sequence[int] | None,
        messages: Sequence[Message] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> int:
        if isinstance(prompt, str):
            if self._form == "text":
                return length_of(self._tokenizer, "encode_prompt", self.encode(prompt)) + self.added
            messages = [{"role": "user", "content": prompt}]
        if messages is None:
            return len(prompt or ())
        if (ids := self._chat_ids(messages, options or {})) is not None:
            return length_of(self._tokenizer, "encode_chat", ids)
        return sum(len(self._tokenizer.encode(message_text(message))) for message in messages) + self.added

    def _chat_ids(self, messages: Sequence[Message], options: Mapping[str, Any]) -> Sequence[int] | None:
        if self._encode_chat is None:
            return None
        if not options or takes_options(self._encode_chat, options):
            return self._encode_chat(messages, **options)
        if not self.knows_template:
            return None
        raise OptionsNotTaken(
            f"the prompts have {', '.join(options)}, which the tokenizer {self._tokenizer.name} cannot "
            'count: its encode_chat takes no such keywords. Give it **options, or use count="server"'
        )

    @cached_property
    def knows_template(self) -> bool:
        probe = [{"role": "user", "content": "Hello"}]
        return self._encode_chat is not None and self._encode_chat(probe) is not None


def counter_for(
    tokenizer: Tokenizer, count: Count, context: Context, probes: Sequence[Request] = ()
) -> PromptCounter:
    """Return the counter for a ``count`` mode.

    With count="server", the ``probes`` are sent. They must be shaped like the measured prompts.
    """
    length_of(tokenizer, "encode", tokenizer.encode(""))
    counter = PromptCounter(tokenizer, context.form, context.task, bare=count != "model")
    if count == "server":
        seen = [(context.count_on_server(probe), probe) for probe in probes]
        model = PromptCounter(tokenizer, context.form, context.task)
        # A confirmed template is better than a constant, since it shows how the text joins it.
        with suppress(ConfigError):  # it may refuse messages that the server's takes
            if seen and all(found == model(context.as_sent(probe)) for found, probe in seen):
                return model
        added = {found - counter(probe) for found, probe in seen}
        if len(added) != 1 or min(added) < 0:
            differences = " and ".join(f"{n:+}" for n in sorted(added))
            raise ConfigError(
                f"the server does not count text as the tokenizer {tokenizer.name} does (its counts of two "
                f"prompts differed by {differences} tokens); use the model's own tokenizer"
            )
        counter.added = added.pop()
    elif count == "model" and context.form == "chat" and not counter.knows_template:
        context.report(
            Finding(
                "template_unknown",
                f"The tokenizer {tokenizer.name} has no chat template, so prompt lengths count the bare text "
                "and the model sees more.",
                'Use the model\'s own tokenizer, or count="server". count="text" says that this is intended.',
            )
        )
    return counter
