"""Reads a plan file, whose settings are the flags' names. A flag that is typed overrides its setting."""

import functools
import inspect
import json
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, get_args

import attrs
import typer

from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._core.results.record import Settings
from llmperf_sdk._parsing.toml_file import read_toml
from llmperf_sdk._plan_paths import resolve_path, resolve_paths
from llmperf_sdk._registry import load_result

Flags = TypeVar("Flags", bound=attrs.AttrsInstance)
Tables = dict[str, dict[str, Any]]
COMMANDS = ("run", "sweep", "capacity", "size", "probe")
SOURCE_FLAGS = {"dataset", "trace", "mix", "workload"}
LOAD_FLAGS = {"concurrency", "rate", "stage", "speed"}
_PLURALS = {"objectives": "objective", "prices": "price", "headers": "header"}
_ONLY_TYPED = {"plan", "context", "dry_run", "as_json", "trust_remote_code"}
# One of these that is typed replaces the others too, and what goes with them.
_RIVALS = [
    (LOAD_FLAGS, {"concurrency": {"ramp"}, "rate": {"arrivals", "cv", "max_concurrency"}}),
    ({"requests", "duration"}, {}),
    (SOURCE_FLAGS - {"workload"}, {"": {"prompt_tokens"}}),
]


@attrs.frozen(kw_only=True)
class Plan:
    path: Path | None = None
    backends: Tables = attrs.Factory(dict)
    models: Tables = attrs.Factory(dict)
    workloads: Tables = attrs.Factory(dict)
    options: dict[str, Any] = attrs.Factory(dict)
    """The run options that no flag can spell."""
    typed: frozenset[str] = frozenset()
    """The flags that were given on the command line."""
    saved: Settings | None = None
    """The run to make again, if the file is a result."""

    def only_typed(self, flags: Flags) -> Flags:
        """Return a group of flags without what the file added."""
        return type(flags)(**{n: v for n, v in attrs.asdict(flags, recurse=False).items() if n in self.typed})


PlanFile = Annotated[
    Any,
    typer.Argument(
        help="A plan in TOML, whose settings are these flags' names. Flags override it.",
        parser=Path,
        metavar="PLAN",
        show_default=False,
    ),
]


def with_plan(command: Callable[..., None]) -> Callable[..., None]:
    """Fill a command's flags from its ``plan`` argument, which it then gets as a ``Plan``."""
    parameters = inspect.signature(command).parameters

    @functools.wraps(command)
    def planned(context: typer.Context, **values: Any) -> None:
        sources = {name: context.get_parameter_source(name) for name in values}
        typed = frozenset(name for name, source in sources.items() if source and source.name == "COMMANDLINE")
        plan, settings = (
            read_plan(values["plan"], command.__name__, typed) if values["plan"] else (Plan(), {})
        )
        unset = _without_overridden(settings, typed)
        for name in unset.keys() & parameters.keys():
            values[name] = _as_flag(name, unset[name], parameters[name].annotation, plan.path or Path())
        if strangers := unset.keys() - parameters.keys():
            _check_known(sorted(strangers), plan)
        command(**values | {"plan": attrs.evolve(plan, typed=typed)})

    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    planned.__signature__ = inspect.Signature([context, *parameters.values()])  # type: ignore[attr-defined]
    planned.__annotations__ = {"context": typer.Context, **command.__annotations__}
    return planned


def read_plan(path: Path, command: str, typed: frozenset[str]) -> tuple[Plan, dict[str, Any]]:
    """Return a plan, and its settings for one command."""
    if command == "run" and _is_a_result(path):
        from llmperf_sdk._cli.saved_run import as_flags

        saved = load_result(path).settings
        return Plan(path=path, saved=saved), as_flags(saved, typed)
    table = read_toml(path)
    tables = [_tables(table.pop(name, {}), name, path) for name in ("backends", "models", "workloads")]
    own = {name: table.pop(name) for name in COMMANDS if name in table}
    if not all(isinstance(each, dict) for each in own.values()):
        raise ConfigError(f"{path}: a command's own settings go in a table, such as [{command}]")
    shared, particular = _named_as_flags(table, path), _named_as_flags(own.get(command, {}), path)
    if command == "size":  # the rate to serve is no load to send
        shared.pop("rate", None)
    if command == "probe":  # these names mean other things to the rest
        shared = {
            name: value for name, value in shared.items() if not name.startswith(("max_", "out", "warmup"))
        }
    settings = resolve_paths(_without_overridden(shared, frozenset(particular)) | particular, path)
    options: dict[str, Any] = {name: settings.pop(name) for name in ("tags", "executor") if name in settings}
    backends, models, workloads = tables
    return Plan(path=path, options=options, backends=backends, models=models, workloads=workloads), settings


def _is_a_result(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"{" in file.read(4) and path.suffix != ".toml"


def _tables(tables: object, name: str, path: Path) -> Tables:
    if not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise ConfigError(f"{path} needs a table [{name}.NAME] for each of its {name}")
    return tables


def _named_as_flags(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    settings = {_PLURALS.get(name, name).replace("-", "_"): value for name, value in table.items()}
    if len(settings) < len(table):
        raise ConfigError(f"{path}: a setting comes twice, in two spellings")
    if stray := settings.keys() & _ONLY_TYPED:
        raise ConfigError(f"{path}: {stray.pop()} is not a setting that a plan can have; give it as a flag")
    if re.search("trust.remote.code", str([settings.get(n) for n in ("tokenizer_option", "backend_option")])):
        raise ConfigError(f"{path}: a plan cannot set trust_remote_code; give it as a flag")
    return settings


def _without_overridden(settings: Mapping[str, Any], given: frozenset[str]) -> dict[str, Any]:
    dropped = set(given)
    for rivals, companions in _RIVALS:
        if rivals & given:
            dropped |= rivals.union(*(more for name, more in companions.items() if name not in given))
    return {name: value for name, value in settings.items() if name not in dropped}


def _check_known(names: list[str], plan: Plan) -> None:
    """Refuse a setting that no command has. One that only other commands have is theirs."""
    commands = (getattr(import_module(f"llmperf_sdk._cli.{name}"), name) for name in COMMANDS)
    known = {flag for command in commands for flag in inspect.signature(command).parameters} - _ONLY_TYPED
    try:
        for name in names:
            check_choice("setting", name, sorted(known))
    except ConfigError as error:
        raise ConfigError(f"{plan.path}: {str(error).partition('; choose from')[0]}") from None


def _as_flag(name: str, value: Any, annotation: Any, path: Path) -> Any:
    """Return a TOML value as the flag of that name would give it."""
    kind = get_args(annotation)[0]
    kind = next(k for k in get_args(kind) if k is not NoneType) if isinstance(kind, UnionType) else kind
    if kind == list[str]:
        if isinstance(value, dict):
            return [f"{key}{':' if name == 'header' else '='}{_text(each)}" for key, each in value.items()]
        return list(map(_text, value)) if isinstance(value, list) else [_text(value)]
    if kind is str:
        return ",".join(map(_text, value)) if isinstance(value, list) else _text(value)
    if kind is Path and isinstance(value, str):
        return resolve_path(value, path)
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    wanted = {bool: "true or false", int: "a whole number", float: "a number", Path: "a path in quotes"}[kind]
    remedy = "; a list for a sweep goes under [sweep]" if isinstance(value, list) else ""
    raise ConfigError(f"{path}: {name} must be {wanted}, not {value!r:.60}{remedy}")


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
