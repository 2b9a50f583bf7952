"""What a kept request body says about the prompt and the backend."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from llmperf_peers._files import Count
from llmperf_peers._records import shared_by, without_none
from llmperf_sdk import readers


class _Part(msgspec.Struct):
    text: str | None = None


class _Message(msgspec.Struct):
    role: str = "user"
    content: str | list[_Part] | None = None

    def as_text(self) -> dict[str, str]:
        """Return the role and text. Images and audio are left out: they are large, and not tokenized."""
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
        """Return the fields of a record that the body supplies."""
        prompt = single(self.prompt or self.text_input or self.inputs)
        return {
            "prompt": prompt if isinstance(prompt, str) else None,
            "messages": tuple(message.as_text() for message in self.messages) if self.messages else None,
            "requested_output_tokens": self.max_completion_tokens or single(self.max_tokens),
        }

    def backend(self) -> dict[str, Any]:
        text_api = "completions" if self.prompt else None
        api, form = ("chat", "chat") if self.messages else (text_api, "text")
        return {"name": "openai" if api else None, "api": api, "model": self.model, "form": form}


def decoded(request: str) -> Any:
    """Return the JSON value of a kept request, or None if it is not JSON: no time depends on it."""
    try:
        return readers.fix_surrogates(json.loads(request))
    except ValueError:
        return None


def single(value: Any) -> Any:
    """Return the only element of a batch or tensor, or None if it has several. Return a scalar as it is."""
    if isinstance(value, list):
        return value[0] if len(value) == 1 else None
    return value


def common(backends: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the backend settings on which all the requests of a run agree."""
    names = dict.fromkeys(name for backend in backends for name in backend)
    shared = {name: shared_by(b[name] for b in backends if b.get(name) is not None) for name in names}
    return without_none(**shared)
