"""A request to a model, in no service's terms, and the table of its fields."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress
from operator import attrgetter, is_not
from typing import Any, Literal

import msgspec
from attrs import Attribute, field, fields, fields_dict, frozen

from llmperf_sdk._core.constraint import BaseConstraint
from llmperf_sdk._core.errors import ConfigError, check_amount, check_count, check_depth

Message = Mapping[str, Any]
MAX_TOKENS = 100_000_000


@frozen(kw_only=True)
class RequestField:
    """How the rest of the SDK treats one field of ``Request``."""

    check: Callable[[str, Any], object] | None = None
    """Takes the name and a value that was given, and raises ConfigError for a bad one."""
    in_files: Literal["tokens", "whole", "decimal", "flag", "json", "text", "stop", "constraint"] | None = (
        None
    )
    """How a dataset's value is read. With None, datasets cannot set it."""
    aliases: str = ""
    """Other names that datasets use for it, with spaces between them."""
    is_setting: bool = False
    """It can hold for a whole conversation, so ``amend`` sets it and a dataset row's later turns share it."""
    needs_support: bool = False
    """An HTTP backend refuses it, unless the backend's ``supports`` names it."""
    recorded_as: str | None = None
    """The field of ``RequestRecord`` that keeps it."""


def _about(**traits: Any) -> dict[str, RequestField]:
    return {"about": RequestField(**traits)}


def _stops(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    return (stop,) if isinstance(stop, str) else tuple(stop) if stop else ()


def _check_stops(name: str, stops: tuple[object, ...]) -> None:
    if not all(isinstance(stop, str) and stop for stop in stops):
        raise ConfigError(f"stop sequences must be non-empty text, not {stops!r}")


def _check_messages(name: str, messages: Sequence[object]) -> None:
    if not messages or not all(isinstance(message, Mapping) and "role" in message for message in messages):
        raise ConfigError('messages must be a list of objects, each with a "role"')
    check_depth(name, messages)


def _check_body(name: str, body: object) -> None:
    _is_a(Mapping, "a mapping")(name, body)
    check_depth(name, body)


def _check_follow_ups(name: str, turns: Sequence[object]) -> None:
    for number, turn in enumerate(turns, 2):
        if not isinstance(turn, Request) or turn.follow_ups:
            raise ConfigError("follow_ups must be a list of requests that have none of their own")
        if any(earlier >= number for earlier in turn.waits_for):
            raise ConfigError(f"turn {number} can wait only for earlier turns, not for {turn.waits_for}")


def _check_turn_numbers(name: str, numbers: object) -> None:
    if not isinstance(numbers, list | tuple):
        raise ConfigError(f"{name} must be a list of turn numbers, not {numbers!r:.60}")
    for number in numbers:
        check_count(f"a turn in {name}", number, 0)


def _check_texts(name: str, texts: object) -> None:
    if not isinstance(texts, list | tuple) or not set(map(type, texts)) <= {str}:
        raise ConfigError(f"{name} must be a list of texts, not {texts!r:.60}")


def _is_a(kind: type, wanted: str) -> Callable[[str, object], None]:
    def check(name: str, value: object) -> None:
        if not isinstance(value, kind):
            raise ConfigError(f"{name} must be {wanted}, not {type(value).__name__}")

    return check


def _keywords_after_prompt(_: type, attributes: "list[Attribute[Any]]") -> "list[Attribute[Any]]":
    return [attribute.evolve(kw_only=attribute.name != "prompt") for attribute in attributes]


_not_negative = partial(check_amount, zero=True)
_sampling = partial(_about, is_setting=True, needs_support=True)


@frozen(field_transformer=_keywords_after_prompt)
class Request:
    """What to ask of the model: a ``prompt`` or chat ``messages``. A setting left at None is not sent."""

    prompt: str | Sequence[int] | None = field(default=None, metadata=_about())
    """Text, or token ids for a backend that takes them. A chat backend sends text as one user message."""
    output_tokens: int | None = field(
        default=None,
        metadata=_about(
            check=partial(check_count, maximum=MAX_TOKENS),
            in_files="tokens",
            aliases="max_tokens max_completion_tokens max_output_tokens max_new_tokens completion_tokens "
            "output_length output_len expected_output_len output_tokens_count",
            is_setting=True,
            recorded_as="requested_output_tokens",
        ),
    )
    """The length to ask for. It is forced where the server allows that, and a limit elsewhere."""
    messages: Sequence[Message] | None = field(
        default=None, metadata=_about(check=_check_messages, needs_support=True)
    )
    """A chat, in OpenAI's form."""
    documents: Sequence[str] = field(
        default=(), metadata=_about(check=_check_texts, in_files="json", needs_support=True)
    )
    """For embeddings, more texts to embed with the prompt. For reranking, those to rank against it."""
    prompt_tokens: int | None = field(
        default=None,
        metadata=_about(
            check=partial(check_count, minimum=0, maximum=MAX_TOKENS),
            in_files="tokens",
            aliases="input_tokens input_length input_len prompt_len prompt_tokens_count",
            recorded_as="requested_prompt_tokens",
        ),
    )
    """The prompt's length with its documents, but no images. It is checked against the server's count."""
    model: str | None = field(
        default=None,
        metadata=_about(check=_is_a(str, "text"), in_files="text", is_setting=True, recorded_as="model"),
    )
    """The model or adapter for this request, in place of the backend's."""
    temperature: float | None = field(
        default=None, metadata=_sampling(check=_not_negative, in_files="decimal")
    )
    top_p: float | None = field(default=None, metadata=_sampling(check=_not_negative, in_files="decimal"))
    top_k: int | None = field(
        default=None, metadata=_sampling(check=partial(check_count, minimum=-1), in_files="whole")
    )
    seed: int | None = field(default=None, metadata=_sampling(in_files="whole"))
    """The server's seed for sampling."""
    stop: tuple[str, ...] = field(
        default=(),
        converter=_stops,
        metadata=_sampling(check=_check_stops, in_files="stop", aliases="stop_sequences"),
    )
    """Texts that end the reply."""
    tools: Sequence[Mapping[str, Any]] | None = field(
        default=None, metadata=_about(check=check_depth, in_files="json", is_setting=True, needs_support=True)
    )
    """Tool definitions, in OpenAI's form."""
    extra_body: Mapping[str, Any] | None = field(
        default=None, repr=False, metadata=_about(check=_check_body, in_files="json", is_setting=True)
    )
    """Fields to add to the body as they are. None as a value removes a field."""
    headers: Mapping[str, str] | None = field(
        default=None,
        repr=False,
        metadata=_about(check=_is_a(Mapping, "a mapping"), in_files="json", is_setting=True),
    )
    """HTTP headers for this request alone."""
    constraint: BaseConstraint | None = field(
        default=None,
        metadata=_about(check=_is_a(BaseConstraint, "a Constraint"), in_files="constraint", is_setting=True),
    )
    """A ``Constraint`` on the output."""
    token_detail: bool = field(
        default=False, metadata=_about(in_files="flag", is_setting=True, needs_support=True)
    )
    """Keep each token's id, text and logprob, as far as the backend gives them."""
    label: str | None = field(
        default=None,
        metadata=_about(check=_is_a(str, "text"), in_files="text", is_setting=True, recorded_as="label"),
    )
    """A name to summarize by."""
    at: float | None = field(default=None, metadata=_about(check=_not_negative, in_files="decimal"))
    """Seconds on a trace's own timeline, for the load ``Replay``.

    Under any load, a later turn that has it is sent no sooner after the first than that timeline says.
    """
    intended_cached_tokens: int | None = field(
        default=None,
        metadata=_about(
            check=partial(check_count, minimum=0), in_files="tokens", recorded_as="intended_cached_tokens"
        ),
    )
    """How many tokens at the prompt's start an earlier request had on purpose."""
    prefix_chars: int | None = field(
        default=None, metadata=_about(check=partial(check_count, minimum=0), in_files="whole")
    )
    """How many characters at the start of the prompt, or of the last message, other requests have too."""
    cache_salt: str | None = field(default=None, metadata=_about(check=_is_a(str, "text"), is_setting=True))
    """Requests share the server's prefix cache only if their salts are equal, where the server has salts."""
    is_repeat: bool = field(default=False, metadata=_about())
    """The workload has run out of new prompts, and so sends this one again. A backend avoids the cache."""
    follow_ups: Sequence["Request"] = field(
        default=(), metadata=_about(check=_check_follow_ups, in_files="json")
    )
    """The later turns of a conversation, numbered from 2. By default each follows the one before it."""
    think_time: float = field(default=0.0, metadata=_about(check=_not_negative, in_files="decimal"))
    """For a later turn: seconds from the last reply that it waits for until it is sent."""
    waits_for: Sequence[int] = field(default=(), metadata=_about(check=_check_turn_numbers, in_files="json"))
    """For a later turn: the earlier turns that must succeed first. Turns that wait for the same one fork.

    0 stands for the conversation's start.
    """
    send_history: bool = field(default=True, metadata=_about(in_files="flag"))
    """For a later turn: put the first turn that it waits for, and the real reply to that, in front of it."""
    opening: Sequence[str] = field(default=(), repr=False, metadata=_about(check=_check_texts))
    """For a later turn: texts to join in front of its prompt as it is sent. Turns hold shared ones once."""
    subagent: str | None = field(default=None, metadata=_about(check=_is_a(str, "text"), in_files="text"))
    """The subagent that sends this turn. Its turns are a conversation, begun by the one that it waits for."""
    skipped_turns: int = field(default=0, metadata=_about(check=partial(check_count, minimum=0)))
    """For a conversation that is joined midway: how many turns came before this one."""
    session: int | None = field(default=None, metadata=_about())
    """The number that all of a conversation's turns share, its subagents' too. The run sets it."""

    def __attrs_post_init__(self) -> None:
        if (self.prompt is None) == (self.messages is None):
            raise ConfigError("a request takes either a prompt or messages")
        if not isinstance(self.prompt, str | None) and not _is_token_ids(self.prompt):
            raise ConfigError(f"a prompt must be text or a list of token ids, not {self.prompt!r:.60}")
        values = _checked_values(self)
        for name, check in compress(_CHECKS, map(is_not, values, _CHECKED_DEFAULTS)):
            if (value := getattr(self, name)) is not None:
                check(name, value)


REQUEST_FIELDS: dict[str, RequestField] = {f.name: f.metadata["about"] for f in fields(Request)}
_CHECKS = [(name, about.check) for name, about in REQUEST_FIELDS.items() if about.check]
_checked_values = attrgetter(*(name for name, _ in _CHECKS))
_CHECKED_DEFAULTS = [fields_dict(Request)[name].default for name, _ in _CHECKS]


def _is_token_ids(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and set(map(type, prompt)) == {int}


def count_images(request: Request) -> int:
    """Return how many images a request's messages hold."""
    contents = (message.get("content") for message in request.messages or ())
    parts = (part for content in contents if isinstance(content, list | tuple) for part in content)
    return sum(isinstance(part, Mapping) and part.get("type") == "image_url" for part in parts)


def prompt_json(request: Request) -> bytes:
    """Return the prompt or the messages as JSON."""
    try:
        return msgspec.json.encode(request.messages or request.prompt, enc_hook=dict)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"a prompt must be valid Unicode text or JSON: {error}") from None
