"""Lists the installed plugins. That reads every package's metadata, so the list is kept until one changes."""

import os
import sys
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from typing import NamedTuple

GROUP = "llmperf_sdk"


class Plugin(NamedTuple):
    entry: metadata.EntryPoint
    distribution: str
    version: str

    @property
    def is_ours(self) -> bool:
        return self.distribution == "llmperf-sdk"


def installed_plugins() -> tuple[Plugin, ...]:
    """Return the plugins, ours first, so that a third party cannot take over a built-in name."""
    return _listed(tuple((folder, _changed_at(folder)) for folder in map(str, sys.path)))


def _changed_at(folder: str) -> int | None:
    with suppress(OSError, ValueError):
        return os.stat(folder or ".").st_mtime_ns
    return None


@lru_cache(1)
def _listed(search_path: object) -> tuple[Plugin, ...]:
    entries = metadata.entry_points(group=GROUP)
    about = {dist: dist.metadata for dist in {entry.dist for entry in entries} if dist}
    plugins = [
        Plugin(entry, about[entry.dist]["Name"], about[entry.dist]["Version"])
        if entry.dist
        else Plugin(entry, entry.value, "")
        for entry in entries
    ]
    return tuple(sorted(plugins, key=lambda plugin: (not plugin.is_ours, plugin.entry.name)))
