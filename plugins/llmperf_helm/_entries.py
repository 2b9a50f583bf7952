"""Reads which runs to make: a run_entries.conf, or a list with a name on each line."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from os import PathLike
from typing import Any

import llmperf_sdk as lp
from llmperf_helm._names import SCENARIO, parse
from llmperf_sdk import readers

_MAX_BYTES = 2**20  # HOCON's parser takes about a minute for this much
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|(?:#|//).*')
_COMMENT_LINE = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)
# The parser would fetch files and URLs for an include, and read the environment for a ${...}.
_INCLUDE_OR_SUBSTITUTION = re.compile(
    r'(?i)include(?=\s*(?:["#/\\]|(?:url|file|package|required)\s*\())|\$\{'
)
_LISTED = re.compile(r"\w+(:\w+=.*)?")

Entry = tuple[str, int | None]


def read_entries(path: str | PathLike[str], *, priority: int | None = None) -> list[str]:
    """Return this scenario's descriptions or run names from a file. Other scenarios are skipped.

    ``priority`` leaves out the entries with a higher number, as HELM's option does.
    """
    if priority is not None and type(priority) is not int:
        raise lp.ConfigError(f"priority must be a whole number, not {priority!r}")
    text = readers.read_text(path, limit=_MAX_BYTES)
    is_conf = "{" in _STRING_OR_COMMENT.sub("", text)
    try:
        listed = _parse_conf(text) if is_conf else _parse_list(text)
        entries = [(description, rank) for description, rank in listed if _is_this_scenario(description)]
    except lp.ConfigError as error:
        raise lp.ConfigError(f"{path}: {error}") from None
    kept = [description for description, rank in entries if priority is None or (rank or 0) <= priority]
    if not kept:
        of_priority = f" of priority {priority}" if entries else ""
        raise lp.ConfigError(f"{path} has no {SCENARIO} entry{of_priority}")
    return kept


def _is_this_scenario(description: str) -> bool:
    # A near miss is reported as a typo, not skipped as another scenario.
    if SequenceMatcher(None, description.partition(":")[0].lower(), SCENARIO).ratio() < 0.9:
        return False
    parse(description)
    return True


def _parse_list(text: str) -> Iterator[Entry]:
    for number, line in enumerate(text.split("\n"), 1):
        if name := re.sub(r"(^|\s)#.*", "", line).strip():
            if not _LISTED.fullmatch(name):
                raise lp.ConfigError(f"line {number}: {name!r:.80} is not a run name")
            yield name, None


def _parse_conf(text: str) -> list[Entry]:
    tree = _hocon(text)
    if "entries" in tree:
        if not isinstance(listed := tree["entries"], list):
            raise lp.ConfigError("entries must be a list, in square brackets")
    else:  # the older form, whose keys the parser leaves in their quotes
        listed = [{**v, "description": k.strip('"')} if isinstance(v, dict) else k for k, v in tree.items()]
    entries = list(map(_entry, listed))
    # HOCON merges what has the same key or lacks a comma, which would silently lose runs.
    written = {string[1:-1].strip() for string in _STRING_OR_COMMENT.findall(text)}
    for lost in sorted(written - {description for description, _ in entries}):
        if lost.startswith(f"{SCENARIO}:") and "\\" not in lost:
            raise lp.ConfigError(f"{lost!r} is in no entry; is a comma missing, or entries there twice?")
    return entries


def _hocon(text: str) -> dict[str, Any]:
    from pyhocon import ConfigException, ConfigFactory  # type: ignore[import-untyped]
    from pyparsing import ParseBaseException

    # Strings are searched too, since only the parser knows where one ends.
    text = _COMMENT_LINE.sub("#", text)
    if found := _INCLUDE_OR_SUBSTITUTION.search(text):
        raise lp.ConfigError(f"{found[0]!r} is not supported; write the entries out in this file")
    try:
        tree = ConfigFactory.parse_string(text)
    except (ParseBaseException, ConfigException, RecursionError, ValueError) as error:
        raise lp.ConfigError(f"this is not HOCON: {error!s:.300}") from None
    return dict(tree.items()) if isinstance(tree, dict) else {"entries": tree}


def _entry(entry: object) -> Entry:
    fields = dict(entry.items()) if isinstance(entry, dict) else {}
    description, rank = fields.get("description"), fields.get("priority")
    if not isinstance(description, str):
        raise lp.ConfigError(f'{fields or entry!r:.200} is not like {{description: "...", priority: 1}}')
    if description.startswith(SCENARIO) and (stray := fields.keys() - {"description", "priority", "groups"}):
        raise lp.ConfigError(f"{description!r} has the unknown field {min(stray)!r}")
    if rank is not None and not re.fullmatch(r"[0-9]{1,9}(\.0)?", str(rank)):
        raise lp.ConfigError(f"the priority of {description!r} must be a whole number, not {rank!r}")
    return description.strip(), None if rank is None else int(float(rank))
