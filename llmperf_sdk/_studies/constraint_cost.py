"""Measures the overhead of a constraint, against the same workload without it."""

from collections.abc import Iterable, Sequence
from typing import Unpack

from attrs import define, frozen

from llmperf_sdk._constraints.constraint import Constraint
from llmperf_sdk._core.engine.options import RunOptions, spell_out_options
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.loads import Concurrency, Load
from llmperf_sdk._core.protocols import Backend, Context, Finding, Workload
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.findings.table import merged
from llmperf_sdk._core.results.record import RequestRecord
from llmperf_sdk._core.writing import check_free
from llmperf_sdk._render.notebook import pretty, section
from llmperf_sdk._render.summary import cell
from llmperf_sdk._render.text import aligned, milliseconds, printable
from llmperf_sdk._result import Result
from llmperf_sdk._studies.driver import RunWanted, Steps, Study, asynchronous, blocking
from llmperf_sdk._studies.folder import StudyFolder
from llmperf_sdk._workloads.amend import Wrapped, amend


@frozen(kw_only=True, repr=False)
class ConstraintCost:
    """The outcome of ``constraint_cost``: one load, run with and without a constraint."""

    plain: Result
    """The run without the constraint."""
    constrained: Result
    """The run with the constraint. It leaves out the first use."""
    first_use: RequestRecord
    """The first constrained request, sent alone. It pays for compiling the grammar, unless that is cached."""
    second_use: RequestRecord
    """The second constrained request, also sent alone."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings of both runs."""
        return merged(
            [("the plain run", self.plain.findings), ("the constrained run", self.constrained.findings)],
            "runs",
        )

    @property
    def compile_time(self) -> float | None:
        """The first use's time to first token minus the second's, in seconds. It is a single sample."""
        first, second = self.first_use, self.second_use
        if first is second or {first.status, second.status} != {"ok"} or not (first.ttft and second.ttft):
            return None
        return first.ttft - second.ttft

    def ratio(self, metric: str = "tpot") -> float | None:
        """Return the median with the constraint divided by the median without, or None if unknown.

        ``metric`` is "ttft", "tpot" or "latency". Reply lengths differ, so latency says little.
        """
        if metric not in ("ttft", "tpot", "latency"):
            raise ConfigError(f"unknown metric {metric!r}; choose from: latency, tpot, ttft")
        without, under = (getattr(result.summary, metric) for result in (self.plain, self.constrained))
        if not without.p50 or under.p50 is None or "p50" in (*without.lower_bounds, *under.lower_bounds):
            return None
        return float(under.p50 / without.p50)

    def _rows(self) -> list[list[str]]:
        rows = [["median", "plain ", "constrained ", "ratio "]]
        for metric in ("ttft", "tpot", "latency", "output_tokens"):
            is_time = metric != "output_tokens"
            ratio = self.ratio(metric) if is_time else None
            cells = [cell(result.summary, metric, "p50") for result in (self.plain, self.constrained)]
            rows.append([f"{metric} (ms)" if is_time else metric, *cells, f"{ratio:.2f} " if ratio else "- "])
        return rows

    def _notes(self) -> list[str]:
        first = (
            f"first use: ttft {milliseconds(self.first_use.ttft)} ms, "
            f"against {milliseconds(self.second_use.ttft)} ms the second time"
        )
        notes = [
            f"! without the constraint, {f.message}" for f in self.plain.findings if f.code == "failures"
        ]
        return [first, *map(printable, notes)]

    def __str__(self) -> str:
        return "\n".join([str(self.constrained), "", *aligned(self._rows()), *self._notes()])

    def __repr__(self) -> str:
        ratio = self.ratio()
        return f"<ConstraintCost: the ratio of tpot is {'unknown' if ratio is None else f'{ratio:.2f}'}>"

    def _repr_html_(self) -> str:
        cost = section("The cost of the constraint", (), [self._rows()], self._notes())
        return self.constrained._repr_html_() + cost

    _repr_pretty_ = pretty


@spell_out_options
def _plan_cost(
    backend: Backend, workload: Workload, load: Load, constraint: Constraint, **options: Unpack[RunOptions]
) -> Study[ConstraintCost]:
    """Measure the overhead of a constraint: run the workload without it, and then with it.

    Between the two runs, two constrained requests go alone, to show the first use apart. ``out`` gets the
    constrained run. Each run has other prompts, so that none finds another's in the cache.

    On Ctrl-C, the KeyboardInterrupt's ``result`` attribute holds the cost so far, or the plain run's
    ``Result`` if the constrained run had not begun.
    """
    plan = RunPlan(load, options)
    if faults := plan.faults(backend, workload):
        raise ConfigError("; ".join(faults))
    check_free(plan.options["out"])
    return _CostStudy(backend, workload, plan, constraint)


constraint_cost = blocking("constraint_cost", _plan_cost)
aconstraint_cost = asynchronous("aconstraint_cost", _plan_cost)


@define(slots=False, repr=False)
class _CostStudy(Study[ConstraintCost]):
    backend: Backend
    workload: Workload
    plan: RunPlan
    constraint: Constraint
    _plain: Result | None = None
    _alone: Sequence[RequestRecord] = ()

    def steps(self, folder: StudyFolder) -> Steps[ConstraintCost]:
        backend, load, options = self.backend, self.plan.load, self.plan.options
        constrained = amend(self.workload, constraint=self.constraint)
        without = _CheckConstraintFirst(amend(self.workload, constraint=None), self.constraint)
        self._plain = yield RunWanted(backend, without, load, {**options, "out": None}, purpose="plain")
        two: dict[str, object] = {"requests": 2, "warmup": 0, "timeout": options["timeout"]}
        two |= {"max_cost": options["max_cost"], "prices": options["prices"]}
        self._alone = (yield RunWanted(backend, constrained, Concurrency(1), two, purpose="alone")).records
        return self._outcome((yield RunWanted(backend, constrained, load, options, purpose="constrained")))

    def so_far(self, error: BaseException, last_run: Result | None) -> ConstraintCost | Result | None:
        if self._alone and last_run:
            return self._outcome(last_run)
        return self._plain or last_run

    def _outcome(self, constrained: Result) -> ConstraintCost:
        assert self._plain
        first, second = self._alone[0], self._alone[-1]
        return ConstraintCost(plain=self._plain, constrained=constrained, first_use=first, second_use=second)


class _CheckConstraintFirst(Wrapped):
    """Checks the constraint first, so that a backend refuses it before the plain run and not after it."""

    def __init__(self, workload: Workload, constraint: Constraint) -> None:
        super().__init__(workload)
        self._constraint = constraint

    def requests(self, context: Context) -> Iterable[Request]:
        context.check(Request("Hello", output_tokens=16, constraint=self._constraint))
        return super().requests(context)
