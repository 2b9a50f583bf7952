"""Spells a saved run's settings as flags, to run it again."""

from typing import Any

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.mask import HIDDEN
from llmperf_sdk._core.results.record import Settings
from llmperf_sdk._rerun import options_of, tokenizer_of


def as_flags(saved: Settings, typed: frozenset[str]) -> dict[str, Any]:
    """Return the run's settings. Its URL, model and prices belong to the old server, and are left out."""
    settings, backend = options_of(saved), saved.backend
    settings["objective"] = list(settings.pop("objectives"))
    names = ["temperature", "top_p", "stop", "extra_body"]
    if (backend.get("name"), backend.get("api")) not in (("openai", "chat"), ("ollama", "chat")):  # URLs tell
        names += ["api"]
        settings["backend"] = backend.get("name")
    settings |= {name: backend[name] for name in names if backend.get(name) is not None}
    if HIDDEN in str(settings.get("extra_body")) and "extra_body" not in typed:
        raise ConfigError("the result hides a part of its extra_body; give it with --extra-body")
    if backend.get("stream") is False:
        settings["stream"] = False
    if backend.get("cache") is False:
        settings["no_cache"] = True
    if more := {name: backend[name] for name in ("top_k", "seed") if name in backend}:
        settings["backend_option"] = more
    if "tokenizer" not in typed and (named := tokenizer_of(saved)):
        settings |= {"tokenizer": named[0]} | {f"tokenizer_{key}": value for key, value in named[1].items()}
    return settings
