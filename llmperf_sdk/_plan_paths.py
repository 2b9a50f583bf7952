"""Resolves the paths in a plan against the plan's folder, so that it means the same from anywhere."""

import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._registry import backend_takes, discover

_PATHS = ("dataset", "trace", "text", "out", "verify", "cert")
_BUILT_IN_TEXTS = ("prose", "random")


def resolve_paths(table: Mapping[str, Any], plan: str | PathLike[str]) -> dict[str, Any]:
    """Return a table of the file ``plan``, with each path in it resolved against that file's folder.

    The paths are ``dataset``, ``trace``, ``text``, ``out``, ``verify`` and ``cert``. So are ``tokenizer``,
    and the ``model`` of a backend that has no server, where they name something in that folder.
    """
    folder = _folder_of(Path(plan))
    resolved = dict(table)
    for option in _PATHS:
        if option in table and not (option == "text" and table[option] in _BUILT_IN_TEXTS):
            resolved[option] = _paths(table[option], folder)
    if isinstance(tokenizer := table.get("tokenizer"), str):
        resolved["tokenizer"] = _tokenizer(tokenizer, folder)
    if isinstance(options := table.get("tokenizer_options"), dict):
        resolved["tokenizer_options"] = resolve_paths(options, plan)
    # To a server, a model's name is only a name.
    model, backend = table.get("model"), str(table.get("backend", "openai"))
    if isinstance(model, str) and not backend_takes(backend, "url"):
        resolved["model"] = _name_or_path(model, folder)
    return resolved


def resolve_path(name: str, plan: Path) -> Path:
    return Path(str(_paths(name, _folder_of(plan))))


def _folder_of(plan: Path) -> Path:
    """Return the folder in full, since a study resumes only with its paths spelled as before."""
    is_piped = not plan.is_file() or plan.parent in (Path("/dev"), Path("/dev/fd"))
    return Path.cwd() if is_piped else plan.parent.resolve()


def _paths(value: object, folder: Path) -> object:
    if isinstance(value, list):
        return [_paths(item, folder) for item in value]
    return str(folder / os.path.expanduser(value)) if isinstance(value, str) and value else value


def _tokenizer(name: str, folder: Path) -> str:
    plugin, colon, rest = name.partition(":")
    if plugin in discover().factories["tokenizer"]:
        return f"{plugin}{colon}{_name_or_path(rest, folder)}"
    return _name_or_path(name, folder)


def _name_or_path(name: str, folder: Path) -> str:
    """Return a hub id as it is, and a path resolved."""
    beside = str(_paths(name, folder))
    if os.path.exists(beside) or name.startswith(("./", "../")):
        return beside
    if os.path.exists(name):  # the loader would take this one
        raise ConfigError(f"{name} is in the working folder, but paths are relative to the plan: {beside}")
    return name
