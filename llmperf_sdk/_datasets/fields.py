"""Maps a row's keys to the fields of Request, and converts its values."""

import json
import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from llmperf_sdk._constraints.constraint import Constraint
from llmperf_sdk._core.errors import ConfigError, build
from llmperf_sdk._core.request import REQUEST_FIELDS
from llmperf_sdk._datasets.layouts import REPLY_NAMES, as_messages
from llmperf_sdk._datasets.table import Cells, WantedColumns
from llmperf_sdk._datasets.values import (
    by_alias,
    decimal,
    flag,
    is_missing,
    native,
    nested,
    plain_name,
    token_count,
    whole,
)

_CHAT_NAMES = "messages conversation conversations chat"
_ALIASES = {
    "prompt": "text input inputs question instruction query text_input input_text prompt_text user_prompt "
    f"prompt_token_ids input_ids {_CHAT_NAMES}",
    "system": "system_prompt system_message",
    **{name: about.aliases for name, about in REQUEST_FIELDS.items() if about.in_files},
}
_FIELDS = by_alias(_ALIASES) | {"turns": "prompt"} | dict.fromkeys(REPLY_NAMES, "reply")
_SPELLINGS = {plain_name(name): name for field, more in _ALIASES.items() for name in [field, *more.split()]}
_CHATS = set(_CHAT_NAMES.split())
_IGNORED_KEYS = re.compile(
    r"(.*[\W_])?(id|uuid)|idx|index|unnamed.*|#|no\.?|row|name|title|notes?|comments?|source|category|tags?"
    r"|remarks?|lang|language|meta|metadata|model|stream"
    r"|subset|split|cluster|references?|ground_truth|__index_level_\d+__",
    re.IGNORECASE,
)
_CHAT_CELL = re.compile(r'\s*\[\s*\{\s*"(role|from|content|value)"')
_SPREADSHEET_ERROR = re.compile(r"#(NAME\?|N/A|(VALUE|REF|NUM|NULL|SPILL|ERROR|DIV/0)!)")
_BATCH_FIELDS = {
    **dict.fromkeys(("prompt", "messages", "input"), "prompt"),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "output_tokens"),
    **{name: name for name in ("temperature", "top_p", "top_k", "seed", "stop", "tools")},
    "instructions": "system",
}
_BATCH_DROPPED = ("model", "stream", "stream_options")
_REMEDY = "name the prompt's column with column= (--column), which ignores unknown ones"


def columns_for(column: str | None) -> WantedColumns:
    if column is None:
        return WantedColumns(_FIELDS, "prompt", f"a prompt or messages column; {_REMEDY}")
    others = {name: field for name, field in _FIELDS.items() if field != "prompt"}
    return WantedColumns(others | {plain_name(column): "prompt"}, "prompt", f"the column {column!r}")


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
    """Return a row's values by field name. "prompt" holds text, token ids or messages.

    ``strict`` refuses every unknown key, and not only a near miss of a known one.
    """
    fields = _typed(row, _names(tuple(row), column, strict))
    if "prompt" not in fields:
        wanted = f"{column!r}" if column else "prompt or messages"
        remedy = "" if column else f"; fill it in, or {_REMEDY}"
        raise ConfigError(
            f"this row has no {wanted}, or an empty or NA one, among {list(row)!r:.200}{remedy}"
        )
    if column and isinstance(row, Cells) and _CHAT_CELL.match(str(fields["prompt"])):
        fields["prompt"] = nested(column, fields["prompt"])
    return fields | {"prompt": as_messages(fields["prompt"])}


@lru_cache(256)
def _names(keys: tuple[Any, ...], column: str | None, strict: bool) -> dict[Any, str]:
    known = columns_for(column).fields
    names = {key: known[plain_name(key)] for key in keys if plain_name(key) in known}
    if column is None and list(names.values()).count("prompt") > 1:  # turns may describe another key
        names = {key: field for key, field in names.items() if plain_name(key) != "turns"}
    for key in keys:
        if column is None and plain_name(key) not in known and not _IGNORED_KEYS.fullmatch(str(key)):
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
        if (value := _read_value(row, key, field, value)) is None:
            continue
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


def _read_value(row: Mapping[Any, Any], key: str, field: str, value: Any) -> Any:
    """Return a row's value as the type that its field has, or None if it marks a missing one."""
    kind = REQUEST_FIELDS[field].in_files if field in REQUEST_FIELDS and field != "prompt" else None
    is_text = kind in (None, "text", "stop")
    if not is_text and is_missing(value):
        return None
    if is_text and isinstance(row, Cells) and not isinstance(value, list):
        value = str(value)  # a workbook may hold it as a number
        if _SPREADSHEET_ERROR.fullmatch(value):
            raise ConfigError(f"{key} is the spreadsheet's error {value}; mend the cell")
    match kind:
        case None if plain_name(key) in _CHATS:
            return nested(key, value)
        case "tokens":
            return token_count(key, value)
        case "whole":
            return whole(key, value)
        case "decimal":
            has_semicolons = getattr(row, "delimiter", "") == ";"
            return decimal(key, value, dot_may_group=field == "at" and has_semicolons)
        case "flag":
            return flag(key, value)
        case "json":
            return nested(key, value)
        case "constraint":
            return _constraint(json.dumps(nested(key, value)))
        case "stop" if isinstance(row, Cells) and value.startswith('["'):
            return nested(key, value)
        case "text" if isinstance(value, str | int | float):
            return normalize("NFC", str(value).strip())
    return value


@lru_cache(256)
def _constraint(spelled: str) -> Constraint:
    """Build a constraint from JSON.

    It is cached, since rows tend to share a few and checking a schema takes milliseconds.
    """
    if not isinstance(kinds := json.loads(spelled), dict):
        raise ConfigError('constraint must be an object, like {"regex": "yes|no"}')
    return build("constraint", Constraint, **kinds)
