"""The plan of a sweep: its cells, in the order of running, all checked before any traffic."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from itertools import product
from random import Random
from typing import Any, Literal

from attrs import evolve, field, frozen

from llmperf_sdk._core.abilities import describe
from llmperf_sdk._core.engine.options import RunOptions, faults_of, option_faults, with_defaults
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.errors import ConfigError, check_count
from llmperf_sdk._core.loads import Concurrency, Rate, Replay
from llmperf_sdk._core.protocols import Workload
from llmperf_sdk._core.request import MAX_TOKENS, Request
from llmperf_sdk._prompts.counting import Count
from llmperf_sdk._prompts.sources import Text
from llmperf_sdk._prompts.synthetic import Synthetic
from llmperf_sdk._studies.cells import Cell
from llmperf_sdk._studies.defaults import requests_needed
from llmperf_sdk._studies.dry_run import sample_requests
from llmperf_sdk._studies.stored_plan import planned_options
from llmperf_sdk._target import Target
from llmperf_sdk._workloads.amend import Repeated, amend
from llmperf_sdk._workloads.retokenize import with_tokenizer

AUTO_LOADS = tuple(Concurrency(2**power) for power in range(11))
_MAX_CELLS = 100_000
DEFAULT_REQUESTS = 10
CellLoad = Concurrency | Rate | Replay


def requests_at(
    load: CellLoad, options: Mapping[str, Any], workload: Mapping[str, Any], *, automatic: bool
) -> int | None:
    """Return how many requests a cell of this load sends, or None if its duration or its trace decides."""
    requests: int | None = options["requests"]
    if requests is None and options["duration"] is None and not isinstance(load, Replay):
        return max(DEFAULT_REQUESTS, requests_needed(load, options["objectives"], workload))
    return max(requests, requests_needed(load, (), workload)) if automatic and requests else requests


def _listed(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)


def _lengths(values: Any) -> tuple[Any, ...]:
    return () if values is None else _listed(values)


def _level_of(load: CellLoad) -> tuple[int | None, float | None, float | None]:
    """Return a cell's concurrency, rate and speed."""
    if isinstance(load, Concurrency):
        return load.streams, None, None
    return (None, float(load.per_second), None) if isinstance(load, Rate) else (None, None, float(load.speed))


@frozen(kw_only=True)
class Grid:
    targets: Mapping[str, Target]
    prompt_tokens: tuple[int, ...] = field(converter=_lengths)
    output_tokens: tuple[int, ...] = field(converter=_lengths)
    workloads: Mapping[str, Workload] | None
    loads: tuple[CellLoad | Literal["auto"], ...] = field(converter=_listed)
    repeats: int
    options: RunOptions = field(converter=with_defaults)
    count: Count
    text: Text
    temperature: float | None
    where: Callable[[Cell], object] | None

    @property
    def automatic(self) -> bool:
        return self.loads == ("auto",)

    @property
    def shapes(self) -> dict[tuple[int | None, float | None, float | None], CellLoad]:
        loads = AUTO_LOADS if self.automatic else self.loads
        return {_level_of(load): load for load in loads if isinstance(load, CellLoad)}

    @property
    def _works(self) -> list[dict[str, Any]]:
        """What a cell may send: a workload, or a pair of lengths."""
        if self.workloads is not None:
            return [{"workload": name} for name in self.workloads]
        return [
            {"prompt_tokens": p, "output_tokens": o}
            for p, o in product(self.prompt_tokens, self.output_tokens)
        ]

    def cells(self, seed: int) -> list[Cell]:
        """Return the cells in the order of running.

        Each repeat is a round of all cells in a new order, so that drift cannot pass for an effect of any
        axis.
        """
        random = Random(f"{seed} order")
        ordered: list[Cell] = []
        for repeat in range(self.repeats):
            cells = [
                Cell(index=0, target=target, **work, concurrency=c, rate=r, speed=s, repeat=repeat)
                for target, work, (c, r, s) in product(self.targets, self._works, self.shapes)
            ]
            random.shuffle(cells)
            if self.automatic:  # a load is needed only if those below it left room
                cells.sort(key=lambda cell: cell.concurrency or 0)
            ordered += filter(self.where or bool, cells)
        return [evolve(cell, index=index) for index, cell in enumerate(ordered)]

    def workload(self, cell: Cell, seed: int) -> Workload:
        target = self.targets[cell.target]
        if self.workloads and cell.workload is not None:
            settings = {"stop": target.stop or None, "temperature": self.temperature}
            given = {name: value for name, value in settings.items() if value is not None}
            own = with_tokenizer(self.workloads[cell.workload], target.tokenizer)
            return amend(own, **given) if given else own
        lengths: dict[str, Any] = {"prompt_tokens": cell.prompt_tokens, "output_tokens": cell.output_tokens}
        prompts = Synthetic(target.tokenizer, **lengths, count=self.count, text=self.text, seed=seed)
        return amend(prompts, stop=target.stop, temperature=self.temperature)

    def load(self, cell: Cell) -> CellLoad:
        return self.shapes[cell.concurrency, cell.rate, cell.speed]

    def run_options(self, cell: Cell) -> dict[str, Any]:
        named = describe(self.workloads[cell.workload]) if self.workloads and cell.workload else None
        workload = named or {"output_tokens": cell.output_tokens}
        requests = requests_at(self.load(cell), self.options, workload, automatic=self.automatic)
        return {**self.options, "requests": requests, "prices": self.targets[cell.target].prices}

    def too_long(self, cell: Cell) -> str | None:
        limit = self.targets[cell.target].context_tokens
        if limit is not None and (cell.prompt_tokens or 0) + (cell.output_tokens or 0) > limit:
            return f"not sent: it exceeds the context of {limit} tokens"
        return None

    def describe(self) -> dict[str, Any]:
        targets = {
            name: {
                "backend": describe(target.backend),
                "tokenizer": {k: v for k, v in describe(target.tokenizer).items() if k != "library"},
                "stop": list(_listed(target.stop)),
                "context_tokens": target.context_tokens,
                "prices": dict(target.prices or {}),
                **({} if target.gpus == 1 else {"gpus": target.gpus}),
            }
            for name, target in self.targets.items()
        }
        options = planned_options(self.options)
        del options["prices"]  # each target has its own
        workloads = {
            name: describe(w) | {"seed": getattr(w, "seed", None)}
            for name, w in (self.workloads or {}).items()
        }
        return {
            "targets": targets,
            **({"workloads": workloads} if workloads else {}),
            "loads": "auto" if self.automatic else [describe(load) for load in self.loads],
            "temperature": self.temperature,
            "text": list(map(str, _listed(self.text))),
            **{name: getattr(self, name) for name in ("prompt_tokens", "output_tokens", "repeats", "count")},
            **options,
        }

    def as_begun(self, plan: Mapping[str, Any]) -> "Grid":
        """Return the grid with the fixed values that a stored plan has where this one leaves the choice open.

        The cells that are left then match those that were measured.
        """
        options = dict(self.options)
        if options["warmup"] is None and plan.get("warmup", 0) == 0:
            options["warmup"] = 0
        if (
            options["requests"] is None
            and options["duration"] is None
            and plan.get("requests") == DEFAULT_REQUESTS
        ):
            options["requests"] = DEFAULT_REQUESTS
        bursts = [
            load for load in _listed(plan.get("loads")) if isinstance(load, dict) and load.get("ramp") == 0
        ]
        loads = [
            evolve(load, ramp=0) if isinstance(load, Concurrency) and load.ramp is None and bursts else load
            for load in self.loads
        ]
        return evolve(self, options=options, loads=loads)

    def check(self) -> None:
        if faults := list(dict.fromkeys(self._faults())):
            noun = "fault" if len(faults) == 1 else "faults"
            raise ConfigError(f"the plan has {len(faults)} {noun}: {'; '.join(faults)}")

    def _faults(self) -> Iterator[str]:
        named = isinstance(self.targets, Mapping) and all(isinstance(name, str) for name in self.targets)
        if not (named and self.targets and all(isinstance(t, Target) for t in self.targets.values())):
            yield 'targets must be names with a Target each, like {"small": Target(backend, tokenizer)}'
            named = False
        if not self.automatic and (not self.loads or len(self.shapes) != len(self.loads)):
            yield 'loads must be "auto", or Concurrency, Rate and Replay loads of different levels'
        yield from faults_of(check_count, "repeats", self.repeats)
        yield from self._faults_of_workloads()
        axes: list[Sized] = [self.targets if named else "", self.loads]
        axes += (
            [self.workloads]
            if isinstance(self.workloads, Mapping)
            else [self.prompt_tokens, self.output_tokens]
        )
        if isinstance(self.repeats, int) and self.repeats * math.prod(map(len, axes)) > _MAX_CELLS:
            yield f"it is over the limit of {_MAX_CELLS:,} cells"
        yield from option_faults(self.options)
        usable = {}
        for name in ("prompt_tokens", "output_tokens") if self.workloads is None else ():
            values = getattr(self, name)
            check = partial(check_count, name, maximum=MAX_TOKENS)
            faults = [fault for value in values or [values] for fault in faults_of(check, value)]
            usable[name] = [value for value in values if not faults_of(check, value)]
            yield from faults
            if len(set(usable[name])) < len(usable[name]):
                yield f"{name} has a value twice"
        for name, target in self.targets.items() if named else ():
            if not isinstance(target.stop, Iterable):
                yield f"{name}: stop must be text, or a list of texts"
                continue
            if target.context_tokens is not None:
                yield from faults_of(check_count, f"{name}: context_tokens", target.context_tokens)
            # The shortest of each length is where prompts lack room and servers have their minimums.
            shortest: dict[str, Any] = {n: min(values, default=512) for n, values in usable.items()}
            works = [shortest] if usable else [] if any(self._faults_of_workloads()) else self._works
            options = {**self.options, "requests": 1, "workers": 1, "prices": target.prices}
            plan = RunPlan(Concurrency(1), options)
            yield from plan.faults(target.backend, Repeated(Request("")))
            for cell in (Cell(index=0, target=name, **work) for work in works):
                where = ", ".join(filter(None, [name, cell.workload]))
                yield from (f"{where}: {fault}" for fault in faults_of(self._try_request, cell))

    def _faults_of_workloads(self) -> Iterator[str]:
        if (workloads := self.workloads) is None:
            if any(isinstance(load, Replay) for load in self.loads):
                yield "a Replay needs workloads whose requests have times, such as a Trace"
            return
        is_named = isinstance(workloads, Mapping) and all(isinstance(name, str) for name in workloads)
        if not (is_named and workloads and all(isinstance(each, Workload) for each in workloads.values())):
            yield 'workloads must be names with a workload each, like {"chat": Synthetic(...)}'
        if self.prompt_tokens or self.output_tokens or (self.count, self.text) != ("model", "prose"):
            yield "prompt_tokens, output_tokens, count and text do not go with workloads; set them there"

    def _try_request(self, cell: Cell) -> None:
        backend = self.targets[cell.target].backend
        offline = evolve(self, count="text") if self.count == "server" else self
        sample_requests(backend, offline.workload(cell, 0), 1, self.targets[cell.target].context_tokens)
