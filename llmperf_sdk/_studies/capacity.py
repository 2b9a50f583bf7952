"""Searches for the highest load that meets objectives."""

import math
from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any, Literal, Unpack, get_args

from attrs import define

from llmperf_sdk._core.abilities import describe
from llmperf_sdk._core.engine.options import (
    SHARED_OPTIONS,
    RunOptions,
    SharedOptions,
    check_names,
    spell_out_options,
    with_defaults,
)
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.errors import ConfigError, LLMPerfError, check_amount, check_choice, check_count
from llmperf_sdk._core.loads import MAX_RATE, MAX_STREAMS, Concurrency, Load, Rate, Replay
from llmperf_sdk._core.protocols import Backend, Finding, Workload
from llmperf_sdk._core.results.columns import fill_nan
from llmperf_sdk._core.results.objective import ERROR_RATE, Objective, as_objective, as_texts
from llmperf_sdk._core.results.prices import Prices
from llmperf_sdk._model.server_model import ServerModel
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._studies import capacity_folder as stored
from llmperf_sdk._studies.driver import RunWanted, Steps, Study, Update, asynchronous, blocking
from llmperf_sdk._studies.estimate import estimate_capacity
from llmperf_sdk._studies.folder import StudyFolder
from llmperf_sdk._studies.levels import GROWTH, Levels
from llmperf_sdk._studies.predicted_capacity import predicted_start
from llmperf_sdk._studies.spending import CostLimitReached
from llmperf_sdk._studies.stored_plan import planned_options
from llmperf_sdk._studies.trial_length import (
    LONGEST_SECONDS,
    USUAL_SECONDS,
    is_too_short,
    seconds_for_samples,
    seconds_to_fill,
)
from llmperf_sdk._studies.trials import By, Capacity, LimitEstimate, StoppedBy, Trial
from llmperf_sdk._studies.verdict import TrialVerdict, ended_in_failure, had_outage, verdict_on
from llmperf_sdk._workloads.fresh import Looped

_DEFAULT_ERROR_RATE = 0.01
_PROBES = _TRIALS_AFTER_A_MODEL = 3


@spell_out_options
def plan_search(
    backend: Backend,
    workload: Workload,
    objectives: Iterable[Objective | str],
    *,
    by: By = "rate",
    arrivals: Literal["poisson", "constant"] = "poisson",
    start: float | None = None,
    model: ServerModel | None = None,
    highest: float | None = None,
    precision: float = 0.05,
    max_runs: int = 10,
    max_seconds: float | None = None,
    repeats: int = 1,
    duration: float | None = None,
    prices: Prices | None = None,
    out: str | PathLike[str] | None = None,
    progress: Callable[[Trial], object] | None = None,
    **options: Unpack[SharedOptions],
) -> Study[Capacity]:
    """Find the highest load that meets the objectives: raise it until they are missed, and then close in.

    Where chance has a part, as with Poisson arrivals or varied lengths, all trials together give the answer.
    A rate also misses if its queue is still growing. Without an objective for it, the error rate may be 1%.
    On Ctrl-C, or an error after the first trial, the exception's ``result`` holds the search so far.

    Args:
        by: "rate" searches over requests per second, "concurrency" over requests or sessions in flight, and
            "speed" over how many times as fast a trace is replayed.
        start: the first level. Without it, a search by rate spends one run at concurrency 1 to choose one.
        model: the server's, from ``probe``. The search starts at the capacity that it predicts, and ends
            after three trials, unless all of those fell on one side.
        highest: the highest level to try.
        precision: stop when the limit is known to within this fraction, and the answer has been confirmed.
        repeats: how many trials to make at each level. It multiplies ``max_runs``.
        max_runs, max_seconds: the budget. No run starts that would send for longer than the time left.
        duration: seconds of sending in each run. By default it is 30, or up to 900 where requests are long or
            few. By speed, the default is the whole trace, and a shorter trace is repeated to fill a duration.
        out: a folder for the results. Calling again with the same one resumes an unfinished search.
        progress: called with each trial as it ends.
    """
    check_choice("kind of load", by, get_args(By))
    check_count("max_runs", max_runs, 2)
    check_count("repeats", repeats)
    if model is not None and (start is not None or not isinstance(model, ServerModel)):
        raise ConfigError("model must be what probe or load_model gives, and does not go with start")
    check_level = check_count if by == "concurrency" else check_amount
    most = MAX_STREAMS if by == "concurrency" else MAX_RATE
    if start is not None:
        check_level("start", start, maximum=int(most))
    if highest is not None:
        check_level("highest", highest)
    if max_seconds is not None:
        check_amount("max_seconds", max_seconds)
    check_amount("precision", precision)
    if duration is not None:
        check_amount("duration", duration)
    Rate(1, arrivals=arrivals)  # it refuses unknown arrivals
    if not (goals := [as_objective(text) for text in as_texts(objectives)]):
        raise ConfigError('a capacity search needs an objective, such as "ttft.p90 <= 500ms"')
    if floor := next((goal for goal in goals if goal.is_floor), None):
        raise ConfigError(
            f'a capacity search takes no floor, such as "{floor}", since a light load would miss it as well '
            "as a heavy one; search without it, and check the rate of the trial at capacity"
        )
    if all(goal.metric != ERROR_RATE for goal in goals):
        goals.append(Objective(ERROR_RATE, _DEFAULT_ERROR_RATE))
    check_names(options, SHARED_OPTIONS)
    run_options = with_defaults(
        {"duration": duration or USUAL_SECONDS, "objectives": goals, "prices": prices, **options}
    )
    if faults := RunPlan(Rate(1), run_options).faults(backend, workload):
        raise ConfigError("; ".join(faults))
    if by == "speed" and duration is None and not getattr(workload, "finite", False):
        raise ConfigError("a search by speed needs a trace, or another workload whose requests have times")
    return Search(
        backend=backend,
        workload=Looped(workload) if by == "speed" and duration else workload,
        options=run_options,
        duration=duration,
        by=by,
        arrivals=arrivals,
        start=start,
        model=model,
        highest=min(highest or math.inf, most),
        precision=precision,
        max_runs=max_runs * repeats,
        repeats=repeats,
        max_seconds=max_seconds or math.inf,
        out=out,
        progress=progress,
    )


find_capacity = blocking("find_capacity", plan_search)
afind_capacity = asynchronous("afind_capacity", plan_search)


@define(kw_only=True, slots=False, repr=False)
class Search(Study[Capacity]):
    backend: Backend
    workload: Workload
    options: RunOptions
    duration: float | None
    by: By
    arrivals: Literal["poisson", "constant"]
    start: float | None
    model: ServerModel | None
    highest: float
    precision: float
    max_runs: int
    repeats: int
    max_seconds: float
    out: str | PathLike[str] | None
    progress: Callable[..., object] | None

    def __attrs_post_init__(self) -> None:
        self._runs = 0
        self._is_down = False
        self._trials: list[Trial] = []
        self._judged: list[Trial] = []
        """The trials without those that had to be made again."""
        self._seconds_to_fill = 0.0
        self._outages: set[float] = set()
        self._estimate: LimitEstimate | None = None
        self._saved_trials: list[stored.SavedTrial] = []

    def steps(self, folder: StudyFolder) -> Steps[Capacity]:
        self._folder = folder
        stored.begin(folder, self.plan())
        predicted = None
        if self.model:
            options = {**self.options, "duration": self._seconds_at(1)}
            predicted = predicted_start(
                self.model, self.workload, self._load_at, self.by, self.highest, options
            )
        if not (start := self.start or predicted):
            start = (yield from self._first_rate()) if self.by == "rate" else 1
        levels = Levels(
            self.by,
            start,
            self.highest,
            self.precision,
            bool(predicted),
            _TRIALS_AFTER_A_MODEL * self.repeats,
        )
        while not isinstance(level := levels.after(self._judged, self._estimate, self._levels_left()), str):
            wanted = len(self._judged) + self.repeats
            while len(self._judged) < wanted:
                if not self._runs_left():
                    return self._finish("budget")
                yield from self._run_trial(level)
                if not self._next_is_saved():
                    self._save("unfinished")
                yield Update((self._trials[-1],))
                if self._is_down:
                    return self._finish("unknown")
        return self._finish(level)

    def so_far(self, error: BaseException, last_run: Result | None) -> Capacity | None:
        was_interrupted = not isinstance(error, Exception)
        return self._outcome("unfinished") if self._trials or was_interrupted else None

    def out_of_money(self, error: CostLimitReached, last_run: Result | None) -> Capacity:
        return self._outcome("budget", error.finding)  # its folder still says unfinished, and so resumes

    @property
    def most_seconds(self) -> float:
        """The longest that its runs can send for, all together."""
        of_one = self.duration or (math.inf if self.by == "speed" else LONGEST_SECONDS)
        return min(self.max_runs * of_one, self.max_seconds)

    def plan(self) -> dict[str, Any]:
        """Return what must stay the same for the search to resume. Its budget may change."""
        return {
            "backend": describe(self.backend),
            "workload": describe(self.workload) | {"seed": getattr(self.workload, "seed", None)},
            **{name: getattr(self, name) for name in ("by", "arrivals", "start", "highest", "precision")},
            **({"repeats": self.repeats} if self.repeats > 1 else {}),
            **({"model": self.model.to_dict()["started"]} if self.model else {}),
            **planned_options(self.options),
        }

    def _first_rate(self) -> Steps[float]:
        """Return a rate to begin with, from a short run of one stream."""
        seconds = self.duration or USUAL_SECONDS
        single = yield from self._run(Concurrency(1), seconds / 4)
        if not single.summary.succeeded:
            self._folder.set_aside(stored.run_name(self._runs))
            raise ConfigError(" ".join(f"{f.message} {f.remedy}" for f in single.findings[:2]))
        self._seconds_to_fill = seconds_to_fill(single)
        turns = fill_nan(data_of(single).records.columns.turn, 1).max()
        return GROWTH * (single.summary.requests_per_second or 1 / seconds) / int(turns)

    def _run_trial(self, level: float) -> Steps[None]:
        is_new = not self._next_is_saved()
        result = yield from self._run(self._load_at(level), self._seconds_at(level))
        name = stored.run_name(self._runs)
        # A saved run keeps its level, which differs if an earlier run had to be made again.
        if not (level := result.settings.load.get(self.by, 0)):
            raise ConfigError(f"{name} in {self.out} belongs to another search; choose another folder")
        try:
            verdict, reason = verdict_on(result)
        except ConfigError:
            self._folder.set_aside(name)
            raise
        may_be_down = is_new and verdict != "client" and ended_in_failure(result)
        if may_be_down and (why := (yield from self._why_down())):
            verdict, reason, self._is_down = "unknown", why, True
        if again := not self._is_down and self._why_again(level, verdict, result):
            verdict, reason = "unknown", again
        self._trials.append(Trial(level, verdict, reason, result))
        if not again:
            self._judged.append(self._trials[-1])
            self._estimate = estimate_capacity(self._judged, self.by)
        if self._folder.has_result(name):
            self._saved_trials.append(stored.SavedTrial(self._runs, level, verdict, reason))

    def _why_again(self, level: float, verdict: TrialVerdict, result: Result) -> str | None:
        """Return why a trial says nothing of its level, if another may. Later trials are then long enough."""
        if verdict == "missed":
            if level in self._outages or not had_outage(result):
                return None
            self._outages.add(level)  # a second one there is the load's doing
            return "the server was away for a part of it"
        self._seconds_to_fill = max(self._seconds_to_fill, seconds_to_fill(result))
        can_be_longer = (self._seconds_at(level) or 0) > (result.settings.duration or math.inf)
        return "it was too short for its requests" if can_be_longer and is_too_short(result) else None

    def _load_at(self, level: float) -> Load:
        if self.by == "concurrency":
            return Concurrency(int(level))
        return Rate(float(level), arrivals=self.arrivals) if self.by == "rate" else Replay(float(level))

    def _why_down(self) -> Steps[str | None]:
        """Return why the server fails even a few requests, or None if it only could not take the load."""
        options: dict[str, Any] = {"requests": _PROBES, "warmup": 0, "timeout": self.options["timeout"]}
        options |= {"max_cost": self.options["max_cost"], "prices": self.options["prices"]}
        load, purpose = Concurrency(_PROBES, ramp=0), f"probe {self._runs}"
        try:
            probe: Result = yield RunWanted(self.backend, self.workload, load, options, purpose)
        except LLMPerfError as error:
            return f"the server no longer answers: {error}"
        if probe.summary.succeeded or probe.summary.rate_limited:
            return None
        return f"the server fails without load too: {probe.findings[0].message}"

    def _seconds_at(self, level: float) -> float | None:
        """Return how long a trial sends. Once the limit is near, the default is long enough to judge by."""
        if self.by == "speed":
            return self.duration or (None if self.max_seconds == math.inf else self._seconds_left)
        if self.duration:
            return self.duration
        seconds = max(USUAL_SECONDS, self._seconds_to_fill)
        if any(trial.verdict == "missed" for trial in self._judged):
            rate = level if self.by == "rate" else self._judged[-1].result.summary.requests_per_second or 1
            objectives = map(str, self.options["objectives"])
            seconds = max(seconds, seconds_for_samples(objectives, rate, against_luck=bool(self._estimate)))
        return min(seconds, self._seconds_left) if self._trials else seconds

    def _run(self, load: Load, seconds: float | None) -> Steps[Result]:
        self._runs += 1
        name, options = stored.run_name(self._runs), {**self.options, "duration": seconds}
        result: Result = yield RunWanted(self.backend, self.workload, load, options, purpose=name, name=name)
        return result

    def _next_is_saved(self) -> bool:
        return self._folder.has_result(stored.run_name(self._runs + 1))

    @property
    def _seconds_left(self) -> float:
        return max(self.max_seconds - self.seconds_spent, 1e-9)

    def _runs_left(self) -> int:
        seconds = self.duration or max(USUAL_SECONDS, self._seconds_to_fill)
        if self.by == "speed" and not self.duration:  # as long as the trace has taken so far, at its slowest
            seconds = max([1e-9, *(trial.result.summary.window or 0 for trial in self._trials)])
        by_time = self._seconds_left / seconds if self._trials else math.inf
        return max(int(min(self.max_runs - self._runs, by_time)), self._next_is_saved())

    def _levels_left(self) -> int:
        return math.ceil(self._runs_left() / self.repeats)

    def _finish(self, stopped_by: StoppedBy) -> Capacity:
        verdicts = {trial.verdict for trial in self._judged or self._trials}
        return self._save("unknown" if "unknown" in verdicts and "met" not in verdicts else stopped_by)

    def _save(self, stopped_by: StoppedBy) -> Capacity:
        if self._saved_trials:  # the folder lists only trials whose files are whole
            ending = stopped_by if len(self._saved_trials) == len(self._trials) else "unfinished"
            search = stored.SavedSearch(self.by, ending, self._saved_trials, self._estimate)
            stored.write_search(self._folder, search)
        return self._outcome(stopped_by)

    def _outcome(self, stopped_by: StoppedBy, *findings: Finding) -> Capacity:
        return Capacity(
            by=self.by,
            trials=tuple(self._trials),
            stopped_by=stopped_by,
            estimate=self._estimate,
            own_findings=(*findings, *self._folder.findings),
        )
