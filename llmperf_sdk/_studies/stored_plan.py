"""Reads the plan in a study's folder, and tells whether a study that resumes still has the same one."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from llmperf_sdk._core.engine.options import OPTIONS, RunOptions, kept_options
from llmperf_sdk._core.errors import MAX_FILE_DEPTH, ConfigError, LLMPerfError, check_depth
from llmperf_sdk._core.mask import HIDDEN, Mask, path_id
from llmperf_sdk._core.reading import check_format
from llmperf_sdk._core.results.privacy import without_prompts
from llmperf_sdk._parsing.json_file import read_json

SWEEP_FILE, SEARCH_FILE, SEARCH_PLAN_FILE = "sweep.json", "capacity.json", "capacity-plan.json"
SIZING_FILE = "sizing.json"


def read_stored(path: Path, format_name: str, version: int) -> dict[str, Any]:
    """Return the content of one of a study's own JSON files."""
    stored: dict[str, Any] = read_json(path)
    try:
        check_format(stored, format_name, version)
        check_depth("its content", stored, MAX_FILE_DEPTH)
    except ValueError as error:
        raise LLMPerfError(f"{path}: {error}") from None
    return stored


def planned_options(options: RunOptions) -> dict[str, Any]:
    """Return the options that change what a run measures. A study cannot resume with other values."""
    kept = kept_options(options, Mask())
    del kept["tags"], kept["max_cost"]
    return kept | {"objectives": list(options["objectives"]), "warmup": options["warmup"]}


def check_unchanged(folder: Path, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    """Refuse a plan that differs from the stored one. An option that the stored one lacks had its default."""
    defaults = {name: option.default for name, option in OPTIONS.items() if name in after}
    before, after = (
        json.loads(json.dumps(without_prompts(plan))) for plan in (defaults | dict(before), after)
    )
    if changes := "; ".join(_changes(before, after, "")):
        raise ConfigError(f"the plan has changed since {folder} was begun: {changes}. Choose another folder")


def _changes(before: Any, after: Any, path: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        if "path_id" in after and "path_id" not in before:  # its URL was stored unmasked
            before = before | {"path_id": path_id(str(before.get("url")))}
        for key in (key for key in before | after if key != "setup_requests"):
            yield from _changes(before.get(key), after.get(key), f"{path}.{key}")
    elif not _is_same(before, after):
        yield f"{path[1:]} was {before!r:.80} and is {after!r:.80}"


def _is_same(before: object, after: object) -> bool:
    """Tell whether two settings agree. A masked part of either matches any text."""
    if not (isinstance(before, str) and isinstance(after, str)):
        return before == after
    return any(
        re.fullmatch(".+".join(map(re.escape, masked.split(HIDDEN))), other, re.DOTALL)
        for masked, other in ((before, after), (after, before))
    )
