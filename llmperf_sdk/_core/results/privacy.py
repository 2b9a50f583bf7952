"""Keeps prompts out of what is made to be shared: findings, reports, comments and ``to_dict``."""

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

from attrs import evolve

from llmperf_sdk._core.echoes import without_prompt
from llmperf_sdk._core.results.record import RequestRecord, Settings

_PROMPT_SETTINGS = frozenset(
    "system system_prompt prompt prompts prefix suffix instructions messages tools functions documents "
    "chat_template".split()
)
_PROMPT_FIELDS = _PROMPT_SETTINGS | {"content", "context", "input", "inputs", "query", "text"}


def prompt_texts(settings: object, *, in_body: bool = False) -> Iterator[object]:
    """Yield the values among a part's settings, or in an ``extra_body``, that the model may read."""
    for name, value in _members(settings):
        if _is_prompt(name, value, in_body):
            yield value
        else:
            yield from prompt_texts(value, in_body=in_body or name == "extra_body")


def shareable_error(record: RequestRecord) -> str:
    """Return a record's error without its prompt, which an imported or older record may still quote."""
    return without_prompt(record.error or "", record.prompt, record.prompt_ids, record.messages)


def shareable(settings: Settings) -> Settings:
    """Return a run's settings with each prompt replaced by its length and a hash."""
    backend, workload = without_prompts(settings.backend), without_prompts(settings.workload)
    return evolve(settings, backend=backend, workload=workload)


def without_prompts(settings: Any, *, in_body: bool = False) -> Any:
    """Return a part's settings with each prompt replaced by its length and a hash."""
    if not isinstance(settings, Mapping | list | tuple):
        return settings
    shown = {
        name: _fingerprint(value)
        if _is_prompt(name, value, in_body)
        else without_prompts(value, in_body=in_body or name == "extra_body")
        for name, value in _members(settings)
    }
    return shown if isinstance(settings, Mapping) else list(shown.values())


def _members(value: object) -> Iterator[tuple[object, object]]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)


def _is_prompt(name: object, value: object, in_body: bool) -> bool:
    if not value or not isinstance(value, str | list | tuple):
        return False
    if not in_body:
        return name in _PROMPT_SETTINGS
    # Any server may have a field of its own for text that the model reads. Options are single words.
    return name in _PROMPT_FIELDS or (isinstance(value, str) and (" " in value or not value.isascii()))


def _fingerprint(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return f"{len(text)} characters, sha256 {sha256(text.encode(errors='replace')).hexdigest()[:12]}"
