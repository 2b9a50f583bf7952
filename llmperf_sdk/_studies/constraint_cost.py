"""What a constraint costs, against the same workload without it."""

from collections.abc import Iterable
from typing import Any

from attrs import frozen

from llmperf_sdk._engine.run import run
from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.amend import Wrapped, amend, reseed
from llmperf_sdk._plan.loads import Concurrency, Load
from llmperf_sdk._protocols import Backend, Context, Request, Workload
from llmperf_sdk._protocols.constraint import Constraint
from llmperf_sdk._results.file import check_free
from llmperf_sdk._results.record import RequestRecord
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.table import aligned, cell, milliseconds, printable


@frozen(kw_only=True, repr=False)
class ConstraintCost:
    """One load, run with and without a constraint."""

    plain: Result
    constrained: Result
    """It leaves out the first use."""
    first_use: RequestRecord
    """The first constrained request, sent alone. The server compiles the grammar for it, unless it had."""
    second_use: RequestRecord
    """The next one, also alone."""

    @property
    def compile_time(self) -> float | None:
        """Seconds by which the first use's first token came later than the second's. It is one sample."""
        first, second = self.first_use, self.second_use
        if first is second or {first.status, second.status} != {"ok"} or not (first.ttft and second.ttft):
            return None
        return first.ttft - second.ttft

    def ratio(self, metric: str = "tpot") -> float | None:
        """The median with the constraint over the median without. Lengths differ, so latency says little."""
        if metric not in ("ttft", "tpot", "latency"):
            raise ConfigError(f"unknown metric {metric!r}; choose from: latency, tpot, ttft")
        without, under = (getattr(result.summary, metric) for result in (self.plain, self.constrained))
        if not without.p50 or under.p50 is None or "p50" in (*without.lower_bounds, *under.lower_bounds):
            return None
        return float(under.p50 / without.p50)

    def __repr__(self) -> str:
        rows = [["median", "plain ", "constrained ", "ratio "]]
        for metric in ("ttft", "tpot", "latency", "output_tokens"):
            is_time = metric != "output_tokens"
            ratio = self.ratio(metric) if is_time else None
            cells = [cell(result.summary, metric, "p50") for result in (self.plain, self.constrained)]
            rows.append([f"{metric} (ms)" if is_time else metric, *cells, f"{ratio:.2f} " if ratio else "- "])
        first = (
            f"first use: ttft {milliseconds(self.first_use.ttft)} ms, "
            f"against {milliseconds(self.second_use.ttft)} ms the second time"
        )
        notes = [
            f"! without the constraint, {f.message}" for f in self.plain.findings if f.code == "failures"
        ]
        return "\n".join([str(self.constrained), "", *aligned(rows), first, *map(printable, notes)])


def constraint_cost(
    backend: Backend, workload: Workload, load: Load, constraint: Constraint, **options: Any
) -> ConstraintCost:
    """Run the workload without the constraint and then with it. ``options`` are those of ``run``.

    Between the two runs, two constrained requests go alone, to show the first use apart. ``out`` gets the
    constrained run. Each run draws generated prompts anew, so that none finds another's in the cache.
    """
    check_free(options.get("out"))
    constrained = amend(workload, constraint=constraint)
    without = _Before(reseed(amend(workload, constraint=None), "plain"), constraint)
    plain = run(backend, without, load, **{name: value for name, value in options.items() if name != "out"})
    timeout = {"timeout": options["timeout"]} if "timeout" in options else {}
    alone = run(backend, reseed(constrained, "alone"), Concurrency(1), requests=2, **timeout).records
    return ConstraintCost(
        plain=plain,
        constrained=run(backend, constrained, load, **options),
        first_use=alone[0],
        second_use=alone[-1],
    )


class _Before(Wrapped):
    """Has the backend refuse the constraint before the plain run, and not after it."""

    def __init__(self, workload: Workload, constraint: Constraint) -> None:
        super().__init__(workload)
        self._constraint = constraint

    def requests(self, context: Context) -> Iterable[Request]:
        context.check(Request("Hello", output_tokens=16, constraint=self._constraint))
        return super().requests(context)
