"""Lists everything that programs may depend on, one line each. Run it to print the lines."""

import importlib
import inspect
import pkgutil
from importlib import metadata
from typing import Literal, get_args, get_origin

import attrs
import typer.main

import llmperf_sdk as lp
from llmperf_sdk._registry import KINDS, discover

PLUGINS = [
    entry.value
    for entry in metadata.distribution("llmperf-sdk").entry_points.select(group="llmperf_sdk")
    if "._" not in entry.value
]
MODULES = [
    "llmperf_sdk",
    *(f"llmperf_sdk.{m.name}" for m in pkgutil.iter_modules(lp.__path__) if not m.name.startswith("_")),
    *PLUGINS,
]


def public_objects():
    for module in map(importlib.import_module, MODULES):
        for name in getattr(module, "__all__", ()):
            yield f"{module.__name__}.{name}", getattr(module, name)


def parameters(name, function):
    """A positional one has its place, and an optional one its default."""
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(given):
        prefix = {parameter.KEYWORD_ONLY: "", parameter.VAR_KEYWORD: "**", parameter.VAR_POSITIONAL: "*"}
        plain = isinstance(parameter.default, str | int | float | tuple | None)
        default = (
            "" if parameter.default is parameter.empty else f"={parameter.default!r}" if plain else "=..."
        )
        yield f"{name}({prefix.get(parameter.kind, f'{place}:')}{parameter.name}{default})"


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("llmperf_")]
    declared = {key for base in ours for key in [*vars(base), *inspect.get_annotations(base)]}
    declared |= {field.name for field in attrs.fields(kind)} if attrs.has(kind) else set()
    for key in sorted(key for key in declared if not key.startswith("_")):
        yield f"{name}.{key}"
        if inspect.isroutine(member := getattr(kind, key, None)):
            yield from parameters(f"{name}.{key}", member)


def python_lines():
    for name, value in public_objects():
        yield name
        if get_origin(value) is Literal:
            yield from (f"{name}[{choice!r}]" for choice in get_args(value))
        elif inspect.isfunction(value):
            yield from parameters(name, value)
        elif inspect.isclass(value) and value.__module__.startswith("llmperf_"):
            yield from members(name, value)
            if not (name.startswith("llmperf_sdk.types") or name in ONLY_RETURNED or is_abstract(value)):
                yield from parameters(name, value)


ONLY_RETURNED = {f"llmperf_sdk.{name}" for name in "Distribution Progress Reply Result Summary".split()}


def is_abstract(kind):
    return getattr(kind, "_is_protocol", False) or issubclass(kind, BaseException)


def command_lines():
    for script in metadata.distribution("llmperf-sdk").entry_points.select(group="console_scripts"):
        app = typer.main.get_command(importlib.import_module(script.module).app)
        for name, command in app.commands.items():
            yield f"{script.name} {name}"
            for option in command.params:
                yield from (f"{script.name} {name} {flag}" for flag in [*option.opts, *option.secondary_opts])
