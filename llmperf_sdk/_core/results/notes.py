"""The limits on what others add to a result: a backend's notes on a record, and a caller's tags on a run."""

import math
from collections.abc import Mapping
from numbers import Integral, Real

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.results.record import Note
from llmperf_sdk._core.text import fix_surrogates

MAX_NOTES, MAX_NOTE_CHARS = 32, 1000
LIMITS = f"up to {MAX_NOTES} finite numbers or texts of {MAX_NOTE_CHARS:,} characters"


def as_note(value: object) -> Note | None:
    """Return a value as a result can keep it, or None if it cannot."""
    if isinstance(value, str):
        return fix_surrogates(str.__str__(value)) if len(value) <= MAX_NOTE_CHARS else None
    if isinstance(value, bool):
        return value
    if isinstance(value, Integral):
        return int(value) if abs(int(value)) < 2**63 else None
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None


def as_tags(tags: object) -> dict[str, Note]:
    """Return a run's tags as its settings keep them, or raise ConfigError."""
    if not isinstance(tags, Mapping) or len(tags) > MAX_NOTES:
        raise ConfigError(f'tags must map names to {LIMITS}, like {{"commit": "abc"}}')
    kept = {}
    for name, value in tags.items():
        if not (isinstance(name, str) and as_note(name)) or (note := as_note(value)) is None:
            raise ConfigError(f"the tag {name!r:.60} cannot be kept: tags have names, and are {LIMITS}")
        kept[fix_surrogates(name)] = note
    return kept
