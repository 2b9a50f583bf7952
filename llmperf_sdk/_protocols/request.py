"""One request, in no service's terms."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from attrs import field, frozen

from llmperf_sdk._errors import ConfigError, check_amount, check_count
from llmperf_sdk._protocols.constraint import Constraint

Message = Mapping[str, Any]
_NO_WAIT = 0.0


def _stops(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    return (stop,) if isinstance(stop, str) else tuple(stop) if stop else ()


@frozen
class Request:
    """What to ask of the model: a ``prompt`` or chat ``messages``. A setting left at None is not sent."""

    prompt: str | Sequence[int] | None = None
    """Text, or token ids for a backend that takes them. A chat backend sends text as one user message."""
    output_tokens: int | None = field(default=None, kw_only=True)
    """The length to ask for. It is forced where the server allows that, and a limit elsewhere."""
    messages: Sequence[Message] | None = field(default=None, kw_only=True)
    prompt_tokens: int | None = field(default=None, kw_only=True)
    """The prompt's length, if the workload knows it. It is checked against the server's count."""
    temperature: float | None = field(default=None, kw_only=True)
    top_p: float | None = field(default=None, kw_only=True)
    top_k: int | None = field(default=None, kw_only=True)
    seed: int | None = field(default=None, kw_only=True)
    stop: tuple[str, ...] = field(default=(), converter=_stops, kw_only=True)
    tools: Sequence[Mapping[str, Any]] | None = field(default=None, kw_only=True)
    """Tool definitions, in OpenAI's form."""
    extra_body: Mapping[str, Any] | None = field(default=None, kw_only=True, repr=False)
    """Fields to add to the body as they are. None as a value removes a field."""
    constraint: Constraint | None = field(default=None, kw_only=True)
    token_detail: bool = field(default=False, kw_only=True)
    """Keep each token's id, text and logprob, as far as the backend gives them."""
    label: str | None = field(default=None, kw_only=True)
    """A name to summarize by."""
    at: float | None = field(default=None, kw_only=True)
    """Seconds on a trace's own timeline, for the load ``Replay``."""
    intended_cached_tokens: int | None = field(default=None, kw_only=True)
    """How much of the prompt's start an earlier request had on purpose."""
    follow_ups: Sequence["Request"] = field(default=(), kw_only=True)
    """Later turns of a conversation. Each holds only what is new, and is sent after all that came before
    it, the model's real replies included."""
    think_time: float = field(default=_NO_WAIT, kw_only=True)
    """For a later turn: seconds to wait after the reply before it."""

    def __attrs_post_init__(self) -> None:
        if (self.prompt is None) == (self.messages is None):
            raise ConfigError("a request takes either a prompt or messages")
        if self.messages is not None:
            if not self.messages or not all(isinstance(m, Mapping) and "role" in m for m in self.messages):
                raise ConfigError('messages must be a list of objects, each with a "role"')
        elif not isinstance(self.prompt, str) and not _is_token_ids(self.prompt):
            raise ConfigError(f"a prompt must be text or a list of token ids, not {self.prompt!r:.60}")
        self._check_numbers()
        if self.constraint is not None and not isinstance(self.constraint, Constraint):
            raise ConfigError(f"constraint must be a Constraint, not {type(self.constraint).__name__}")
        if self.label is not None and not isinstance(self.label, str):
            raise ConfigError(f"a label must be text, not {self.label!r}")
        if self.follow_ups and not all(isinstance(t, Request) and not t.follow_ups for t in self.follow_ups):
            raise ConfigError("follow_ups must be a list of requests that have none of their own")
        if self.stop and not all(isinstance(stop, str) and stop for stop in self.stop):
            raise ConfigError(f"stop sequences must be non-empty text, not {self.stop!r}")
        if self.extra_body is not None and not isinstance(self.extra_body, Mapping):
            raise ConfigError(f"extra_body must be a mapping, not {type(self.extra_body).__name__}")

    def _check_numbers(self) -> None:
        """Spelled out, since a run may make ten thousand requests a second."""
        if self.output_tokens is not None:
            check_count("output_tokens", self.output_tokens)
        if self.prompt_tokens is not None:
            check_count("prompt_tokens", self.prompt_tokens, 0)
        if self.intended_cached_tokens is not None:
            check_count("intended_cached_tokens", self.intended_cached_tokens, 0)
        if self.top_k is not None:
            check_count("top_k", self.top_k, -1)
        if self.temperature is not None:
            check_amount("temperature", self.temperature, zero=True)
        if self.top_p is not None:
            check_amount("top_p", self.top_p, zero=True)
        if self.at is not None:
            check_amount("at", self.at, zero=True)
        if self.think_time is not _NO_WAIT and self.think_time is not None:
            check_amount("think_time", self.think_time, zero=True)


def _is_token_ids(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and set(map(type, prompt)) == {int}


def prompt_json(request: Request) -> bytes:
    try:
        return msgspec.json.encode(request.messages or request.prompt, enc_hook=dict)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"a prompt must be valid Unicode text or JSON: {error}") from None
