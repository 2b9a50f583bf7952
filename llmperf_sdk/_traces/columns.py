"""Finds the fields of a trace that has a row for each request, and reads its lengths and hash ids."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from llmperf_sdk._core.errors import ConfigError, check_choice, check_count
from llmperf_sdk._datasets.values import by_alias, is_missing, nested, plain_name, token_count, whole
from llmperf_sdk._traces.steps import Step
from llmperf_sdk._traces.time_units import SPELLINGS

Names = tuple[tuple[str, str], ...]
"""Fields, each with the user's own name for its column."""

_TIME_NAMES = ("timestamp", "time", "at", "arrival_time", "arrived_at")
_UNIT_ENDINGS = {ending: unit for unit, endings in SPELLINGS.items() for ending in endings.split()}
_UNITS = {
    plain_name(name + ending): unit
    for name in _TIME_NAMES
    for ending, unit in _UNIT_ENDINGS.items()
    if name + ending not in ("times", "timestamps", "arrival_times")  # plurals, which state no unit
}
_ALIASES = {
    "timestamp": " ".join([*_TIME_NAMES, *_UNITS]),
    "prompt_tokens": "input_length ContextTokens Request_tokens input_tokens num_prefill_tokens",
    "output_tokens": "output_length GeneratedTokens Response_tokens completion_tokens num_decode_tokens",
    "images": "NumImages",
    **dict.fromkeys(("hash_ids", "session_id", "delay", "chat_id", "parent_chat_id"), ""),
}
FIELDS = by_alias(_ALIASES)
EXPECTED = (
    "the columns of Vidur, Mooncake, Azure or BurstGPT, or timestamp, prompt_tokens and output_tokens; name "
    "others with columns= (--trace-column). Weka, TraceLab, Qwen-Bailian and OpenTelemetry files are read too"
)
_KINDS = {"inputlength": "Mooncake", "contexttokens": "Azure", "requesttokens": "BurstGPT"}


def checked_names(names: Mapping[str, str] | None) -> Names:
    given = {} if names is None else names
    if not isinstance(given, Mapping) or not all(isinstance(name, str) and name for name in given.values()):
        raise ConfigError('columns must map fields to the names in the file, like {"timestamp": "sent"}')
    for field in given:
        check_choice("field in columns", field, _ALIASES)
    return tuple(given.items())


@lru_cache(64)
def layout(keys: tuple[str, ...], names: Names) -> tuple[str, dict[str, str]]:
    """Return the trace format's name, and the key that holds each field."""
    named = {plain_name(name): field for field, name in names}
    known = {name: field for name, field in FIELDS.items() if field not in named.values()} | named
    has_bare_time = any(plain_name(key) in map(plain_name, _TIME_NAMES) for key in keys)
    found: dict[str, str] = {}
    for key in keys:
        name = plain_name(key)
        if has_bare_time and name in _UNITS and name not in named:  # time_ms beside a timestamp is a latency
            continue
        if (field := known.get(name)) and found.setdefault(field, key) != key:
            raise ConfigError(f"both {found[field]!r} and {key!r} could be the {field}; remove one")
    for field in ("prompt_tokens", "output_tokens"):
        if field not in found:
            raise lacking(field, keys)
    return _KINDS.get(plain_name(found["prompt_tokens"]), "plain"), found


def lacking(field: str, keys: tuple[str, ...]) -> ConfigError:
    return ConfigError(f"this row has no {field}, only {list(keys)!r:.200}; a trace needs {EXPECTED}")


@lru_cache(64)
def unit_in_name(key: str) -> str | None:
    """Return the unit that a column's name states, as timestamp_ms and "Sent (s)" do."""
    *before, last = re.findall(r"[^\W_]+", str(key).casefold()) or [""]
    return _UNITS.get(plain_name(key)) or (_UNIT_ENDINGS.get(last) if before else None)


def value_of(row: Mapping[str, Any], keys: Mapping[str, str], field: str) -> Any:
    """Return a row's value of an optional field, or None."""
    value = row[keys[field]] if field in keys else None
    return None if is_missing(value) else value


def step_of(where: str, row: Mapping[str, Any], keys: Mapping[str, str], block_tokens: int) -> Step:
    """Return a row's lengths and blocks, as a step that has no time yet."""
    step = Step(where, 0.0, _count(row, keys["prompt_tokens"]), _count(row, keys["output_tokens"]))
    if (ids := value_of(row, keys, "hash_ids")) is not None:
        set_blocks(step, ids if type(ids) is list else nested("hash_ids", ids), block_tokens)
    step.has_images = value_of(row, keys, "images") is not None and _count(row, keys["images"]) > 0
    return step


def _count(row: Mapping[str, Any], key: str) -> int:
    check_count(key, count := token_count(key, row[key]), 0)
    return count


def set_blocks(step: Step, ids: object, size: int) -> None:
    if ids is None or ids == []:
        return
    if not isinstance(ids, list):
        raise ConfigError(f"hash_ids must be a list of whole numbers, not {ids!r:.60}")
    if not step.prompt_tokens // size <= len(ids) <= math.ceil(step.prompt_tokens / size):
        raise ConfigError(
            f"{len(ids)} hash_ids do not fit {step.prompt_tokens} tokens: each must stand for a block of "
            f"{size} tokens. Give another size with block_tokens= (--block-tokens)"
        )
    step.blocks = ids if set(map(type, ids)) == {int} else [whole("a hash id", block) for block in ids]
    step.block_tokens = size
