"""What a kept request body says about the prompt and the backend."""

from collections.abc import Sequence
from typing import Any

import msgspec

from llmperf_peers._files import Count
from llmperf_peers._records import known, shared_by


class _Part(msgspec.Struct):
    text: str | None = None


class _Message(msgspec.Struct):
    role: str = "user"
    content: str | list[_Part] | None = None

    def as_text(self) -> dict[str, str]:
        """Images and audio are left out: they are large, and no tokenizer counts them."""
        parts = self.content if isinstance(self.content, list) else [_Part(self.content)]
        return {"role": self.role, "content": "".join(part.text or "" for part in parts)}


class Body(msgspec.Struct):
    model: str | None = None
    stream: bool | None = None
    messages: list[_Message] | None = None
    prompt: str | list[Any] | None = None
    text_input: str | list[Any] | None = None
    inputs: Any = None
    max_tokens: Count | list[Count] | None = None
    max_completion_tokens: Count | None = None

    def fields(self) -> dict[str, Any]:
        """For a record."""
        prompt = single(self.prompt or self.text_input or self.inputs)
        return {
            "prompt": prompt if isinstance(prompt, str) else None,
            "messages": tuple(message.as_text() for message in self.messages) if self.messages else None,
            "requested_output_tokens": self.max_completion_tokens or single(self.max_tokens),
        }

    def backend(self) -> dict[str, Any]:
        api = "chat" if self.messages else "completions" if self.prompt else None
        form = "chat" if self.messages else "text"
        return {"name": api and "openai", "api": api, "model": self.model, "form": form}


def single(value: Any) -> Any:
    """A batch of one, or a tensor with one element, as that element. Of a larger one, None."""
    if isinstance(value, list):
        return value[0] if len(value) == 1 else None
    return value


def common(backends: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """What all the requests of a run agree on."""
    names = dict.fromkeys(name for backend in backends for name in backend)
    return known(**{name: shared_by(b[name] for b in backends if b.get(name) is not None) for name in names})
