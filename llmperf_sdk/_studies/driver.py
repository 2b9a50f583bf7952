"""Drives a study: it yields the runs that it wants, and receives their results.

The driver gives each run fresh prompts, saves it, answers from the folder when a study resumes, reports
progress, and hands over what was measured when the study is cancelled.
"""

import inspect
import secrets
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Coroutine, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial, wraps
from os import PathLike
from typing import Any, Generic, ParamSpec, TypeVar, get_args

import anyio
import anyio.to_thread
from attrs import frozen

from llmperf_sdk._core.engine.callbacks import wait_in_thread
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.errors import LLMPerfError, attach_result, result_of
from llmperf_sdk._core.loads import Load
from llmperf_sdk._core.protocols import Backend, Workload
from llmperf_sdk._core.results.columns import fill_nan
from llmperf_sdk._result import Result, data_of
from llmperf_sdk._run.functions import arun
from llmperf_sdk._run.functions import run as run_blocking
from llmperf_sdk._studies.defaults import warmed_up
from llmperf_sdk._studies.folder import StudyFolder, claim_folder
from llmperf_sdk._studies.spending import CostLimitReached, Spending, ran_out_of_money
from llmperf_sdk._workloads.fresh import fresh

T = TypeVar("T")
P = ParamSpec("P")


@frozen
class RunWanted:
    backend: Backend
    workload: Workload
    load: Load
    options: Mapping[str, Any]
    purpose: str | None = None
    """Gives it prompts that differ from the study's other runs'. With None, the workload stays as it is."""
    name: str | None = None
    """Its file in the study's folder, without the suffix."""
    folder: StudyFolder | None = None
    """The folder of the part of the study that it belongs to, if that has its own."""


@frozen
class Update:
    """The arguments for the study's progress callback."""

    arguments: tuple[object, ...]


Steps = Generator[RunWanted | Update, Any, T]


class Study(ABC, Generic[T]):
    out: str | PathLike[str] | None = None
    progress: Callable[..., object] | None = None
    seconds_spent = 0.0
    """The time that its runs have taken so far. The driver keeps it up to date."""

    @abstractmethod
    def steps(self, folder: StudyFolder) -> Steps[T]:
        """Yield runs and updates, and return the outcome. A run's yield gives its result, or raises."""

    @abstractmethod
    def so_far(self, error: BaseException, last_run: Result | None) -> object:
        """Return the outcome up to an interrupt or an error, or None.

        ``last_run`` is a result that ``steps`` has not received.
        """

    def out_of_money(self, error: CostLimitReached, last_run: Result | None) -> T | None:
        """Return the outcome of a study that ``max_cost`` ended, or None if it needs all its runs."""
        return None


class _Driver(Generic[T]):
    outcome: T

    def __init__(self, study: Study[T], folder: StudyFolder, steps: Steps[T]) -> None:
        self._study, self._folder, self._steps = study, folder, steps
        self.last_run: Result | None = None
        self._error: LLMPerfError | None = None
        self._seed = secrets.randbits(48)
        self._spending, self._has_counted_folder = Spending(), False
        self._used = 0
        """How many of the workload's requests the study's runs have taken."""

    def tasks(self) -> Iterator[RunWanted | Callable[[], object]]:
        """Yield each run to make and each callback to call. The caller does so before asking for the next."""
        was_restored = False
        while step := self._next_step():
            if isinstance(step, Update):
                if self._study.progress and not was_restored:
                    yield partial(self._study.progress, *step.arguments)
                continue
            folder = step.folder or self._folder
            self.last_run = folder.restore(step.name) if step.name else None
            was_restored = self.last_run is not None
            goes_on = step.purpose and not getattr(step.workload, "generates_prompts", False)
            if goes_on and step.name:  # an interrupted attempt's prompts are in the server's cache too
                self._used += sum(map(_requests_taken, folder.attempts(step.name)))
            if not was_restored:
                yield step
            if goes_on and self.last_run:
                self._used += _requests_taken(self.last_run)

    def _next_step(self) -> RunWanted | Update | None:
        result, error, self.last_run, self._error = self.last_run, self._error, None, None
        try:
            return self._steps.throw(error) if error else self._steps.send(result)
        except StopIteration as end:
            self.outcome = end.value
            return None

    @contextmanager
    def making(self, run: RunWanted, now: Callable[[], float]) -> Iterator[tuple[Workload, dict[str, Any]]]:
        """Yield a run's workload and options. The block makes the run, and sets ``last_run``."""
        workload, options, folder = run.workload, _cap_workers(run), run.folder or self._folder
        if options.get("max_cost") is not None and not self._has_counted_folder:
            self._has_counted_folder = True
            for earlier in self._folder.all_results():
                self._spending.add(earlier)
        options = self._spending.within_limit(options)
        attempt = folder.attempts_at(run.name) if run.name else 0
        if run.purpose:
            workload = fresh(workload, f"{run.purpose} {attempt}", self._seed, self._used)
        workload, options = warmed_up(workload, run.load, options)
        if run.name:
            options["out"] = folder.file_for_attempt(run.name, attempt)
        began = now()
        try:
            yield workload, options
        except LLMPerfError as error:
            self._error = error
        except BaseException as error:
            self.last_run = result_of(error)
            raise
        else:
            if self.last_run and self._has_counted_folder:
                self._spending.add(self.last_run)
                if ran_out_of_money(self.last_run):  # its file stays an attempt, to be made again
                    raise CostLimitReached(run.options["max_cost"])
            if run.name and self.last_run:
                folder.keep(run.name, self.last_run, options["out"])
        self._study.seconds_spent += now() - began


def _requests_taken(result: Result) -> int:
    """Return how far into its workload a run came. Workers take turns, and the fastest decides."""
    data, taken = data_of(result), Counter[float]()
    for part in (data.records.columns, data.warmup_records.columns):
        taken.update(fill_nan(part[~(part.turn > 1)].worker, 0).tolist())
    return max(taken.values(), default=0) * (len(result.settings.workers) or 1)


def _cap_workers(run: RunWanted) -> dict[str, Any]:
    """Return a run's options, with no more workers than its load can use."""
    plan = RunPlan(run.load, run.options)
    most = plan.most_workers or plan.workers
    return {**run.options, "workers": most} if plan.workers > most else dict(run.options)


@contextmanager
def _driving(study: Study[T]) -> Iterator[_Driver[T]]:
    with claim_folder(study.out) as folder, closing(study.steps(folder)) as steps:
        driver = _Driver(study, folder, steps)
        try:
            yield driver
        except BaseException as error:
            if (
                isinstance(error, CostLimitReached)
                and (outcome := study.out_of_money(error, driver.last_run)) is not None
            ):
                driver.outcome = outcome
                return
            attach_result(error, study.so_far(error, driver.last_run or result_of(error)))
            raise


def asynchronous(name: str, make_study: Callable[P, Study[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Return a function that carries out a study on the caller's event loop."""

    @wraps(make_study)
    async def run_study(*arguments: P.args, **options: P.kwargs) -> T:
        # Steps summarize, fit and read files, which would stall the caller's loop. They get a pool, since
        # leaving it waits for a step that a cancellation cut into.
        with _driving(make_study(*arguments, **options)) as driver, ThreadPoolExecutor(1) as pool:
            tasks = driver.tasks()
            while task := await anyio.to_thread.run_sync(pool.submit(lambda: next(tasks, None)).result):
                if isinstance(task, RunWanted):
                    with driver.making(task, anyio.current_time) as (workload, run_options):
                        driver.last_run = await arun(task.backend, workload, task.load, **run_options)
                elif inspect.isawaitable(returned := task()):
                    await returned
        return driver.outcome

    _rename(run_study, name)
    run_study.__doc__ = f"Do what ``{name.removeprefix('a')}`` does, on the caller's event loop."
    return run_study


def blocking(name: str, make_study: Callable[P, Study[T]]) -> Callable[P, T]:
    """Return a function that carries out a study. Its callbacks run in the caller's thread."""

    @wraps(make_study)
    def run_study(*arguments: P.args, **options: P.kwargs) -> T:
        with _driving(make_study(*arguments, **options)) as driver:
            for task in driver.tasks():
                if isinstance(task, RunWanted):
                    with driver.making(task, time.perf_counter) as (workload, run_options):
                        driver.last_run = run_blocking(task.backend, workload, task.load, **run_options)
                elif inspect.isawaitable(returned := task()):
                    wait_in_thread(returned)
        return driver.outcome

    _rename(run_study, name)
    return run_study


def _rename(function: Callable[..., object], name: str) -> None:
    """Have ``help()`` show a study's public name, and its outcome as what it returns."""
    function.__name__ = function.__qualname__ = name
    signature = inspect.signature(function)
    (outcome,) = get_args(signature.return_annotation)
    vars(function)["__signature__"] = signature.replace(return_annotation=outcome)
