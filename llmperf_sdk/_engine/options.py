"""The options of a run, checked before any traffic."""

import math
from collections.abc import Callable
from functools import cached_property
from os import PathLike

from attrs import field, frozen

from llmperf_sdk._errors import ConfigError, check_amount, check_count
from llmperf_sdk._plan.loads import Concurrency, Load, Ramp, Stages
from llmperf_sdk._plan.schedule import ClosedStage, Stage, stages_of
from llmperf_sdk._protocols import Backend, Workload
from llmperf_sdk._protocols.executor import Executor
from llmperf_sdk._results.objective import as_objective, as_texts
from llmperf_sdk._results.prices import Prices, check_prices


@frozen(kw_only=True)
class Progress:
    """How far a run has come. Warm-up requests count only in ``in_flight`` and ``warmed_up``."""

    elapsed: float
    """Seconds since the load began."""
    succeeded: int
    failed: int
    in_flight: int
    warmed_up: int


@frozen
class Options:
    load: Load
    requests: int | None
    duration: float | None
    warmup: int
    timeout: float
    objectives: tuple[str, ...] = field(converter=as_texts)
    prices: Prices | None
    out: str | PathLike[str] | None
    progress: Callable[[Progress], object] | None
    retries: int = 0
    workers: int = 1
    executor: str | Executor | None = None
    worker: int | None = None
    """Which of the workers this process is. It takes every ``workers``-th request, stream and due time."""

    @property
    def stride(self) -> tuple[int, int]:
        """The number of this process's first request, and the step to its next."""
        return (0, 1) if self.worker is None else (self.worker, self.workers)

    @cached_property
    def own_limit(self) -> int | None:
        return self.limit and self.own(self.limit)

    def own(self, total: int) -> int:
        """This process's part of so many requests or streams."""
        return total if self.worker is None else len(range(self.worker, total, self.workers))

    @property
    def ramp(self) -> float:
        return self.load.ramp if isinstance(self.load, Concurrency) else 0.0

    @cached_property
    def stages(self) -> list[Stage]:
        return stages_of(self.load)

    @cached_property
    def staged(self) -> bool:
        return isinstance(self.load, Ramp | Stages)

    @property
    def seconds(self) -> float:
        """How long sending lasts at most."""
        return min(self.duration or math.inf, sum(stage.seconds for stage in self.stages) or math.inf)

    @property
    def bounded(self) -> bool:
        return self.requests is not None or self.duration is not None or self.staged

    @property
    def limit(self) -> int | None:
        return None if self.requests is None else self.warmup + self.requests

    @property
    def first_wave(self) -> int:
        """How many requests may be needed at once."""
        levels = [n for stage in self.stages if isinstance(stage, ClosedStage) for _, n in stage.levels]
        streams = max(levels, default=1)
        return max(1, self.own(min(streams, self.limit or streams)))

    @property
    def _room_for_workers(self) -> float:
        """Each needs a request, a stream from the start, and a place under any limit of concurrency."""
        first = [stage.levels[0][1] for stage in self.stages[:1] if isinstance(stage, ClosedStage)]
        shapes = [self.load, *(getattr(stage, "shape", None) for stage in self.stages)]
        limits = [self.limit, *first, *(getattr(shape, "max_concurrency", None) for shape in shapes)]
        return min(filter(None, limits), default=math.inf)

    def faults(self, backend: object, workload: object) -> list[str]:
        rules = {
            "the backend needs an async generate(request, reply); get_backend builds one by name": (
                isinstance(backend, Backend)
            ),
            "the workload needs a requests(context) method": isinstance(workload, Workload),
            "the load must be a shape, such as Concurrency(16) or Rate(5)": isinstance(self.load, Load),
            "say when to stop, with requests or duration": self.bounded or getattr(workload, "finite", False),
            "progress must be a function": self.progress is None or callable(self.progress),
            'executor must be a name, such as "ray"': isinstance(self.executor, str | Executor | None),
            "out must be a path": isinstance(self.out, str | PathLike | None),
        }
        faults = [fault for fault, holds in rules.items() if not holds]

        def collect(check: Callable[..., object], *args: object) -> None:
            try:
                check(*args)
            except ConfigError as error:
                faults.append(str(error))

        if self.requests is not None:
            collect(check_count, "requests", self.requests)
        if self.duration is not None:
            collect(check_amount, "duration", self.duration)
        collect(check_count, "warmup", self.warmup, 0)
        collect(check_amount, "timeout", self.timeout)
        collect(check_count, "retries", self.retries, 0)
        collect(check_count, "workers", self.workers)
        if not faults and self.workers > (room := self._room_for_workers):
            faults.append(f"{self.workers} workers cannot share {room} streams or requests; use fewer")
        for objective in self.objectives:
            collect(as_objective, objective)
        collect(check_prices, self.prices or {})
        return faults
