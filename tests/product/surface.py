"""Lists everything that programs may depend on, one line each. Run it to print the lines."""

import importlib
import inspect
import pkgutil
from importlib import metadata

import attrs
import typer.main

import llmperf_sdk as lp
from llmperf_sdk._cli.output import Exit
from llmperf_sdk._registry import discover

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

NO_CONSTRUCTOR = "Distribution HTTPMessage Lengths Progress Reply Result Summary".split()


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
    if name == "llmperf_sdk.types.Records":  # only the sequence is public
        return
    declared = {*vars(kind), *inspect.get_annotations(kind)}
    declared |= {key for base in kind.__bases__ if attrs.has(base) for key in vars(base)}
    if name == "llmperf_sdk.http.HTTPBackend":  # its hooks are in a private base
        declared |= {*vars(kind.__base__), *inspect.get_annotations(kind.__base__)}
    declared |= {field.name for field in attrs.fields(kind)} if attrs.has(kind) else set()
    for key in sorted(key for key in declared if not key.startswith("_")):
        yield f"{name}.{key}"
        if inspect.isroutine(member := getattr(kind, key, None)):
            yield from parameters(f"{name}.{key}", member)


def python_lines():
    for name, value in public_objects():
        yield name
        if inspect.isfunction(value):
            yield from parameters(name, value)
        elif inspect.isclass(value) and value.__module__.startswith("llmperf_"):
            yield from members(name, value)
            handed_out = name.startswith("llmperf_sdk.types") or value.__name__ in NO_CONSTRUCTOR
            if not (handed_out or is_abstract(value)):
                yield from parameters(name, value)


def is_abstract(kind):
    return getattr(kind, "_is_protocol", False) or issubclass(kind, BaseException)


def command_lines():
    for script in metadata.distribution("llmperf-sdk").entry_points.select(group="console_scripts"):
        app = typer.main.get_command(importlib.import_module(script.module).app)
        yield from (f"{script.name} {flag}" for option in app.params for flag in option.opts)
        for name, command in app.commands.items():
            yield f"{script.name} {name}"
            for option in command.params:
                yield from (f"{script.name} {name} {flag}" for flag in [*option.opts, *option.secondary_opts])


def plugin_lines():
    catalogue = discover()
    for (kind, name), provider in catalogue.providers.items():
        if provider.startswith("llmperf-sdk "):
            yield f"{kind} {name}"
            yield from parameters(f"{kind} {name}", catalogue.factories[kind][name])


def lines():
    exits = (f"exit {code.value} {code.name}" for code in Exit)
    return sorted({*python_lines(), *plugin_lines(), *command_lines(), *exits})


if __name__ == "__main__":
    print(*lines(), sep="\n")
