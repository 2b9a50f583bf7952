"""Runs HELM's runs as one sweep, and names a sweep's cells as HELM would.

The runs that differ only in their lengths share a target. It is named after the model, followed by
",KEY=VALUE" for whatever the sweep's plan does not tell, so a sweep that was loaded can be named too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from inspect import signature
from os import PathLike
from typing import Any

from attrs import evolve

import llmperf_sdk as lp
from llmperf_helm._descriptions import PRESET, expand
from llmperf_helm._entries import read_entries
from llmperf_helm._names import SCENARIO, STOPS, RunName, compose, flat, parse
from llmperf_helm._prefix import Prefixed
from llmperf_helm._tokenizers import alias_of, default_for, load_alias
from llmperf_sdk import types

Models = Mapping[str, lp.Backend | lp.Target]
Variant = tuple[tuple[str, str], ...]
_VARIANT = {"random": "None", "tokenizer": "default", "stop": "", "global_prefix": ""}
_KEYS = ("model", "model_deployment", "num_prompt_tokens", "num_output_tokens", *_VARIANT)
_FIXED = ("targets", "prompt_tokens", "output_tokens", "loads", "where", "temperature", "count")


def run(
    runs: str | RunName | Iterable[str | RunName] | PathLike[str], models: Models, **options: Any
) -> types.Sweep:
    """Measure descriptions, run names, or the entries of the file at a ``Path``, as one sweep.

    Args:
        models: a backend for each of HELM's model names, or a ``Target`` to bring your own tokenizer.
        options: those of ``lp.sweep`` that the scenario leaves open, such as ``out`` and ``requests``.
    """
    if not (isinstance(models, Mapping) and models and all(isinstance(name, str) for name in models)):
        raise lp.ConfigError('models must map names to backends, like {"openai/davinci": backend}')
    allowed = [name for name in signature(lp.sweep).parameters if name not in _FIXED]
    faults = [
        f"{name} is no option of this scenario; choose from: {', '.join(allowed)}"
        for name in options.keys() - allowed
    ]
    targets, sizes, load = {}, {}, cache(_load_or_error)
    for model, variants in _group_runs(runs, models, faults).items():
        for variant, lengths in variants.items():
            with _collect_errors(faults, f"{model}: "):
                target = _target(model, models[model], dict(variant), load)
                label = _label(model, variant, variants, target)
                targets[label], sizes[label] = target, lengths
    all_sizes = {size for lengths in sizes.values() for size in lengths}
    plan = {**PRESET, **{name: options[name] for name in allowed if name in options}}
    plan |= {
        "prompt_tokens": sorted({prompt for prompt, _ in all_sizes}),
        "output_tokens": sorted({output for _, output in all_sizes}),
        "where": lambda cell: (cell.prompt_tokens, cell.output_tokens) in sizes[cell.target],
    }
    if not faults:
        return lp.sweep(targets, **plan)
    if targets:  # the sweep's own faults belong in the same list
        with _collect_errors(faults):
            plan.update(dry_run=True, out=None)
            lp.sweep(targets, **plan)
    raise lp.ConfigError("; ".join(dict.fromkeys(faults)))


@contextmanager
def _collect_errors(faults: list[str], where: str = "") -> Iterator[None]:
    """Append an error of the block to ``faults`` instead of raising it."""
    try:
        yield
    except lp.LLMPerfError as error:
        faults.append(f"{where}{error}")


def _group_runs(
    runs: object, models: Models, faults: list[str]
) -> dict[str, dict[Variant, set[tuple[int, int]]]]:
    """Return the (prompt, output) lengths of each variant of each model. Duplicate runs count once."""
    if isinstance(runs, PathLike):
        runs = read_entries(runs)
    listed = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    if not listed:
        faults.append("no runs were given")
    by_flat_name = {flat(model): model for model in models}
    if len(by_flat_name) < len(models):
        faults.append('two models have the same name once "/" is written as "_"')
    names: list[RunName] = []
    for description in listed:
        with _collect_errors(faults):
            names += expand(str(description), models=models)
    groups: dict[str, dict[Variant, set[tuple[int, int]]]] = defaultdict(lambda: defaultdict(set))
    for name in names:
        keys = {"tokenizer": flat(default_for(name.model) or "default")} | name.keys
        faults += [f"the key {key} is not supported" for key in keys if key not in _KEYS]
        if name.model in by_flat_name:
            variant = tuple((key, keys.get(key, default)) for key, default in _VARIANT.items())
            groups[by_flat_name[name.model]][variant].add((name.prompt_tokens, name.output_tokens))
        else:
            faults.append(f"the model {name.model} has no backend")
    return groups


def _load_or_error(alias: str) -> lp.Tokenizer | lp.LLMPerfError:
    """Return the tokenizer or the error, so that both are cached: a download can take long to fail."""
    try:
        return load_alias(alias)
    except lp.LLMPerfError as error:
        return error


def _target(
    model: str,
    given: lp.Backend | lp.Target,
    keys: dict[str, str],
    load: Callable[[str], lp.Tokenizer | lp.LLMPerfError],
) -> lp.Target:
    if "," in model:
        raise lp.ConfigError("a run name cannot hold a comma")
    if not isinstance(given, lp.Target):
        if keys["tokenizer"] == "default":
            raise lp.ConfigError("it has no default tokenizer; name one, or give the model its own")
        if isinstance(tokenizer := load(keys["tokenizer"]), lp.LLMPerfError):
            raise tokenizer
        given = lp.Target(given, tokenizer)
    if not (isinstance(given.backend, lp.Backend) and isinstance(given.tokenizer, lp.Tokenizer)):
        raise lp.ConfigError("it needs a backend, or a Target(backend, tokenizer)")
    if given.stop:
        raise lp.ConfigError("stop sequences come from the run's name, such as stop=hash")
    if prefix := keys["global_prefix"]:
        given = evolve(given, backend=Prefixed(given.backend, prefix))
    return evolve(given, stop=STOPS[keys["stop"] or "none"])


def _label(model: str, variant: Variant, variants: Iterable[Variant], target: lp.Target) -> str:
    """Return the target's name: the model, then the keys that its settings do not imply or that vary."""
    implied = {*_VARIANT.items(), ("tokenizer", alias_of(target.tokenizer.name))}
    implied |= {pair for pair in variant if pair[0] in ("stop", "global_prefix") and pair[1] != "none"}
    shared = implied.intersection(*variants) | {("random", "None")}
    return ",".join([model, *("=".join(pair) for pair in variant if pair[1] and pair not in shared)])


def run_names(sweep: types.Sweep) -> dict[RunName, types.Cell]:
    """Return a sweep's cells, measured or not, by HELM run name. Later repeats get a ``random`` label."""
    if not isinstance(sweep, types.Sweep):
        raise lp.ConfigError(f"give a sweep, not {type(sweep).__name__}")
    if any(cell.concurrency != 1 for cell in sweep) or sweep.plan.get("count") != "text":
        raise lp.ConfigError('HELM\'s names stand for one request at a time, and for count="text"')
    cells = sorted(sweep, key=lambda cell: (cell.place, cell.repeat))
    named = {_name(cell, sweep.plan["targets"][cell.target]): cell for cell in cells}
    if len(named) < len(cells):
        raise lp.ConfigError("two targets of this sweep would have the same names; select one")
    return named


def _name(cell: types.Cell, target: dict[str, Any]) -> RunName:
    keys = {
        "model": "",
        "tokenizer": "default",
        "num_prompt_tokens": str(cell.prompt_tokens),
        "num_output_tokens": str(cell.output_tokens),
    }
    if stop := tuple(target["stop"]):
        if stop not in STOPS.values():
            raise lp.ConfigError(f"{cell.target}: HELM has no name for the stop sequences {list(stop)}")
        keys["stop"] = next(name for name in STOPS if STOPS[name] == stop)
    if prefix := target["backend"].get("global_prefix"):
        keys["global_prefix"] = prefix
    keys |= parse(f"{SCENARIO}:model={cell.target}")
    if keys["tokenizer"] == "default":
        keys["tokenizer"] = alias_of(target["tokenizer"]["name"])
    if cell.repeat:
        keys["random"] = "-".join(filter(None, [keys.get("random"), f"repeat{cell.repeat}"]))
    return compose(keys)
