"""Names a row's values as Request does."""

import json
import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from llmperf_sdk._errors import ConfigError, build
from llmperf_sdk._plan.recorded.table import Cells, Columns
from llmperf_sdk._plan.recorded.values import (
    by_alias,
    decimal,
    native,
    nested,
    plain_name,
    token_count,
    whole,
)
from llmperf_sdk._protocols.constraint import Constraint

_CHAT_NAMES = "messages conversation conversations chat"
_ALIASES = {
    "prompt": "text input inputs question instruction query text_input input_text prompt_text user_prompt "
    f"prompt_token_ids input_ids {_CHAT_NAMES}",
    "output_tokens": "max_tokens max_completion_tokens max_output_tokens max_new_tokens completion_tokens "
    "output_length output_len expected_output_len output_tokens_count",
    "prompt_tokens": "input_tokens input_length input_len prompt_len prompt_tokens_count",
    "system": "system_prompt system_message",
    "label": "",
    "stop": "stop_sequences",
    **dict.fromkeys("temperature top_p top_k seed tools extra_body constraint".split(), ""),
    **dict.fromkeys("at intended_cached_tokens think_time follow_ups".split(), ""),
}
_FIELDS = by_alias(_ALIASES)
_SPELLINGS = {plain_name(name): name for field, more in _ALIASES.items() for name in [field, *more.split()]}
_CHATS = set(_CHAT_NAMES.split())
_HARMLESS = re.compile(
    r"(.*[\W_])?(id|uuid)|idx|index|unnamed.*|#|no\.?|row|name|title|notes?|comments?|source|category|tags?"
    r"|remarks?|lang|language|meta|metadata|model|stream",
    re.IGNORECASE,
)
_CHAT_CELL = re.compile(r'\s*\[\s*\{\s*"(role|from|content|value)"')
_BATCH_FIELDS = {
    **dict.fromkeys(("prompt", "messages", "input"), "prompt"),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "output_tokens"),
    **{name: name for name in ("temperature", "top_p", "top_k", "seed", "stop", "tools")},
    "instructions": "system",
}
_BATCH_DROPPED = ("model", "stream", "stream_options")
_TOKENS = ("output_tokens", "prompt_tokens", "intended_cached_tokens")
_WHOLE = ("top_k", "seed")
_DECIMAL = ("temperature", "top_p", "at", "think_time")
_REMEDY = "name the prompt's column with column= (--column), which ignores unknown ones"


def columns_for(column: str | None) -> Columns:
    if column is None:
        return Columns(_FIELDS, "prompt", f"a prompt or messages column; {_REMEDY}")
    others = {name: field for name, field in _FIELDS.items() if field != "prompt"}
    return Columns(others | {plain_name(column): "prompt"}, "prompt", f"the column {column!r}")


def is_batch(row: Mapping[Any, Any]) -> bool:
    return isinstance(row.get("body"), Mapping) and ("custom_id" in row or "url" in row)


def batch_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    if not str(url := row.get("url") or "completions").rstrip("/").endswith(("completions", "responses")):
        raise ConfigError(f"a request to {url!r} generates no text; remove such rows")
    body = {key: value for key, value in row["body"].items() if value is not None}
    fields = _typed(body, {key: _BATCH_FIELDS[key] for key in body if key in _BATCH_FIELDS})
    extra = {key: body[key] for key in body if key not in _BATCH_FIELDS and key not in _BATCH_DROPPED}
    if "prompt" not in fields:
        raise ConfigError("the body has no prompt or messages")
    return fields | {"extra_body": extra or None}


def row_fields(row: Mapping[Any, Any], column: str | None, *, strict: bool) -> dict[str, Any]:
    """The field "prompt" holds text, token ids or messages. ``strict`` refuses every unknown key."""
    fields = _typed(row, _names(tuple(row), column, strict))
    if "prompt" not in fields:
        wanted = f"{column!r}" if column else "prompt or messages"
        remedy = "" if column else f"; fill it in, or {_REMEDY}"
        raise ConfigError(f"this row has no {wanted}, or an empty one, among {list(row)!r:.200}{remedy}")
    if column and isinstance(row, Cells) and _CHAT_CELL.match(str(fields["prompt"])):
        fields["prompt"] = nested(column, fields["prompt"])
    return fields


@lru_cache(256)
def _names(keys: tuple[Any, ...], column: str | None, strict: bool) -> dict[Any, str]:
    known = columns_for(column).fields
    names = {key: known[plain_name(key)] for key in keys if plain_name(key) in known}
    for key in keys:
        if column is None and key not in names and not _HARMLESS.fullmatch(str(key)):
            close = get_close_matches(plain_name(key), _SPELLINGS, n=1, cutoff=0.82)
            if close or strict:
                guess = f" (did you mean {_SPELLINGS[close[0]]!r}?)" if close else ""
                raise ConfigError(
                    f"unknown key or column {key!r}{guess}. Rename it, move it into extra_body to send it, "
                    f"or {_REMEDY}"
                )
    return names


def _typed(row: Mapping[Any, Any], names: Mapping[Any, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    keys: dict[str, str] = {}
    for key, field in names.items():
        if (value := native(row[key])) is None or (isinstance(value, str) and not value):
            continue
        if field in _TOKENS:
            value = token_count(key, value)
        elif field in _WHOLE:
            value = whole(key, value)
        elif field in _DECIMAL:
            value = decimal(key, value, dots_group=field == "at" and getattr(row, "delimiter", "") == ";")
        elif field in ("tools", "extra_body", "follow_ups") or plain_name(key) in _CHATS:
            value = nested(key, value)
        elif field == "constraint":
            value = _constraint(json.dumps(nested(key, value)))
        elif field == "stop" and isinstance(row, Cells):
            value = nested(key, value) if value.startswith('["') else value
        elif field == "label" and isinstance(value, str | int | float):
            value = normalize("NFC", str(value).strip())
        if fields.setdefault(field, value) != value:
            remedy = _REMEDY if field == "prompt" else "remove one"
            raise ConfigError(f"both {keys[field]!r} and {key!r} could be the {field}; {remedy}")
        keys[field] = key
    for field, kind in (("system", str), ("stop", str | list | tuple)):
        if not isinstance(fields.get(field, ""), kind):
            raise ConfigError(f"{keys[field]} must be text, not {fields[field]!r:.60}")
    for field in ("tools", "follow_ups"):
        items = fields.get(field, ())
        if not isinstance(items, list | tuple) or not all(isinstance(item, Mapping) for item in items):
            raise ConfigError(f"{keys[field]} must be a list of objects, not {items!r:.60}")
    return fields


@lru_cache(256)
def _constraint(spelled: str) -> Constraint:
    """Rows tend to share a few, and checking a schema takes milliseconds."""
    if not isinstance(kinds := json.loads(spelled), dict):
        raise ConfigError('constraint must be an object, like {"regex": "yes|no"}')
    return build("constraint", Constraint, **kinds)
