"""Rewrites the rows of well-known datasets, whose prompt is not one key's value, as ordinary rows."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from llmperf_sdk._core.errors import ConfigError, check_depth
from llmperf_sdk._datasets.table import Cells
from llmperf_sdk._datasets.values import native, nested, plain_name

REPLY_NAMES = ("completion", "response", "output", "answer")
"""The keys of a recorded reply. A row that has several gives the first."""
_INPUT_NAMES = ("input", "context")
_BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def ordinary_row(row: Mapping[Any, Any], column: str | None) -> tuple[dict[Any, Any], str | None]:
    """Return a copy of the row with its prompt under one key, and apart from it the recorded reply."""
    result = copy(row) if isinstance(row, Cells) else dict(row)
    keys = {plain_name(key): key for key in row}
    if column is None:
        _check_not_lengths(result, keys)
        _join_input(result, keys)
        _unwrap_bfcl(result)
    reply_keys = [keys[name] for name in REPLY_NAMES if name in keys and name != plain_name(column)]
    replies = [_reply_text(result.pop(key), in_table=isinstance(row, Cells)) for key in reply_keys]
    if "turns" in keys:
        _read_turns(result, keys["turns"])
    return result, next(filter(None, replies), None)


def has_input(row: Mapping[Any, Any]) -> bool:
    """Tell whether a row has the text that an instruction refers to."""
    return any(plain_name(key) in _INPUT_NAMES and _text(row, key) for key in row)


def as_messages(turns: Any) -> Any:
    """Return a list of texts, such as MT-Bench's turns, as a user's messages, and anything else as it is."""
    if isinstance(turns, list | tuple) and turns and all(isinstance(turn, str) for turn in turns):
        return [{"from": "user", "value": turn} for turn in turns]
    return turns


def _text(row: Mapping[Any, Any], key: Any) -> str:
    value = native(row[key])
    is_text = isinstance(value, str | int | float) or isinstance(row, Cells)
    return str(value) if is_text and str(value).strip() else ""


def _check_not_lengths(row: dict[Any, Any], keys: Mapping[str, Any]) -> None:
    is_pair = isinstance(row, Cells) and "instruction" not in keys and {"input", "output"} <= keys.keys()
    if is_pair and all(_text(row, keys[name]).strip().isdigit() for name in ("input", "output")):
        raise ConfigError(
            "input and output are numbers, which may be lengths; replay lengths with Trace (--trace), or "
            "name the prompt's column with column= (--column)"
        )


def _join_input(row: dict[Any, Any], keys: Mapping[str, Any]) -> None:
    """Put Alpaca's input, or Dolly's context, after the instruction."""
    if "instruction" not in keys or not isinstance(row[keys["instruction"]], str):
        return
    parts = [keys[name] for name in ("instruction", *_INPUT_NAMES) if name in keys]
    parts = [key for key in parts if not isinstance(native(row[key]), list | tuple | Mapping)]
    prompt = "\n\n".join(filter(None, (_text(row, key) for key in parts)))
    if "text" in keys and "output" in keys:  # Alpaca on the Hub repeats the row there, with its answer
        parts.append(keys["text"])
    for key in parts:
        del row[key]
    row[keys["instruction"]] = prompt


def _unwrap_bfcl(row: dict[Any, Any]) -> None:
    """Read BFCL's own files, which have a list of messages for each turn, and bare functions."""
    match row:
        case {"question": [[*messages]], "function": [*functions]} if "tools" not in row:
            check_depth("function", functions)
            del row["function"]
            row["question"] = messages
            row["tools"] = [{"type": "function", "function": _json_schema(f)} for f in functions] or None


def _json_schema(value: Any) -> Any:
    """Return a BFCL function with JSON Schema's names for types in place of Python's."""
    if not isinstance(value, Mapping):
        return value
    return {
        key: _BFCL_TYPES.get(item, item) if key == "type" and isinstance(item, str) else _json_schema(item)
        for key, item in value.items()
    }


def _read_turns(row: dict[Any, Any], key: Any) -> None:
    turns = native(row.pop(key))
    if isinstance(turns, str) and turns.lstrip().startswith("["):
        turns = nested(key, turns)
    if isinstance(turns, list | tuple):  # and not the number of turns
        # Arena-Hard's turns have content and no role.
        row[key] = [t["content"] if isinstance(t, Mapping) and set(t) == {"content"} else t for t in turns]


def _reply_text(value: Any, *, in_table: bool) -> str | None:
    match native(value):
        case str(text) | [{"role": "assistant", "content": str(text)}]:
            return text
    return str(value) if in_table else None
