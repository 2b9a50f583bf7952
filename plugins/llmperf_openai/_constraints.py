"""The fields in which servers take a constraint."""

import json
import re
from collections.abc import Callable
from typing import Any

from llmperf_sdk.types import BaseConstraint

Fields = dict[str, Any]
Translation = Callable[[BaseConstraint], Fields]

# re.escape also escapes spaces and more, which some servers' engines refuse.
_SPECIAL = re.compile(r"[\\.^$*+?()\[\]{}|]")


def response_format(constraint: BaseConstraint) -> Fields:
    return {"response_format": {"type": "json_schema", "json_schema": _named(constraint)}}


def text_format(constraint: BaseConstraint) -> Fields:
    return {"text": {"format": {"type": "json_schema", **_named(constraint)}}}


def schema_object(constraint: BaseConstraint) -> Fields:
    return {"json_schema": constraint.json_schema}


def schema_text(constraint: BaseConstraint) -> Fields:
    return {"json_schema": json.dumps(constraint.json_schema, default=dict)}


def structured_outputs(constraint: BaseConstraint) -> Fields:
    return {"structured_outputs": {constraint.kind: getattr(constraint, constraint.kind)}}


def regex(constraint: BaseConstraint) -> Fields:
    if constraint.choice is None:
        return {"regex": constraint.regex}
    options = "|".join(_SPECIAL.sub(r"\\\g<0>", text) for text in constraint.choice)
    return {"regex": f"({options})"}


def ebnf(constraint: BaseConstraint) -> Fields:
    return {"ebnf": constraint.grammar}


def grammar(constraint: BaseConstraint) -> Fields:
    if constraint.choice is None:
        return {"grammar": constraint.grammar}
    return {"grammar": "root ::= " + " | ".join(map(_literal, constraint.choice))}


def _literal(text: str) -> str:
    return '"' + "".join(f"\\x{ord(c):02X}" if c < " " or c in '"\\' else c for c in text) + '"'


def _named(constraint: BaseConstraint) -> Fields:
    # Without strict, OpenAI takes the schema only as a hint.
    return {"name": "reply", "schema": constraint.json_schema, "strict": True}
