"""Searches for the highest load that meets objectives."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from attrs import evolve, frozen

from llmperf_sdk._engine.run import run
from llmperf_sdk._errors import ConfigError, check_amount, check_choice, check_count
from llmperf_sdk._plan.amend import reseed
from llmperf_sdk._plan.loads import Concurrency, Rate
from llmperf_sdk._protocols import Backend, Workload
from llmperf_sdk._protocols.executor import Executor
from llmperf_sdk._results.objective import ERROR_RATE, Objective, as_objective, as_texts
from llmperf_sdk._results.prices import Prices
from llmperf_sdk._results.record import RequestRecord
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.table import aligned, number, printable
from llmperf_sdk._studies import capacity_file as stored
from llmperf_sdk._studies.capacity_file import By, StoppedBy, Verdict
from llmperf_sdk._studies.cells import as_part
from llmperf_sdk._studies.grid import workers_for

_GROWTH = 4
_DEFAULT_ERROR_RATE = 0.01


@frozen
class Trial:
    """One run. "client" means that it proves nothing about the server, since this process was the limit."""

    level: float
    verdict: Verdict
    reason: str
    result: Result


@frozen(kw_only=True, repr=False)
class Capacity:
    """The outcome of ``find_capacity``. Levels are requests a second, or streams."""

    by: By
    trials: tuple[Trial, ...]
    stopped_by: StoppedBy

    @property
    def capacity(self) -> float | None:
        """The highest level that met the objectives. None if none did."""
        return self.bracket[0]

    @property
    def bracket(self) -> tuple[float | None, float | None]:
        """That level, and the lowest at which the server missed. None: the server was never seen to miss."""
        met, missed = (
            [t.level for t in self.trials if t.verdict == verdict] for verdict in ("met", "missed")
        )
        return max(met, default=None), min(missed, default=None)

    def to_dict(self) -> dict[str, Any]:
        """JSON values, without the records."""
        found = {"capacity": self.capacity, "bracket": list(self.bracket), "stopped_by": self.stopped_by}
        trials = [
            {"level": t.level, "verdict": t.verdict, "reason": t.reason, **as_part(t.result)}
            for t in self.trials
        ]
        return {"kind": "capacity", "by": self.by, **found, "trials": trials}

    def __repr__(self) -> str:
        rows = [
            [f"{trial.level:.4g}", number(trial.result.summary.output_tokens_per_second), trial.verdict]
            for trial in self.trials
        ]
        reasons = ["", *(trial.reason for trial in self.trials)]
        table = map("  ".join, zip(aligned([[self.by, "output/s", "verdict"], *rows]), reasons, strict=True))
        lines = [headline(self), ENDINGS[self.stopped_by], "", *table]
        return "\n".join(printable(line.rstrip()) for line in lines)


def headline(search: Capacity) -> str:
    low, high = search.bracket
    found = "no load that was tried met the objectives"
    if low is not None:
        found = f"capacity: {low:.4g} {UNITS[search.by]}"
    return f"{found}; " + ("the server was not seen to miss" if high is None else f"it missed at {high:.4g}")


UNITS = {"rate": "requests/s", "concurrency": "streams"}
ENDINGS = {
    "precision": "The search reached its precision.",
    "budget": "The search ran out of runs or time before it reached its precision.",
    "highest": "The search reached the highest level allowed, so the server may take more.",
    "client": "This process was the limit, so the server may take more.",
    "infeasible": "A lower load would not help.",
    "unfinished": "The search was stopped before its end, or is still going.",
}


def find_capacity(
    backend: Backend,
    workload: Workload,
    objectives: Iterable[Objective | str],
    *,
    by: By = "rate",
    arrivals: Literal["poisson", "constant"] = "poisson",
    start: float | None = None,
    highest: float | None = None,
    precision: float = 0.05,
    max_runs: int = 10,
    max_seconds: float | None = None,
    duration: float = 30,
    warmup: int = 0,
    timeout: float = 600,
    prices: Prices | None = None,
    out: str | PathLike[str] | None = None,
    progress: Callable[[Trial], object] | None = None,
    workers: int = 1,
    executor: str | Executor | None = None,
) -> Capacity:
    """Raise the load until the objectives are missed, and then close in. Each run has fresh prompts.

    A rate also misses if its queue is still growing. Without an objective for it, the error rate may be 1%.

    Args:
        start: the first level. Without it, a search by rate spends one run on a lone stream to choose one.
        highest: never try more than this.
        precision: stop when the level that missed is within this share of the one that met.
        max_runs, max_seconds: the budget. No run starts that would send for longer than the time left.
        duration: seconds of sending in each run. Make it many times a request's latency.
        out: a folder for each run's result, which ``load_capacity`` opens.
        progress: called with each trial as it ends.
        workers: as for ``run``, like the options not named here. A load of fewer streams uses fewer.
    """
    check_choice("kind of load", by, ("rate", "concurrency"))
    check_count("max_runs", max_runs, 2)
    for name, value in {"start": start, "highest": highest, "max_seconds": max_seconds}.items():
        if value is not None:
            (check_count if by == "concurrency" and name != "max_seconds" else check_amount)(name, value)
    check_amount("precision", precision)
    check_amount("duration", duration)
    check_count("workers", workers)
    Rate(1, arrivals=arrivals)
    if not (goals := [as_objective(text) for text in as_texts(objectives)]):
        raise ConfigError('a capacity search needs an objective, such as "ttft.p90 <= 500ms"')
    if all(goal.metric != ERROR_RATE for goal in goals):
        goals.append(Objective(ERROR_RATE, _DEFAULT_ERROR_RATE))
    folder = None if out is None else stored.new_folder(out)
    ends_at = time.monotonic() + (max_seconds or math.inf)
    results: list[Result] = []

    def measure(load: Concurrency | Rate, seconds: float = duration) -> Result:
        path = stored.run_path(folder, len(results) + 1) if folder else None
        fresh = reseed(workload, f"capacity {len(results)}")
        limits: dict[str, Any] = {"duration": seconds, "warmup": warmup, "timeout": timeout}
        limits |= {"workers": workers_for(load, workers), "executor": executor}
        results.append(run(backend, fresh, load, objectives=goals, prices=prices, out=path, **limits))
        return results[-1]

    def saved(stopped_by: StoppedBy) -> Capacity:
        if folder:
            numbered = enumerate(search.trials, len(results) - len(search.trials) + 1)
            trials = [stored.SavedTrial(n, t.level, t.verdict, t.reason) for n, t in numbered]
            stored.write_search(folder, stored.SavedSearch(by, stopped_by, trials))
        return Capacity(by=by, trials=tuple(search.trials), stopped_by=stopped_by)

    latency = 0.0
    if start is None and by == "rate":
        lone = measure(Concurrency(1), duration / 4)
        if not lone.summary.succeeded:
            raise ConfigError(" ".join(f"{f.message} {f.remedy}" for f in lone.findings[:2]))
        start = _GROWTH * (lone.summary.requests_per_second or 1 / duration)
    search = _Search(by, min(start or 1, highest or math.inf), highest or math.inf, precision)
    while isinstance(level := search.next_level(), float):
        if len(results) >= max_runs or (search.trials and time.monotonic() + duration > ends_at):
            return saved("budget")
        # Streams that start together would stay together, and the server would see only bursts.
        ramp = min(latency, duration)
        load = Rate(level, arrivals=arrivals) if by == "rate" else Concurrency(int(level), ramp=ramp)
        result = measure(load)
        latency = result.summary.latency.p50 or latency
        search.trials.append(Trial(level if by == "rate" else int(level), *_judge(result), result))
        saved("unfinished")
        if progress:
            progress(search.trials[-1])
    return saved(level)


def load_capacity(folder: str | PathLike[str]) -> Capacity:
    """Open a capacity search's folder, finished or not."""
    saved = stored.read_search(Path(folder))
    trials = (
        Trial(
            t.level if saved.by == "rate" else int(t.level),
            t.verdict,
            t.reason,
            stored.read_run(Path(folder), t.run),
        )
        for t in saved.trials
    )
    return Capacity(by=saved.by, trials=tuple(trials), stopped_by=saved.stopped_by)


class _Search:
    def __init__(self, by: By, start: float, highest: float, precision: float) -> None:
        self._whole = by == "concurrency"
        self._start, self._highest, self._step = start, highest, 1 + precision
        self.trials: list[Trial] = []

    def next_level(self) -> float | Literal["precision", "highest", "client", "infeasible"]:
        if not self.trials:
            return float(self._start)
        low = max((trial.level for trial in self.trials if trial.verdict == "met"), default=None)
        above = min((t for t in self.trials if t.verdict != "met"), key=lambda t: t.level, default=None)
        if above is None:
            return (
                "highest" if (low or 0) >= self._highest else float(min((low or 1) * _GROWTH, self._highest))
            )
        blamed = above.verdict == "client"
        if low is None:
            summary = above.result.summary
            alone = above.level == 1 if self._whole else (summary.concurrency or 0) < 0.1 and not blamed
            if alone:
                return "client" if blamed else "infeasible"
            return float(max(1, above.level // _GROWTH)) if self._whole else above.level / _GROWTH
        if above.level <= low * self._step * (1 + 1e-9) or (self._whole and above.level - low == 1):
            return "client" if blamed else "precision"
        if self._whole:
            return float(min(max(round(math.sqrt(low * above.level)), low + 1), above.level - 1))
        # No rate is met that is much above what the server got through when it had more than enough.
        served = max(t.result.summary.requests_per_second or 0 for t in self.trials if t.verdict != "met")
        ceiling = min(above.level, 1.1 * served) if 1.1 * served > low else above.level
        return max(math.sqrt(low * ceiling), min(low * self._step, math.sqrt(low * above.level)))


def _judge(result: Result) -> tuple[Verdict, str]:
    findings = {finding.code: finding.message for finding in result.findings}
    if "workload_ended" in findings or ("stopped_early" in findings and not result.summary.failed):
        raise ConfigError(findings.get("workload_ended") or findings["stopped_early"])
    if "worker_lost" in findings:
        return "client", findings["worker_lost"]
    misses = list(_misses(result))
    ours = [
        findings[code]
        for code in ("concurrency_not_reached", "rate_not_reached", "client_lag")
        if code in findings
    ]
    ours += ["This machine ran out of descriptors or ports."] * ("client" in result.summary.errors)
    if not misses:  # a timetable counts our own waiting, but idle streams flatter the server
        return ("client", ours[0]) if "concurrency_not_reached" in findings else ("met", "")
    if ours:
        sent = (r for r in result.records if r.status != "dropped" and r.error_kind != "client")
        if (
            not any(_misses(evolve(result, records=tuple(map(_at_best, sent)))))
            or not result.summary.succeeded
        ):
            return "client", ours[0]
    return "missed", "; ".join(misses)


def _misses(result: Result) -> Iterator[str]:
    for outcome in result.summary.objectives:
        if not outcome.met:
            yield f"{outcome.objective}: " + ("unknown" if outcome.value is None else f"{outcome.value:.4g}")
    if any(finding.code == "queue_growing" for finding in result.findings):
        yield "the queue was still growing"


def _at_best(record: RequestRecord) -> RequestRecord:
    """As if every delay that may have been ours was."""
    lag, later_tokens = record.client_lag, sum(record.chunk_tokens[1:]) or 1
    return evolve(
        record,
        due_at=None,
        ttft=record.ttft and record.ttft - lag,
        latency=record.latency and record.latency - lag,
        tpot=record.tpot and record.tpot - lag / later_tokens,
    )
