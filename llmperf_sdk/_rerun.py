"""Rebuilds the workload and the load of a saved run from its settings."""

from collections.abc import Mapping
from typing import Any, Unpack

from llmperf_sdk._constraints.constraint import Constraint
from llmperf_sdk._core.abilities import describe
from llmperf_sdk._core.engine.options import RunOptions
from llmperf_sdk._core.errors import ConfigError, parameters_of
from llmperf_sdk._core.loads import Concurrency, Load, Part, Ramp, Rate, Replay, Stages
from llmperf_sdk._core.protocols import Backend, Tokenizer, Workload
from llmperf_sdk._core.results.record import Settings
from llmperf_sdk._datasets.dataset import Dataset
from llmperf_sdk._prompts.lengths import parse_lengths
from llmperf_sdk._prompts.synthetic import Synthetic
from llmperf_sdk._registry import get_tokenizer
from llmperf_sdk._result import Result
from llmperf_sdk._run.functions import run
from llmperf_sdk._traces.trace import Trace
from llmperf_sdk._workloads.amend import amend
from llmperf_sdk._workloads.mix import Mix

_KINDS: dict[str, Any] = {"Synthetic": Synthetic, "Dataset": Dataset, "Trace": Trace}
_KEPT_OPTIONS = ("requests", "duration", "warmup", "retries", "timeout", "objectives")
_DAMAGE = (AttributeError, LookupError, TypeError, ValueError)


def rerun(
    result: Result, backend: Backend, tokenizer: Tokenizer | None = None, **options: Unpack[RunOptions]
) -> Result:
    """Run a result's workload and load again, against this backend, with fresh prompts.

    Its limits, warm-up and objectives stay, unless ``options`` replace them. Its prices and tags do not.
    Without ``tokenizer``, the result's own is loaded by name.
    """
    if not isinstance(result, Result):
        raise ConfigError("rerun takes a Result; open a file with load_result")
    if tokenizer is None and result.settings.tokenizer:
        if (named := tokenizer_of(result.settings)) is None:
            raise ConfigError("the run's tokenizer was its server's; give one, such as discover finds")
        tokenizer = get_tokenizer(named[0], **named[1])
    kept = options_of(result.settings)
    if options.keys() & {"requests", "duration"}:
        kept |= {"requests": None, "duration": None}
    kept.update(options)
    return run(backend, workload_of(result.settings, tokenizer), load_of(result.settings), **kept)


def options_of(settings: Settings) -> dict[str, Any]:
    return {name: value for name in _KEPT_OPTIONS if (value := getattr(settings, name)) is not None}


def tokenizer_of(settings: Settings) -> tuple[str, dict[str, Any]] | None:
    """Return the tokenizer's name and options, or None if it stood for the old server, which is not asked."""
    described = settings.tokenizer or {}
    if not isinstance(name := described.get("name"), str) or "://" in name or "server_scale" in described:
        return None
    return name, {key: described[key] for key in ("revision",) if described.get(key)}


def load_of(settings: Settings) -> Load:
    try:
        if stages := settings.load.get("stages"):
            return Stages(map(_stage, stages))
        load: Load = _steady({key: value for key, value in settings.load.items() if key != "name"})
        return load
    except _DAMAGE as error:
        raise ConfigError(f"the result's load cannot be rebuilt: {error}") from None


def _steady(described: dict[str, Any]) -> Any:
    if "concurrency" in described:
        return Concurrency(described.pop("concurrency"), **described)
    return Rate(described.pop("rate"), **described) if "rate" in described else Replay(**described)


def _stage(described: Mapping[str, Any]) -> Part:
    first = {key: value for key, value in described.items() if key not in ("seconds", "to")}
    if "to" not in described:
        return _steady(first), described["seconds"]
    last = first | {"rate" if "rate" in first else "concurrency": described["to"]}
    return Ramp(_steady(first), _steady(last), described["seconds"], stages=1)


def workload_of(
    settings: Settings, tokenizer: Tokenizer | None, changes: Mapping[str, Any] | None = None
) -> Workload:
    """Return the run's workload with a new seed, or refuse if the settings do not hold all of it."""
    if settings.tool:
        raise ConfigError(f"a result of {settings.tool} does not say enough to be run again")
    described = dict(settings.workload) | dict(changes or {})
    if described.get("text") != settings.workload.get("text"):  # other text was asked for
        described.pop("content", None)
    try:
        return _workload(described, tokenizer)
    except _DAMAGE as error:
        raise ConfigError(f"the result's workload cannot be rebuilt: {error}") from None


def _workload(described: dict[str, Any], tokenizer: Tokenizer | None) -> Workload:
    name, content = described.pop("name", None), described.pop("content", None)
    if name == "Mix":
        parts = {label: dict(part) for label, part in described.pop("parts").items()}
        weights = {label: part.pop("weight") for label, part in parts.items()}
        described.pop("count", None)
        built = {label: _workload(part | {"seed": None}, tokenizer) for label, part in parts.items()}
        return _amended(Mix(built, weights=weights, seed=described.pop("seed", None)), described)
    if name not in _KINDS or (name == "Dataset" and not content):
        raise ValueError("only generated prompts, files and mixes of those can be")
    source = [described.pop("source")] if name != "Synthetic" else []
    own = {
        key: _as_option(key, described.pop(key)) for key in parameters_of(_KINDS[name]) if key in described
    }
    workload: Workload = _KINDS[name](*source, tokenizer, **own)
    if content and describe(workload).get("content") != content:
        files = source or own["text"]
        raise ValueError(f"{' or '.join(files)} has changed since the run")
    return _amended(workload, described)


def _as_option(name: str, value: Any) -> Any:
    if name.endswith("_tokens") and isinstance(value, str):
        return parse_lengths(value)
    return tuple(value) if name in ("image_size", "span") else value


def _amended(workload: Workload, settings: dict[str, Any]) -> Workload:
    if secret := [name for name in ("extra_body", "headers") if settings.get(name)]:
        raise ValueError(f"a result does not keep the values of {secret[0]}")
    if constraint := settings.get("constraint"):
        settings["constraint"] = Constraint(**constraint)
    return amend(workload, **settings) if settings else workload
