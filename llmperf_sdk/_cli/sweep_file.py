"""Reads a sweep's TOML file. Every backend in it is crossed with every model."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from llmperf_sdk._cli.flags import given
from llmperf_sdk._cli.toml_file import read_toml
from llmperf_sdk._errors import ConfigError, build
from llmperf_sdk._plan.loads import Concurrency, Rate
from llmperf_sdk._protocols import Tokenizer
from llmperf_sdk._registry import get_backend, get_tokenizer
from llmperf_sdk._studies.grid import Target

_OF_THE_MODEL = ("tokenizer", "stop", "context_tokens", "prices")


def read_sweep_file(path: Path) -> dict[str, Any]:
    options = read_toml(path)
    backends, models = options.pop("backends", None), options.pop("models", {"": {}})
    groups = (backends, models)
    if not all(isinstance(g, dict) and g and all(isinstance(t, dict) for t in g.values()) for g in groups):
        raise ConfigError(f"{path} needs a table [backends.NAME] for each server, and may have [models.NAME]")
    if stray := options.keys() & {"targets", "loads", "where", "progress", "dry_run"}:
        raise ConfigError(f"{path}: {stray.pop()} is no setting of this file")
    targets, faults, load_tokenizer = {}, [], cache(get_tokenizer)
    if not isinstance(options.get("out", ""), str):
        faults.append("out must be a folder's name, in quotes")
    for backend_name, backend in backends.items():
        if "model" in backend and sum("model" not in model for model in models.values()) > 1:
            faults.append(
                f"{backend_name}: its model would be measured under several names; move it to [models]"
            )
        for model_name, model in models.items():
            name = "/".join(filter(None, [backend_name, model_name]))
            try:
                targets[name] = _target(given(model=model_name or None) | backend | model, load_tokenizer)
            except (ConfigError, TypeError) as error:
                faults.append(f"{name}: {error}")
    if faults:
        raise ConfigError(f"{path}: {'; '.join(faults)}")
    return options | {"targets": targets}


def _target(settings: dict[str, Any], load_tokenizer: Callable[..., Tokenizer]) -> Target:
    own = {name: settings.pop(name) for name in _OF_THE_MODEL if name in settings}
    if "tokenizer" not in own:
        raise ConfigError("it needs a tokenizer")
    if not isinstance(own.get("stop", ""), str | list):
        raise ConfigError("stop must be text, or a list of texts")
    tokenizer_options = settings.pop("tokenizer_options", {})
    backend = get_backend(settings.pop("backend", "openai"), **settings)
    return Target(backend, load_tokenizer(own.pop("tokenizer"), **tokenizer_options), **own)


def loads_from(options: dict[str, Any]) -> dict[str, Any]:
    """Replace ``concurrency``, ``rate`` and ``arrivals`` with the loads that they spell."""
    streams, rates = (options.pop(name, []) for name in ("concurrency", "rate"))
    arrivals = given(arrivals=options.pop("arrivals", None))
    if arrivals and not rates:
        raise ConfigError("arrivals goes with rate")
    if streams == "auto" and not rates:
        return options | {"loads": "auto"}
    streams, rates = (levels if isinstance(levels, list) else [levels] for levels in (streams, rates))
    loads = [*map(Concurrency, streams), *(build("rate", Rate, rate, **arrivals) for rate in rates)]
    return options | given(loads=loads or None)
