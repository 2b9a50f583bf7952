"""What a backend tells ``discover`` about the server behind a URL."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, TypeVar

from attrs import field, frozen

T = TypeVar("T")
Asking = Generator[str, Any, T]
"""Yields paths to GET, receives each answer's JSON or None, and returns what they showed."""


def _text(value: object) -> str | None:
    return value[:200] if isinstance(value, str) and value else None


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 2**32 else None


def _texts(values: Sequence[object]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(_text, values))))


@frozen(kw_only=True)
class Route:
    """How to reach a service at a URL."""

    path: str = ""
    """What the URL lacks, such as "/v1"."""
    apis: Sequence[str] = ()
    """The values of the option ``api`` to try, in order."""
    better_backend: str | None = None
    """A backend that measures this server better, to take unless the user has chosen."""


@frozen(kw_only=True)
class ServerInfo:
    """What a server says of itself. A value of the wrong type is taken as unknown."""

    kind: str | None = field(default=None, converter=_text)
    version: str | None = field(default=None, converter=_text)
    slots: int | None = field(default=None, converter=_count)
    """The most requests that it runs at once."""
    context_tokens: int | None = field(default=None, converter=_count)
    model_names: tuple[str, ...] = field(default=(), converter=_texts)
    """Names that may lead to the model's tokenizer: hub ids, or folders."""
    setup_requests: tuple[str, ...] = ()
    """The requests that ``discover`` sent."""

    def describe(self) -> Mapping[str, object]:
        facts = {name: getattr(self, name) for name in ("kind", "version", "slots", "context_tokens")}
        return {name: value for name, value in facts.items() if value is not None}
