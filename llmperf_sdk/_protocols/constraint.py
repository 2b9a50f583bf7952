"""What a reply must look like, and whether one does."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

from attrs import field, frozen

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._protocols.gbnf import as_pattern
from llmperf_sdk._protocols.repeats import check_size

Kind = Literal["regex", "json_schema", "choice", "grammar"]
KINDS: tuple[Kind, ...] = ("regex", "json_schema", "choice", "grammar")
Conformance = Literal["conforms", "cut", "violates", "unchecked"]

_MATCH_SECONDS = 0.25
_LONG_PATTERN = 200
_JSON = r"""(?(DEFINE)
    (?P<string>"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+")
    (?P<member>\s*(?&string)\s*:(?&value))
    (?P<value>\s*(?:(?&string)|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null
        |\[(?:(?&value)(?:,(?&value))*|\s*)\]|\{(?:(?&member)(?:,(?&member))*|\s*)\})\s*))(?&value)"""
_OPENERS = {"object": "{", "array": "[", "string": '"'}


def _choices(choice: Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(choice, str | Mapping) or not isinstance(choice, Iterable | None):
        raise ConfigError("choice takes a list of texts")
    return None if choice is None else tuple(choice)


@frozen(kw_only=True)
class Constraint:
    """One of: a regular expression for the whole reply, a JSON schema, a list of choices, or a GBNF grammar.

    Each backend translates or refuses it. Every reply is checked here too, since some servers ignore it.
    """

    regex: str | None = None
    json_schema: Mapping[str, Any] | None = field(default=None, hash=False)
    choice: tuple[str, ...] | None = field(default=None, converter=_choices)
    grammar: str | None = None

    def __attrs_post_init__(self) -> None:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ConfigError(f"a constraint takes exactly one of: {', '.join(KINDS)}")
        if self.choice is not None and not (self.choice and all(isinstance(c, str) for c in self.choice)):
            raise ConfigError("choice takes a list of texts")
        if self.json_schema is not None:
            self._fits_schema  # noqa: B018  (a bad schema is refused now)
        self._pattern  # noqa: B018

    @property
    def kind(self) -> Kind:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @cached_property
    def _pattern(self) -> Any:
        import regex

        if self.json_schema is not None:
            return regex.compile(_JSON, regex.VERBOSE)
        source = self.regex if self.grammar is None else self.grammar
        if self.choice is not None:
            source = "|".join(map(regex.escape, self.choice))
        if not isinstance(source, str):
            raise ConfigError(f"a {self.kind} must be text, not {type(source).__name__}")
        pattern = source if self.grammar is None else as_pattern(source)
        check_size(self.kind, pattern)
        try:
            compiled = regex.compile(pattern)
            # To search for a long literal, the library makes tables in cubic time, which no timeout stops.
            # With an alternative, even one that never matches, it does without them.
            return compiled if len(pattern) < _LONG_PATTERN else regex.compile(f"(?!)|{pattern}")
        except Exception as error:  # odd flags and escapes raise more than regex.error
            raise ConfigError(f"the {self.kind} is not valid: {error}") from None

    @cached_property
    def _fits_schema(self) -> Callable[[Any], bool]:
        import jsonschema
        import referencing

        if not isinstance(self.json_schema, Mapping):
            raise ConfigError(f"a JSON schema must be a mapping, not {type(self.json_schema).__name__}")
        schema = dict(self.json_schema)
        if not isinstance(schema.get("$schema", ""), str):
            raise ConfigError("the JSON schema is not valid: $schema must be text")
        try:
            validator = jsonschema.validators.validator_for(schema)
            validator.check_schema(schema)
            # With a registry of its own, a reference to another address is never fetched.
            return validator(schema, registry=referencing.Registry()).is_valid
        except jsonschema.SchemaError as error:
            raise ConfigError(f"the JSON schema is not valid: {error.message}") from None
        except (ValueError, OverflowError, RecursionError) as error:  # from an address, a pattern, its depth
            raise ConfigError(f"the JSON schema is not valid: {error}") from None


def judge(constraint: Constraint, text: str, *, stopped_short: bool) -> Conformance:
    """A reply is "cut" if a limit stopped it, and it could still have been completed."""
    try:
        if constraint.json_schema is not None:
            return _judge_json(constraint, constraint.json_schema, text, stopped_short)
        if constraint._pattern.fullmatch(text, timeout=_MATCH_SECONDS):
            return "conforms"
        return "cut" if stopped_short and _could_go_on(constraint, text) else "violates"
    except Exception:  # too slow a pattern, too deep a reply, or a reference that leads nowhere
        return "unchecked"


def _judge_json(
    constraint: Constraint, schema: Mapping[str, Any], text: str, stopped_short: bool
) -> Conformance:
    def refuse(name: str) -> None:
        raise ValueError(name)

    try:
        value = json.loads(text, parse_constant=refuse)
    except ValueError:
        opens_right = _OPENERS.get(str(schema.get("type")), text.lstrip()[:1]).startswith(text.lstrip()[:1])
        return "cut" if stopped_short and opens_right and _could_go_on(constraint, text) else "violates"
    return "conforms" if constraint._fits_schema(value) else "violates"


def _could_go_on(constraint: Constraint, text: str) -> bool:
    # The limit may have fallen inside a character.
    return bool(
        constraint._pattern.fullmatch(text.removesuffix("\ufffd"), partial=True, timeout=_MATCH_SECONDS)
    )
