"""What the core knows of a constraint on the output. ``_constraints`` compiles and checks it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from attrs import field, frozen

from llmperf_sdk._core.errors import ConfigError

ConstraintKind = Literal["regex", "json_schema", "choice", "grammar"]
CONSTRAINT_KINDS: tuple[ConstraintKind, ...] = ("regex", "json_schema", "choice", "grammar")
Conformance = Literal["conforms", "cut", "violates", "unchecked"]


def _choices(choice: Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(choice, str | Mapping) or not isinstance(choice, Iterable | None):
        raise ConfigError("choice takes a list of texts")
    return None if choice is None else tuple(choice)


@frozen(kw_only=True)
class BaseConstraint(ABC):
    """The type of ``request.constraint``, and the base of ``Constraint``. Exactly one field is set."""

    regex: str | None = None
    json_schema: Mapping[str, Any] | None = field(default=None, hash=False)
    choice: tuple[str, ...] | None = field(default=None, converter=_choices)
    grammar: str | None = None

    @property
    def kind(self) -> ConstraintKind:
        """The name of the field that is set."""
        return next(kind for kind in CONSTRAINT_KINDS if getattr(self, kind) is not None)

    @abstractmethod
    def check(self, text: str, *, stopped_short: bool = False) -> Conformance:
        """Tell whether a reply conforms. It is "cut" if a limit stopped it while it could be completed."""
