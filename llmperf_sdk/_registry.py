"""Finds plugins through entry points, and builds what they offer by name."""

import warnings
from collections.abc import Callable, Mapping
from importlib import metadata
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, cast

import pluggy
from attrs import Factory, define

from llmperf_sdk._errors import ConfigError, LLMPerfError, build, check_choice, explain
from llmperf_sdk._protocols import Backend, Tokenizer, Workload
from llmperf_sdk._protocols.executor import Executor
from llmperf_sdk._results.reading import read_result
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.table import title

GROUP = "llmperf_sdk"
hookimpl = pluggy.HookimplMarker(GROUP)
_hookspec = pluggy.HookspecMarker(GROUP)

Kind = Literal["backend", "tokenizer", "workload", "reader", "executor"]
KINDS: tuple[Kind, ...] = ("backend", "tokenizer", "workload", "reader", "executor")
_DEFAULT_TOKENIZER = "huggingface"


class _Hooks:
    @_hookspec
    def llmperf_backends(self) -> None:
        """Names to factories, which ``get_backend(name, **options)`` calls with the options."""

    @_hookspec
    def llmperf_tokenizers(self) -> None:
        """Names to factories, which ``get_tokenizer("name:rest", **options)`` calls with the rest."""

    @_hookspec
    def llmperf_workloads(self) -> None:
        """Names to factories, which ``get_workload(name, **options)`` calls with the options."""

    @_hookspec
    def llmperf_readers(self) -> None:
        """Names to functions that take a path, and give a Result or a list, or None for others' files."""

    @_hookspec
    def llmperf_executors(self) -> None:
        """Names to factories, which ``run(executor="name:rest")`` calls with the rest, if there is any."""


@define
class Catalogue:
    """What the installed plugins offer. It is made anew for each look-up, so there is no shared state."""

    factories: dict[Kind, dict[str, Callable[..., Any]]] = Factory(lambda: {kind: {} for kind in KINDS})
    providers: dict[tuple[Kind, str], str] = Factory(dict)
    problems: list[str] = Factory(list)

    def find(self, kind: Kind, name: str) -> Callable[..., Any]:
        try:
            check_choice(kind, name, self.factories[kind])
        except ConfigError as error:
            raise ConfigError(". ".join([str(error), *self.problems])) from None
        return self.factories[kind][name]

    def add(self, entry: metadata.EntryPoint) -> None:
        provider = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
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
    catalogue = Catalogue()
    # Ours come first, so that a third party cannot take over a built-in name.
    entries = metadata.entry_points(group=GROUP)
    for entry in sorted(entries, key=lambda e: (not e.dist or e.dist.name != "llmperf-sdk", e.name)):
        catalogue.add(entry)
    return catalogue


def _make(catalogue: Catalogue, kind: Kind, name: str, /, *args: object, **options: object) -> Any:
    factory = catalogue.find(kind, name)
    for problem in catalogue.problems:
        warnings.warn(problem, RuntimeWarning, stacklevel=3)
    return build(f"{name} {kind}", factory, *args, **options)


def get_backend(name: str, /, **options: Any) -> Backend:
    """Build a registered backend, such as ``get_backend("openai", url=..., model=...)``. Sends nothing."""
    return cast(Backend, _make(discover(), "backend", name, **options))


def get_workload(name: str, /, **options: Any) -> Workload:
    """Build a workload that a plugin registered."""
    return cast(Workload, _make(discover(), "workload", name, **options))


def get_executor(name: str) -> Executor:
    plugin, _, rest = name.partition(":")
    return cast(Executor, _make(discover(), "executor", plugin, *filter(None, [rest])))


def get_tokenizer(name: str | PathLike[str], /, **options: Any) -> Tokenizer:
    """Load a tokenizer: a Hugging Face hub id or folder, or "PLUGIN:WHAT", such as "tiktoken:o200k_base"."""
    if not isinstance(name, str | PathLike) or not name:
        raise ConfigError(f"a tokenizer is named by a hub id, a folder or PLUGIN:WHAT, not by {name!r}")
    catalogue = discover()
    plugin, colon, rest = fspath(name).partition(":")
    is_prefix = bool(colon) and len(plugin) > 1 and "/" not in plugin  # not a drive letter or a folder
    if isinstance(name, PathLike) or not (is_prefix or plugin in catalogue.factories["tokenizer"]):
        plugin, rest = _DEFAULT_TOKENIZER, fspath(name)
    return cast(Tokenizer, _make(catalogue, "tokenizer", plugin, *filter(None, [rest]), **options))


def load_result(path: str | PathLike[str], *, run: int | None = None) -> Result:
    """Open a result file: one of ours, or another tool's that a plugin reads. Its content tells which.

    ``run`` picks one, from 1, where a file holds several.
    """
    runs = load_runs(Path(path))
    if run is None and len(runs) == 1:
        return runs[0]
    if run not in range(1, len(runs) + 1):
        listing = " | ".join(f"{number}: {title(result.settings)}" for number, result in enumerate(runs, 1))
        raise ConfigError(
            f"pick a run of {path} with run=N, or as FILE#N on the command line. It has {listing}"
        )
    return runs[(run or 1) - 1]


def load_runs(path: Path) -> list[Result]:
    for study in ("sweep", "capacity"):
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
    what = "is empty" if not path.is_dir() and not path.stat().st_size else f"is not a result of: {known}"
    raise LLMPerfError(". ".join([f"{path} {what}", *catalogue.problems]))
