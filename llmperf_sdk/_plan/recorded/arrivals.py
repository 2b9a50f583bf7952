"""Reads the rows of a trace: when each request came, and how long it was."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from llmperf_sdk._errors import ConfigError, check_count
from llmperf_sdk._plan.recorded.files import file_rows
from llmperf_sdk._plan.recorded.table import Columns
from llmperf_sdk._plan.recorded.times import Timeline
from llmperf_sdk._plan.recorded.values import by_alias, nested, plain_name, token_count, whole

BLOCK_TOKENS = 512
_NEEDED = ("timestamp", "prompt_tokens", "output_tokens")
_FIELDS = by_alias(
    {
        "timestamp": "time at arrival_time",
        "prompt_tokens": "input_length ContextTokens Request_tokens input_tokens",
        "output_tokens": "output_length GeneratedTokens Response_tokens completion_tokens",
        "hash_ids": "",
        "images": "NumImages",
    }
)
_EXPECTED = "the columns of Mooncake, Azure or BurstGPT, or timestamp, prompt_tokens and output_tokens"
_COLUMNS = Columns(_FIELDS, "timestamp", _EXPECTED)


class Arrival(NamedTuple):
    line: int
    at: float
    prompt_tokens: int
    output_tokens: int
    blocks: Sequence[int] | None
    has_images: bool


def arrivals(path: Path, timeline: Timeline) -> Iterator[Arrival]:
    first_kind = None
    for line, row in file_rows(path, _COLUMNS, text_lines=False):
        try:
            if not isinstance(row, Mapping):
                raise ConfigError(f"a trace's row must be an object, not {row!r:.60}")
            kind, keys = _layout(tuple(row))
            if kind == "Mooncake" and not first_kind and "hash_ids" not in keys:
                raise ConfigError(
                    "without hash_ids, the timestamp may be in seconds or in Mooncake's milliseconds; rename "
                    "input_length to prompt_tokens for seconds, or add hash_ids (even []) for milliseconds"
                )
            if kind != (first_kind := first_kind or kind):
                raise ConfigError(f"this row is in the {kind} format, and the first in the {first_kind} one")
            dots_group = getattr(row, "delimiter", "") == ";"
            at = timeline.offset(line, row[keys["timestamp"]], kind, dots_group=dots_group)
            prompt, output = _count(row, keys["prompt_tokens"]), _count(row, keys["output_tokens"])
            blocks = _blocks(row[keys["hash_ids"]], prompt) if "hash_ids" in keys else None
            has_images = "images" in keys and _count(row, keys["images"]) > 0
        except ConfigError as error:
            raise ConfigError(f"{path}, line {line}: {error}") from None
        yield Arrival(line, at, prompt, output, blocks, has_images)


@lru_cache(64)
def _layout(names: tuple[str, ...]) -> tuple[str, dict[str, str]]:
    """The format's name, and each field's key."""
    keys: dict[str, str] = {}
    for name in names:
        if (field := _FIELDS.get(plain_name(name))) and keys.setdefault(field, name) != name:
            raise ConfigError(f"both {keys[field]!r} and {name!r} could be the {field}; remove one")
    if missing := [field for field in _NEEDED if field not in keys]:
        raise ConfigError(
            f"this row has no {missing[0]}, only {list(names)!r:.200}; a trace needs {_EXPECTED}"
        )
    kinds = {"inputlength": "Mooncake", "contexttokens": "Azure", "requesttokens": "BurstGPT"}
    kind = kinds.get(plain_name(keys["prompt_tokens"]), "plain")
    return kind, keys


def _count(row: Mapping[str, Any], key: str) -> int:
    check_count(key, count := token_count(key, row[key]), 0)
    return count


def _blocks(value: object, tokens: int) -> list[int] | None:
    if (ids := nested("hash_ids", value)) is None or ids == []:
        return None
    if not isinstance(ids, list):
        raise ConfigError(f"hash_ids must be a list of whole numbers, not {value!r:.60}")
    if not tokens // BLOCK_TOKENS <= len(ids) <= -(-tokens // BLOCK_TOKENS):
        raise ConfigError(
            f"{len(ids)} hash_ids do not fit {tokens} tokens: each must stand for a block of {BLOCK_TOKENS}"
        )
    return [whole("a hash id", block) for block in ids]
