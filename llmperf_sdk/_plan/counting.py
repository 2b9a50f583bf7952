"""How long a prompt is, as bare text or as the model sees it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._protocols import Context, Finding, Form, Request, Tokenizer
from llmperf_sdk._protocols.abilities import EncodesChats, EncodesPrompts
from llmperf_sdk._protocols.request import Message

Count = Literal["model", "text", "server"]
COUNTS = ("model", "text", "server")


def check_tokenizer(tokenizer: object) -> None:
    # Asking the protocol takes longer than making a short prompt.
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


class PromptCounter:
    """Counts prompts that a backend sends in one form."""

    def __init__(self, tokenizer: Tokenizer, form: Form, *, bare: bool = False) -> None:
        self._tokenizer = tokenizer
        self._form = form
        self._encode_chat = None
        self.encode = tokenizer.encode
        if not bare and isinstance(tokenizer, EncodesChats):
            self._encode_chat = tokenizer.encode_chat
        if not bare and isinstance(tokenizer, EncodesPrompts):
            self.encode = tokenizer.encode_prompt
        self.added = 0
        """What the server adds to every prompt, where it was asked."""

    def __call__(self, prompt: str | Sequence[int] | None, messages: Sequence[Message] | None = None) -> int:
        if isinstance(prompt, str):
            if self._form == "text":
                return len(self.encode(prompt)) + self.added
            messages = [{"role": "user", "content": prompt}]
        if messages is None:
            return len(prompt or ())
        if self._encode_chat and (ids := self._encode_chat(messages)) is not None:
            return len(ids)
        return sum(len(self._tokenizer.encode(message_text(message))) for message in messages) + self.added

    @property
    def knows_template(self) -> bool:
        probe = [{"role": "user", "content": "Hello"}]
        return self._encode_chat is not None and self._encode_chat(probe) is not None


def counter_for(
    tokenizer: Tokenizer, count: Count, context: Context, probes: Sequence[Request] = ()
) -> PromptCounter:
    """With count="server", the ``probes`` are sent. They must be shaped like the measured prompts."""
    counter = PromptCounter(tokenizer, context.form, bare=count != "model")
    if count == "server":
        seen = [(context.count_on_server(probe), probe) for probe in probes]
        model = PromptCounter(tokenizer, context.form)
        # A confirmed template is better than a constant, since it shows how the text joins it.
        with suppress(ConfigError):  # it may refuse messages that the server's takes
            if seen and all(found == model(probe.prompt, probe.messages) for found, probe in seen):
                return model
        added = {found - counter(probe.prompt, probe.messages) for found, probe in seen}
        if len(added) != 1 or min(added) < 0:
            raise ConfigError(
                f"the server does not count text as the tokenizer {tokenizer.name} does (it found "
                f"{' and '.join(f'{n:+}' for n in sorted(added))} tokens in two prompts); use the model's own"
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
