"""Searches several targets, to size a deployment of each."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from os import PathLike
from typing import Any

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError, LLMPerfError, build, check_amount
from llmperf_sdk._core.protocols import Finding, Workload
from llmperf_sdk._core.results.objective import Objective, as_texts
from llmperf_sdk._result import Result
from llmperf_sdk._studies import capacity_folder, sizing_folder
from llmperf_sdk._studies.capacity import Search, plan_search
from llmperf_sdk._studies.driver import RunWanted, Steps, Study, Update, asynchronous, blocking
from llmperf_sdk._studies.folder import StudyFolder, claim_folder
from llmperf_sdk._studies.replicas import Deployment
from llmperf_sdk._studies.sizing import Sizing
from llmperf_sdk._studies.spending import CostLimitReached
from llmperf_sdk._studies.trials import Capacity, Trial
from llmperf_sdk._target import Target
from llmperf_sdk._workloads.amend import amend
from llmperf_sdk._workloads.retokenize import with_tokenizer

_INTERRUPTED = Finding(
    "interrupted",
    "The sizing stopped before its end.",
    "If it has an output folder, the same call resumes it.",
)


def plan_sizing(
    targets: Mapping[str, Target] | Mapping[str, Capacity],
    workload: Workload | None = None,
    objectives: Iterable[Objective | str] = (),
    *,
    rate: float | None = None,
    out: str | PathLike[str] | None = None,
    progress: Callable[[str, Trial], object] | None = None,
    **options: Any,
) -> Study[Sizing]:
    """Find each target's capacity, and from it the replicas and the cost of serving a rate.

    Each target is one replica, and counts the workload with its own tokenizer. A target that cannot be
    measured is listed with the reason, and the rest go on.

    Args:
        targets: ``Target``s by name; or else finished searches by name, which sends nothing.
        rate: the load to serve, in requests or conversations a second, or in the unit of ``by``.
        out: a folder. Calling again with the same one resumes, and keeps the searches that have finished.
        progress: called with the target's name and each trial, as it ends.
        options: those of ``find_capacity``. They apply to each search, but ``max_cost`` to all together.
    """
    named = isinstance(targets, Mapping) and targets and all(isinstance(name, str) for name in targets)
    if rate is not None:
        check_amount("rate", rate)
    searches = {name: each for name, each in targets.items() if isinstance(each, Capacity)} if named else {}
    if named and len(searches) == len(targets):
        if workload or objectives or options or out:
            raise ConfigError(
                "finished searches have their own workload and objectives, and take only a rate"
            )
        return _Finished(sizing_folder.side_by_side(searches, rate))
    live = {name: each for name, each in targets.items() if isinstance(each, Target)} if named else {}
    if not named or len(live) < len(targets):
        raise ConfigError(
            'targets must be names with a Target each, like {"tp2": Target(backend, tokenizer)}'
        )
    if rate is None or not isinstance(workload, Workload):
        raise ConfigError("sizing needs a workload, objectives, and the rate to serve")
    goals = as_texts(objectives)
    plans = {name: _search_of(name, target, workload, goals, options) for name, target in live.items()}
    return SizingStudy(plans, {name: target.gpus for name, target in live.items()}, rate, out, progress)


size = blocking("size", plan_sizing)
asize = asynchronous("asize", plan_sizing)


def _search_of(
    name: str, target: Target, workload: Workload, objectives: Iterable[str], options: Mapping[str, Any]
) -> Search:
    own = with_tokenizer(workload, target.tokenizer)
    own = amend(own, stop=target.stop) if target.stop else own
    prices = {"prices": target.prices} if target.prices else {}
    try:
        search = build("sizing", plan_search, target.backend, own, objectives, **{**options, **prices})
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from None
    assert isinstance(search, Search)
    return search


class _Finished(Study[Sizing]):
    def __init__(self, sizing: Sizing) -> None:
        self._sizing = sizing

    def steps(self, folder: StudyFolder) -> Steps[Sizing]:
        yield from ()
        return self._sizing

    def so_far(self, error: BaseException, last_run: Result | None) -> None:
        return None


class SizingStudy(Study[Sizing]):
    def __init__(
        self,
        searches: Mapping[str, Search],
        gpus: Mapping[str, float],
        rate: float,
        out: str | PathLike[str] | None,
        progress: Callable[..., object] | None,
    ) -> None:
        self.searches, self._gpus, self._rate, self.out, self.progress = searches, gpus, rate, out, progress
        self._by = next(iter(searches.values())).by
        self._found: dict[str, Capacity] = {}
        self._failures: list[Finding] = []
        self._running: str | None = None

    def steps(self, folder: StudyFolder) -> Steps[Sizing]:
        self._folder = folder
        targets = [sizing_folder.SavedTarget(name, gpus) for name, gpus in self._gpus.items()]
        sizing_folder.begin(folder, sizing_folder.SavedSizing(self._rate, self._by, targets))
        for number, (name, search) in enumerate(self.searches.items(), 1):
            with claim_folder(folder.path and sizing_folder.search_folder(folder.path, number)) as inner:
                search.out = inner.path
                saved = capacity_folder.finished(inner, search.plan())
                self._found[name] = saved or (yield from self._search(name, search, inner))
                self._running = None
        if len(self._failures) == len(self.searches) and not any(s.trials for s in self._found.values()):
            raise ConfigError(" ".join(failure.message for failure in self._failures))
        return self._outcome()

    def _search(self, name: str, search: Search, folder: StudyFolder) -> Steps[Capacity]:
        """Pass a search's runs on to the driver, and its results back."""
        with closing(search.steps(folder)) as steps:
            step, self._running, began = next(steps), name, self.seconds_spent  # a changed plan raises here
            try:
                while True:
                    try:
                        result = yield _as_part(step, name, folder)
                    except LLMPerfError as error:
                        step = steps.throw(error)
                    else:
                        search.seconds_spent = self.seconds_spent - began
                        step = steps.send(result)
            except StopIteration as end:
                found: Capacity = end.value
                return found
            except LLMPerfError as error:
                message = f"{name} could not be measured: {str(error).rstrip('.')}."
                self._failures.append(Finding("not_measured", message, "Mend that, and size again."))
                return evolve(
                    search.so_far(error, None) or sizing_folder.not_begun(self._by), stopped_by="unknown"
                )

    def so_far(self, error: BaseException, last_run: Result | None) -> Sizing | None:
        if self._running and (search := self.searches[self._running].so_far(error, last_run)):
            self._found[self._running] = search
        return self._outcome(_INTERRUPTED) if any(search.trials for search in self._found.values()) else None

    def out_of_money(self, error: CostLimitReached, last_run: Result | None) -> Sizing:
        if self._running:
            self._found[self._running] = self.searches[self._running].out_of_money(error, last_run)
        return self._outcome(error.finding)

    def _outcome(self, *findings: Finding) -> Sizing:
        deployments = (
            Deployment(
                target=name,
                search=self._found.get(name) or sizing_folder.not_begun(self._by),
                rate=self._rate,
                gpus_per_replica=gpus,
            )
            for name, gpus in self._gpus.items()
        )
        own = (*findings, *self._failures, *self._folder.findings)
        return Sizing(deployments=tuple(deployments), rate=self._rate, own_findings=own)


def _as_part(step: RunWanted | Update, name: str, folder: StudyFolder) -> RunWanted | Update:
    if isinstance(step, Update):
        return Update((name, *step.arguments))
    return evolve(step, purpose=f"{name} {step.purpose}", folder=folder)  # two targets may share a cache
