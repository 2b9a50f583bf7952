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

    @property
    def ramp(self) -> float:
        return self.load.ramp if isinstance(self.load, Concurrency) else 0.0

    @cached_property
    def stages(self) -> list[Stage]:
        return stages_of(self.load)

    @property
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
        return min(streams, self.limit or streams)

    def faults(self, backend: object, workload: object) -> list[str]:
        rules = {
            "the backend needs an async generate(request, reply); get_backend builds one by name": (
                isinstance(backend, Backend)
            ),
            "the workload needs a requests(context) method": isinstance(workload, Workload),
            "the load must be a shape, such as Concurrency(16) or Rate(5)": isinstance(self.load, Load),
            "say when to stop, with requests or duration": self.bounded or getattr(workload, "finite", False),
            "progress must be a function": self.progress is None or callable(self.progress),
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
        for objective in self.objectives:
            collect(as_objective, objective)
        collect(check_prices, self.prices or {})
        return faults
