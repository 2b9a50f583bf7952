"""Finds plugins through entry points, and builds what they offer by name."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from importlib import metadata
from os import PathLike, fspath
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import Any, Literal, cast

import pluggy
from attrs import Factory, define

from llmperf_sdk._core.errors import (
    ConfigError,
    LLMPerfError,
    build,
    check_choice,
    check_depth,
    explain,
    parameters_of,
)
from llmperf_sdk._core.executor import Executor
from llmperf_sdk._core.installed import GROUP, Plugin, installed_plugins
from llmperf_sdk._core.mask import mask_for_options, masking_errors
from llmperf_sdk._core.protocols import Backend, Tokenizer, Workload
from llmperf_sdk._core.results.reading import read_run_data_from
from llmperf_sdk._core.streams import Readable, blocks_of, name_of, scratch_file
from llmperf_sdk._fleet import fleet_of
from llmperf_sdk._render.summary import title
from llmperf_sdk._result import Result, as_result, read_result
from llmperf_sdk._workloads.supplied import supplied

hookimpl = pluggy.HookimplMarker(GROUP)
_hookspec = pluggy.HookspecMarker(GROUP)

Kind = Literal["backend", "tokenizer", "workload", "reader", "executor"]
KINDS: tuple[Kind, ...] = ("backend", "tokenizer", "workload", "reader", "executor")
_DEFAULT_TOKENIZER = "huggingface"


class _Hooks:
    @_hookspec
    def llmperf_backends(self) -> None:
        """Return factories by name. ``get_backend(name, **options)`` calls one with the options."""

    @_hookspec
    def llmperf_tokenizers(self) -> None:
        """Return factories by name. ``get_tokenizer("name:rest", **options)`` calls one with the rest."""

    @_hookspec
    def llmperf_workloads(self) -> None:
        """Return factories by name. ``get_workload(name, **options)`` calls one with the options."""

    @_hookspec
    def llmperf_readers(self) -> None:
        """Return functions by name. Each takes a path.

        It returns a Result or a list of them, or None for a file in another format.
        """

    @_hookspec
    def llmperf_executors(self) -> None:
        """Return factories by name. ``run(executor="name:rest")`` calls one with the rest, if any."""


@define
class Catalogue:
    """Holds what the installed plugins offer. Each look-up makes its own, so no state is shared."""

    factories: dict[Kind, dict[str, Callable[..., Any]]] = Factory(lambda: {kind: {} for kind in KINDS})
    providers: dict[tuple[Kind, str], str] = Factory(dict)
    problems: list[str] = Factory(list)

    def find(self, kind: Kind, name: str) -> Callable[..., Any]:
        try:
            check_choice(kind, name, self.factories[kind])
        except ConfigError as error:
            raise ConfigError(". ".join([str(error), *self.problems])) from None
        return self.factories[kind][name]

    def add(self, plugin: Plugin) -> None:
        entry, provider = plugin.entry, f"{plugin.distribution} {plugin.version}".strip()
        try:
            offers = _offers(entry)
        except (Exception, SystemExit) as error:
            self.problems.append(f"The plugin {entry.name!r} of {provider} is broken: {explain(error)}")
            return
        for (kind, name), factory in offers.items():
            if holder := self.providers.get((kind, name)):
                self.problems.append(f"The {kind} {name!r} of {provider} is ignored: {holder} has that name")
            else:
                self.factories[kind][name] = factory
                self.providers[kind, name] = provider


def _offers(entry: metadata.EntryPoint) -> dict[tuple[Kind, str], Callable[..., Any]]:
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(_Hooks)
    manager.register(entry.load(), entry.name)
    manager.check_pending()
    offers = {}
    for kind in KINDS:
        for factories in getattr(manager.hook, f"llmperf_{kind}s")():
            if not isinstance(factories, Mapping) or not all(map(callable, factories.values())):
                raise TypeError(f"llmperf_{kind}s must return a dict of names to factories")
            offers.update({(kind, str(name)): factory for name, factory in factories.items()})
    return offers


def discover() -> Catalogue:
    """Load the installed plugins and return what they offer. A broken one is listed as a problem."""
    catalogue = Catalogue()
    for plugin in installed_plugins():
        catalogue.add(plugin)
    return catalogue


def _offering(kind: Kind, name: str) -> Catalogue:
    """Return a catalogue to look for one name in. If one of our plugins is called so, no other is loaded."""
    for plugin in installed_plugins():
        if plugin.is_ours and plugin.entry.name == name:
            (catalogue := Catalogue()).add(plugin)
            if name in catalogue.factories[kind]:
                return catalogue
    return discover()


def _make(catalogue: Catalogue, kind: Kind, name: str, /, *args: object, **options: object) -> Any:
    factory = catalogue.find(kind, name)
    for problem in catalogue.problems:
        warnings.warn(problem, RuntimeWarning, stacklevel=3)
    for option, value in options.items():
        check_depth(option, value if isinstance(value, Mapping) else None)
    with masking_errors(mask_for_options(dict(enumerate(args)) | options)):
        return build(f"{name} {kind}", factory, *args, **options)


def get_backend(name: str, /, **options: Any) -> Backend:
    """Build a registered backend, such as ``get_backend("openai", url=..., model=...)``. Sends nothing.

    With a list as ``url``, requests go round those replicas in turn, and a conversation stays on one.
    """
    make = partial(_make, _offering("backend", name), "backend", name)
    return (
        fleet_of(make, options)
        if isinstance(options.get("url"), list | tuple)
        else cast(Backend, make(**options))
    )


def backend_takes(name: str, option: str) -> bool:
    """Tell whether a registered backend has an option, or may have it."""
    return _takes(_offering("backend", name).find("backend", name), option)


def _takes(factory: Callable[..., object], option: str) -> bool:
    parameters = parameters_of(factory)
    return option in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def get_workload(name: str, /, **options: Any) -> Workload:
    """Build a workload that a plugin registered. Any takes ``seed`` and ``tokenizer``, for its context."""
    catalogue = discover()
    factory, seed, tokenizer = catalogue.find("workload", name), options.get("seed"), options.get("tokenizer")
    own = {n: value for n, value in options.items() if n not in ("seed", "tokenizer") or _takes(factory, n)}
    workload = _make(catalogue, "workload", name, **own)
    is_theirs = "tokenizer" in own and not isinstance(tokenizer, Tokenizer)  # such as a name that it loads
    return supplied(workload, seed, None if is_theirs else tokenizer)


def get_executor(name: str) -> Executor:
    plugin, _, rest = name.partition(":")
    return cast(Executor, _make(_offering("executor", plugin), "executor", plugin, *filter(None, [rest])))


def get_tokenizer(name: str | PathLike[str], /, **options: Any) -> Tokenizer:
    """Load a tokenizer: a Hugging Face hub id or folder, or "PLUGIN:WHAT", such as "tiktoken:o200k_base"."""
    if not isinstance(name, str | PathLike) or not name:
        raise ConfigError(f"a tokenizer is named by a hub id, a folder or PLUGIN:WHAT, not by {name!r}")
    plugin, colon, rest = fspath(name).partition(":")
    is_path = isinstance(name, PathLike) or "/" in plugin or (bool(colon) and len(plugin) == 1)  # or a drive
    if is_path or not (colon or plugin in _offering("tokenizer", plugin).factories["tokenizer"]):
        plugin, rest = _DEFAULT_TOKENIZER, fspath(name)
    catalogue = _offering("tokenizer", plugin)
    return cast(Tokenizer, _make(catalogue, "tokenizer", plugin, *filter(None, [rest]), **options))


def load_result(path: str | PathLike[str] | Readable, *, run: int | None = None) -> Result:
    """Open a result file: the SDK's own, or another tool's that a plugin reads. Its content tells which.

    ``path`` may be a binary file object, which is read to its end and left open. Where a file holds several
    runs, ``run`` picks one, counting from 1.
    """
    if isinstance(path, str | PathLike):
        runs, name = load_runs(Path(path)), fspath(path)
    else:
        runs, name = _load_runs_from(path), name_of(path)
    if run is None and len(runs) == 1:
        return runs[0]
    if run not in range(1, len(runs) + 1):
        listing = " | ".join(f"{number}: {title(result.settings)}" for number, result in enumerate(runs, 1))
        raise ConfigError(
            f"pick a run of {name} with run=N, or as FILE#N on the command line. It has {listing}"
        )
    return runs[(run or 1) - 1]


def _load_runs_from(file: Readable) -> list[Result]:
    name = name_of(file)
    with scratch_file() as copy:
        for block in blocks_of(file):
            copy.write(block)
        if not copy.tell():
            raise LLMPerfError(f"{name} is empty, or at its end; after writing to it, call seek(0)")
        if (ours := read_run_data_from(copy, name)) is not None:
            return [as_result(ours)]
        with TemporaryDirectory() as folder:  # readers take a path
            path = Path(folder, Path(name).name or "result")
            copy.seek(0)
            with path.open("wb") as on_disk:
                copyfileobj(copy, on_disk)
            try:
                return load_runs(path)
            except LLMPerfError as error:
                kind = ConfigError if isinstance(error, ConfigError) else LLMPerfError
                raise kind(str(error).replace(str(path), name)) from None


def load_runs(path: Path) -> list[Result]:
    """Return every run in a file, read by the SDK or by the first plugin that knows its format."""
    try:
        path.stat()
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    for study in ("sweep", "capacity", "sizing"):
        if (path / f"{study}.json").is_file():
            raise ConfigError(f"{path} holds several runs; open it with load_{study}")
    if not path.is_dir() and (ours := read_result(path)) is not None:
        return [ours]
    catalogue = discover()
    for name, reader in catalogue.factories["reader"].items():
        try:
            if found := reader(path):
                return [found] if isinstance(found, Result) else list(found)
        except LLMPerfError:
            raise
        except Exception as error:
            catalogue.problems.append(f"The reader {name!r} raised {explain(error)}")
    known = ", ".join(["llmperf_sdk", *catalogue.factories["reader"]])
    is_empty = not path.is_dir() and not path.stat().st_size
    what = "is empty" if is_empty else f"is not a result of: {known}"
    raise LLMPerfError(". ".join([f"{path} {what}", *catalogue.problems]))
