"""The plan of a sweep: its cells, in the order of running, all checked before any traffic."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product
from random import Random
from typing import Any, Literal

from attrs import evolve, field, frozen

from llmperf_sdk._engine.options import Options
from llmperf_sdk._errors import ConfigError, check_count
from llmperf_sdk._plan.amend import Repeated, amend
from llmperf_sdk._plan.counting import Count
from llmperf_sdk._plan.loads import Concurrency, Rate
from llmperf_sdk._plan.sources import Text
from llmperf_sdk._plan.synthetic import Synthetic
from llmperf_sdk._protocols import Backend, Context, Request, Tokenizer, Workload
from llmperf_sdk._protocols.abilities import Prepares, describe
from llmperf_sdk._protocols.executor import Executor
from llmperf_sdk._results.objective import as_texts
from llmperf_sdk._results.prices import Prices
from llmperf_sdk._studies.cells import Cell

AUTO_LOADS = tuple(Concurrency(2**power) for power in range(11))
_MAX_CELLS = 100_000
_WAVES = 6  # enough for a steady window


@frozen
class Target:
    """A model on a backend, with its own tokenizer.

    Cells that need more than ``context_tokens`` are recorded, and not sent.
    """

    backend: Backend
    tokenizer: Tokenizer
    stop: str | Iterable[str] = field(default=(), kw_only=True)
    context_tokens: int | None = field(default=None, kw_only=True)
    prices: Prices | None = field(default=None, kw_only=True, hash=False)


def requests_at(cell: Cell, requests: int | None, *, automatic: bool) -> int | None:
    return max(requests, _WAVES * (cell.concurrency or 1)) if automatic and requests else requests


def workers_for(load: Concurrency | Rate, most: int, requests: int | None = None) -> int:
    """Each needs a stream and a request."""
    streams = load.streams if isinstance(load, Concurrency) else load.max_concurrency
    return min(filter(None, [most, streams, requests]))


def _listed(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)


@frozen(kw_only=True)
class Grid:
    targets: Mapping[str, Target]
    prompt_tokens: tuple[int, ...] = field(converter=_listed)
    output_tokens: tuple[int, ...] = field(converter=_listed)
    loads: tuple[Concurrency | Rate | Literal["auto"], ...] = field(converter=_listed)
    repeats: int
    requests: int | None
    duration: float | None
    warmup: int
    timeout: float
    retries: int
    workers: int
    executor: str | Executor | None
    objectives: tuple[str, ...] = field(converter=as_texts)
    count: Count
    text: Text
    temperature: float | None
    where: Callable[[Cell], object] | None

    @property
    def automatic(self) -> bool:
        return self.loads == ("auto",)

    @property
    def shapes(self) -> dict[tuple[int | None, float | None], Concurrency | Rate]:
        return {
            (load.streams, None) if isinstance(load, Concurrency) else (None, float(load.per_second)): load
            for load in (AUTO_LOADS if self.automatic else self.loads)
            if isinstance(load, Concurrency | Rate)
        }

    def cells(self, seed: int) -> list[Cell]:
        """Each repeat is a round of all cells in a new order, so that drift is no effect of any axis."""
        random = Random(f"{seed} order")
        ordered: list[Cell] = []
        for repeat in range(self.repeats):
            axes = product(self.targets, self.prompt_tokens, self.output_tokens, self.shapes)
            cells = [
                Cell(
                    index=0, target=t, prompt_tokens=p, output_tokens=o, concurrency=c, rate=r, repeat=repeat
                )
                for t, p, o, (c, r) in axes
            ]
            random.shuffle(cells)
            if self.automatic:  # a load is needed only if those below it left room
                cells.sort(key=lambda cell: cell.concurrency or 0)
            ordered += filter(self.where or bool, cells)
        return [evolve(cell, index=index) for index, cell in enumerate(ordered)]

    def workload(self, cell: Cell, seed: int) -> Workload:
        target = self.targets[cell.target]
        lengths: dict[str, Any] = {"prompt_tokens": cell.prompt_tokens, "output_tokens": cell.output_tokens}
        prompts = Synthetic(target.tokenizer, **lengths, count=self.count, text=self.text, seed=seed)
        return amend(prompts, stop=target.stop, temperature=self.temperature)

    def load(self, cell: Cell) -> Concurrency | Rate:
        return self.shapes[cell.concurrency, cell.rate]

    def run_options(self, cell: Cell) -> dict[str, Any]:
        requests = requests_at(cell, self.requests, automatic=self.automatic)
        names = ("duration", "warmup", "timeout", "retries", "objectives", "executor")
        shared = {name: getattr(self, name) for name in names}
        return {"requests": requests, "prices": self.targets[cell.target].prices, **shared}

    def too_long(self, cell: Cell) -> str | None:
        limit = self.targets[cell.target].context_tokens
        if limit is not None and cell.prompt_tokens + cell.output_tokens > limit:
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
            }
            for name, target in self.targets.items()
        }
        plain = """prompt_tokens output_tokens repeats requests duration warmup timeout retries objectives
        count"""
        return {
            "targets": targets,
            "loads": "auto" if self.automatic else [describe(load) for load in self.loads],
            "temperature": self.temperature,
            "text": list(map(str, _listed(self.text))),
            **{name: getattr(self, name) for name in plain.split()},
        }

    def check(self) -> None:
        if faults := list(dict.fromkeys(self._faults())):
            raise ConfigError(
                f"the plan has {len(faults)} fault{'s' * (len(faults) > 1)}: {'; '.join(faults)}"
            )

    def _faults(self) -> Iterator[str]:
        named = isinstance(self.targets, Mapping) and all(isinstance(name, str) for name in self.targets)
        if not (named and self.targets and all(isinstance(t, Target) for t in self.targets.values())):
            yield 'targets must be names with a Target each, like {"small": Target(backend, tokenizer)}'
            named = False
        if not self.automatic and (not self.loads or len(self.shapes) != len(self.loads)):
            yield 'loads must be "auto", or Concurrency and Rate loads of different levels'
        yield from _fault_of(check_count, "repeats", self.repeats)
        axes = (self.targets if named else "", self.prompt_tokens, self.output_tokens, self.loads)
        if isinstance(self.repeats, int) and self.repeats * math.prod(map(len, axes)) > _MAX_CELLS:
            yield f"it is over the limit of {_MAX_CELLS:,} cells"
        yield from _fault_of(check_count, "workers", self.workers)
        usable = {}
        for name in ("prompt_tokens", "output_tokens"):
            values = getattr(self, name)
            faults = [fault for value in values or [values] for fault in _fault_of(check_count, name, value)]
            usable[name] = [value for value in values if not list(_fault_of(check_count, name, value))]
            yield from faults
            if len(set(usable[name])) < len(usable[name]):
                yield f"{name} has a value twice"
        for name, target in self.targets.items() if named else ():
            if not isinstance(target.stop, Iterable):
                yield f"{name}: stop must be text, or a list of texts"
                continue
            if target.context_tokens is not None:
                yield from _fault_of(check_count, f"{name}: context_tokens", target.context_tokens)
            # The shortest of each length is where prompts lack room and servers have their minimums.
            prompt, output = (min(values, default=512) for values in usable.values())
            cell = Cell(index=0, target=name, prompt_tokens=prompt, output_tokens=output)
            options = Options(Concurrency(1), out=None, progress=None, **self.run_options(cell))
            yield from options.faults(target.backend, Repeated(Request("")))
            yield from (f"{name}: {fault}" for fault in _fault_of(self._try_request, cell))

    def _try_request(self, cell: Cell) -> None:
        backend = self.targets[cell.target].backend
        offline = evolve(self, count="text") if self.count == "server" else self
        context = Context(form=getattr(backend, "form", "text"))
        request = next(iter(offline.workload(cell, 0).requests(context)))
        if isinstance(backend, Prepares):
            backend.prepare(request)


def _fault_of(check: Callable[..., object], *args: object) -> Iterator[str]:
    try:
        check(*args)
    except ConfigError as error:
        yield str(error)
