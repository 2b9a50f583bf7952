"""Compiles a constraint on the output, and checks replies against it."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from attrs import frozen

from llmperf_sdk._constraints.gbnf import as_pattern
from llmperf_sdk._constraints.repeats import check_size
from llmperf_sdk._core.constraint import CONSTRAINT_KINDS, BaseConstraint, Conformance
from llmperf_sdk._core.errors import ConfigError, check_depth

_MATCH_SECONDS = 0.25
_LONG_PATTERN = 200
_JSON = r"""(?(DEFINE)
    (?P<string>"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+")
    (?P<member>\s*(?&string)\s*:(?&value))
    (?P<value>\s*(?:(?&string)|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null
        |\[(?:(?&value)(?:,(?&value))*|\s*)\]|\{(?:(?&member)(?:,(?&member))*|\s*)\})\s*))(?&value)"""
_FIRST_CHARACTERS = {"object": "{", "array": "[", "string": '"'}


@frozen(kw_only=True)
class Constraint(BaseConstraint):
    """Limits the output to a regular expression, a JSON schema, a list of choices or a GBNF grammar.

    Each backend translates or refuses it. Every reply is checked here too, since some servers ignore it.
    """

    def __attrs_post_init__(self) -> None:
        if sum(getattr(self, kind) is not None for kind in CONSTRAINT_KINDS) != 1:
            raise ConfigError(f"a constraint takes exactly one of: {', '.join(CONSTRAINT_KINDS)}")
        if self.choice is not None and not (self.choice and all(isinstance(c, str) for c in self.choice)):
            raise ConfigError("choice takes a list of texts")
        if self.json_schema is not None:
            self._fits_schema  # noqa: B018  (a bad schema is refused now)
        self._pattern  # noqa: B018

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
        check_depth("the JSON schema", schema := dict(self.json_schema))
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

    def check(self, text: str, *, stopped_short: bool = False) -> Conformance:
        """Tell whether a reply conforms. It is "cut" if a limit stopped it while it could be completed."""
        try:
            if self.json_schema is not None:
                return self._check_json(str(self.json_schema.get("type")), text, stopped_short)
            if self._pattern.fullmatch(text, timeout=_MATCH_SECONDS):
                return "conforms"
            return "cut" if stopped_short and self._could_continue(text) else "violates"
        except Exception:  # too slow a pattern, too deep a reply, or a reference that leads nowhere
            return "unchecked"

    def _check_json(self, json_type: str, text: str, stopped_short: bool) -> Conformance:
        try:
            value = json.loads(text, parse_constant=_refuse_constant)
        except ValueError:
            first = text.lstrip()[:1]
            starts_as_type = _FIRST_CHARACTERS.get(json_type, first).startswith(first)
            return "cut" if stopped_short and starts_as_type and self._could_continue(text) else "violates"
        return "conforms" if self._fits_schema(value) else "violates"

    def _could_continue(self, text: str) -> bool:
        whole_characters = text.removesuffix("\ufffd")  # the limit may have fallen inside a character
        return bool(self._pattern.fullmatch(whole_characters, partial=True, timeout=_MATCH_SECONDS))


def _refuse_constant(name: str) -> None:
    """Raise ValueError, since NaN and Infinity are not JSON."""
    raise ValueError(name)
