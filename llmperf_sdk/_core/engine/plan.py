"""A run's load and options, checked before any traffic, and what follows from them."""

import math
import sys
from functools import cached_property

from attrs import field, frozen

from llmperf_sdk._core.engine.options import RunOptions, option_faults, with_defaults
from llmperf_sdk._core.loads import Concurrency, Load, Ramp, Stages
from llmperf_sdk._core.protocols import Backend, Share, Workload
from llmperf_sdk._core.schedule import ClosedStage, Stage, stages_of


@frozen
class RunPlan:
    load: Load
    options: RunOptions = field(converter=with_defaults)
    worker: int | None = None
    """Which of the workers this process is. None in a run without workers."""
    cache_salt: str | None = None
    """Keeps the run's prompts apart from earlier runs' in the server's cache, if they could be the same."""

    @property
    def workers(self) -> int:
        """The number of processes. "auto" is one, until it is replaced by the number that was chosen."""
        return 1 if (workers := self.options["workers"]) == "auto" else workers

    @cached_property
    def share(self) -> Share:
        """The requests, streams and due times that this process takes."""
        return Share() if self.worker is None else Share(self.worker, self.workers)

    def worker_share(self, total: int) -> int:
        """Return how many of these requests or streams are this process's."""
        return len(range(self.share.first, total, self.share.step))

    @cached_property
    def warmup(self) -> int:
        return self.options["warmup"] or 0

    @property
    def limit(self) -> int | None:
        """The most requests that the run sends, warm-up included."""
        requests = self.options["requests"]
        return None if requests is None else min(self.warmup + requests, sys.maxsize)

    @cached_property
    def worker_limit(self) -> int | None:
        return None if self.limit is None else self.worker_share(self.limit)

    @property
    def ramp(self) -> float:
        return (self.load.ramp or 0.0) if isinstance(self.load, Concurrency) else 0.0

    @cached_property
    def stages(self) -> list[Stage]:
        return stages_of(self.load)

    @cached_property
    def staged(self) -> bool:
        return isinstance(self.load, Ramp | Stages)

    @property
    def seconds(self) -> float:
        """The longest that sending lasts."""
        of_stages = sum(stage.seconds for stage in self.stages)
        return min(self.options["duration"] or math.inf, of_stages or math.inf)

    @property
    def bounded(self) -> bool:
        """Whether the run stops by count or time, and not only when the workload ends."""
        return self.options["requests"] is not None or self.options["duration"] is not None or self.staged

    @property
    def initial_concurrency(self) -> int:
        """How many requests this process may need at once."""
        levels = [n for stage in self.stages if isinstance(stage, ClosedStage) for _, n in stage.levels]
        streams = max(levels, default=1)
        return max(1, self.worker_share(min(streams, self.limit or streams)))

    @property
    def most_workers(self) -> int | None:
        """How many workers can each have a request, a stream from the start and a place under any limit."""
        first = [stage.levels[0][1] for stage in self.stages[:1] if isinstance(stage, ClosedStage)]
        shapes = [self.load, *(getattr(stage, "shape", None) for stage in self.stages)]
        limits = [self.limit, *first, *(getattr(shape, "max_concurrency", None) for shape in shapes)]
        return min(filter(None, limits), default=None)

    def faults(self, backend: object, workload: object) -> list[str]:
        """Return everything that keeps this run from starting."""
        rules = {
            "the backend needs an async generate(request, reply); get_backend builds one by name": (
                isinstance(backend, Backend)
            ),
            "the workload needs a requests(context) method": isinstance(workload, Workload),
            "the load must be a shape, such as Concurrency(16) or Rate(5)": isinstance(self.load, Load),
            "say when to stop, with requests or duration": (
                self.bounded or getattr(workload, "finite", False) or self.options["max_cost"] is not None
            ),
        }
        faults = [fault for fault, is_met in rules.items() if not is_met] + option_faults(self.options)
        if not faults and self.options["max_cost"] and not any((self.options["prices"] or {}).values()):
            faults.append("max_cost needs prices above 0, for tokens or for an hour")
        if not faults and self.workers > (most := self.most_workers or self.workers):
            faults.append(f"{self.workers} workers cannot share {most} streams or requests; use fewer")
        return faults
