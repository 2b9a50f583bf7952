"""Builds what a command measures from its plan and flags, and asks the servers for what those leave open."""

import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any
from urllib.parse import urlsplit

import attrs
import typer

from llmperf_sdk._cli.backend_flags import BackendFlags, masked_backend
from llmperf_sdk._cli.credentials import mask
from llmperf_sdk._cli.flags import given, panel, prices_from
from llmperf_sdk._cli.plan import Plan
from llmperf_sdk._cli.target_tables import crossed, give_keys, overridden
from llmperf_sdk._cli.workload_flags import NO_TOKENIZER, TokenizerFlags
from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._core.mask import include, include_mask, mask_for_options
from llmperf_sdk._core.protocols import Backend, Tokenizer
from llmperf_sdk._registry import backend_takes, get_tokenizer
from llmperf_sdk._render.text import printable
from llmperf_sdk._target import Target

flag = panel("Target")
WAIT_SECONDS = 600
_OF_THE_TARGET = ("stop", "context_tokens", "prices", "gpus")
Price = Annotated[
    list[str] | None,
    typer.Option(
        help="A price for the cost figures: input=X and output=X per million tokens, or hour=X for the "
        "deployment. Repeatable."
    ),
]


@attrs.frozen
class TargetFlags:
    target: Annotated[list[str] | None, flag("The plan's target to measure, if not all. Repeatable.")] = None
    wait: Annotated[
        float | None,
        flag(f"Wait so many seconds for a server that is still loading. With no number, {WAIT_SECONDS}."),
    ] = None
    context_tokens: Annotated[
        int | None, flag("The model's context length in tokens. A sweep skips the cells that need more.")
    ] = None
    gpus: Annotated[float | None, flag("How many GPUs one replica takes.", show_default="1")] = None
    price: Price = None
    dry_run: Annotated[bool, flag("Print what this would spend, and send nothing.", "--dry-run")] = False


@attrs.frozen
class Setup:
    """A target that may lack a tokenizer, as a run of a dataset can."""

    backend: Backend
    tokenizer: Tokenizer | None
    settings: dict[str, Any]

    def as_target(self) -> Target:
        assert self.tokenizer
        return Target(self.backend, self.tokenizer, **self.settings)


@attrs.frozen
class Targets:
    plan: Plan
    backend: BackendFlags
    tokenizer: TokenizerFlags
    flags: TargetFlags

    def all(self) -> dict[str, Target]:
        return {name: setup.as_target() for name, setup in self._build(self._settings(), True).items()}

    def one(self, needs_tokenizer: Callable[[], bool]) -> Setup:
        if len(settings := self._settings()) > 1:
            raise ConfigError(
                f"{self.plan.path} has several targets; pick one with --target: {', '.join(settings)}"
            )
        (only,) = settings.values()
        (setup,) = self._build(settings, "tokenizer" not in only and needs_tokenizer()).values()
        return setup

    def _settings(self) -> dict[str, dict[str, Any]]:
        """Return each target's settings: the plan's shared ones, under its tables, under the flags."""
        plan, groups = self.plan, (self.backend, self.tokenizer, self.flags)
        shared = _as_settings(*groups)
        typed = _as_settings(*(plan.only_typed(group) for group in groups))  # type: ignore[arg-type]
        tables = crossed(plan)
        for name in self.flags.target or ():
            check_choice("target", name, [each for each in tables if each])
        tables = {name: table for name, table in tables.items() if name in (self.flags.target or tables)}
        if "url" in typed and len({str(table.get("url")) for table in tables.values()}) > 1:
            raise ConfigError(f"{plan.path} has several servers; say with --target which one --url replaces")
        if plan.saved and "url" not in typed:
            raise ConfigError("name the server to run it against with --url; a saved URL is never contacted")
        if len(tables) > 1:  # it is for one server, and so is given out as the environment's key is
            typed.pop("api_key", None)
            shared.pop("api_key", None)
        planned = {name: value for name, value in shared.items() if name not in typed}
        settings = {name: overridden(planned | table, typed) for name, table in tables.items()}
        give_keys(settings.values(), self.backend.key)
        return {name or str(s.get("model") or s.get("backend", "openai")): s for name, s in settings.items()}

    def _build(self, settings: Mapping[str, dict[str, Any]], needs_tokenizer: bool) -> dict[str, Setup]:
        setups, faults, load_tokenizer = {}, [], _tokenizer_loader()
        for name, own in settings.items():
            try:
                setups[name] = self._setup(name, own, load_tokenizer, needs_tokenizer)
            except (ConfigError, TypeError) as error:
                if not (self.plan.backends or self.plan.models):
                    raise
                faults.append(f"{name}: {error}")
        if faults:
            raise ConfigError(f"{self.plan.path}: {'; '.join(faults)}")
        return setups

    def _setup(
        self, name: str, options: dict[str, Any], load: Callable[..., Tokenizer], needs_tokenizer: bool
    ) -> Setup:
        # A flag's stop sequences are the backend's defaults, and a plan's are the model's.
        names = [n for n in _OF_THE_TARGET if n in options and (n != "stop" or not self.backend.stop)]
        own = {n: options.pop(n) for n in names}
        if not isinstance(own.get("stop", ""), str | list):
            raise ConfigError("stop must be text, or a list of texts")
        kind, named = options.pop("backend", None), options.pop("tokenizer", None)
        tokenizer_options, url = options.pop("tokenizer_options", {}), options.get("url")
        include_mask(mask, mask_for_options(options))
        backend = masked_backend(kind or "openai", options)  # bad options are refused before any look-up
        tokenizer = None if named is None else load(named, **tokenizer_options)
        must_ask = tokenizer is None and needs_tokenizer
        if must_ask and not url:
            raise ConfigError(NO_TOKENIZER)
        if self.flags.dry_run or not url or not backend_takes(kind or "openai", "server_info"):
            if must_ask and not self.flags.dry_run:
                raise ConfigError(NO_TOKENIZER)
            return Setup(backend, get_tokenizer("simulated") if must_ask else tokenizer, own)
        is_bare = not kind and isinstance(url, str) and not urlsplit(url).path.strip("/")
        if not (must_ask or is_bare or self.flags.wait):
            return Setup(backend, tokenizer, own)
        from llmperf_sdk._discovery.discover import discover, discover_backend

        if must_ask:
            found = discover(backend=kind, wait=self.flags.wait or 0, **options)
            heading = f"{printable(name)}:\n" if self.plan.backends else ""
            print(mask(f"{heading}{found}\n"), file=sys.stderr, flush=True)
            backend, tokenizer = found.backend, found.tokenizer
            own = given(context_tokens=found.context_tokens) | own
        else:
            backend = discover_backend(backend=kind, wait=self.flags.wait or 0, **options)
        include(mask, backend)
        return Setup(backend, tokenizer, own)


def _tokenizer_loader() -> Callable[..., Tokenizer]:
    """Return a ``get_tokenizer`` that loads each only once."""
    loaded: dict[str, Tokenizer] = {}

    def load(name: str, **options: Any) -> Tokenizer:
        if (key := repr((name, options))) not in loaded:
            loaded[key] = get_tokenizer(name, **options)
        return loaded[key]

    return load


def _as_settings(backend: BackendFlags, tokenizer: TokenizerFlags, flags: TargetFlags) -> dict[str, Any]:
    """Return flags under the names that a plan's tables use."""
    return backend.options() | given(
        backend=backend.backend,
        tokenizer=tokenizer.tokenizer,
        tokenizer_options=tokenizer.options() or None,
        context_tokens=flags.context_tokens,
        gpus=flags.gpus,
        prices=prices_from(flags.price),
    )
