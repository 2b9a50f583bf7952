"""Checks a run's arguments, and puts together its engine, recorder and callbacks."""

import secrets
from collections.abc import Mapping
from typing import Any

from anyio.lowlevel import EventLoopToken
from attrs import evolve

from llmperf_sdk._core.abilities import describe, source_files_of
from llmperf_sdk._core.engine.callbacks import Callbacks
from llmperf_sdk._core.engine.loop import Engine
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.engine.recorder import Recorder
from llmperf_sdk._core.engine.session import Session
from llmperf_sdk._core.errors import ConfigError, attach_result
from llmperf_sdk._core.loads import Load
from llmperf_sdk._core.mask import mask_of
from llmperf_sdk._core.protocols import Backend, Workload
from llmperf_sdk._core.results.privacy import prompt_texts
from llmperf_sdk._prompts.counting import PromptCounter
from llmperf_sdk._prompts.sizer import RequestSizer
from llmperf_sdk._result import Result, as_result
from llmperf_sdk._workers.automatic import with_chosen_workers
from llmperf_sdk._workers.coordinator import Coordinator


class RunParts:
    def __init__(
        self,
        backend: Backend,
        workload: Workload,
        load: Load,
        options: Mapping[str, Any],
        callers_loop: EventLoopToken | None,
    ) -> None:
        plan = RunPlan(load, options)
        if faults := plan.faults(backend, workload):
            raise ConfigError("; ".join(faults))
        plan = with_chosen_workers(plan, backend, workload)
        self.mask = mask_of(backend, workload)
        sources = None if _adds_prompt_text(backend) else source_files_of(workload)
        self.recorder = Recorder(plan, self.mask, sources)
        self.engine = _engine_for(backend, workload, plan, self.recorder)
        self.callbacks = Callbacks(plan.options, self.recorder, callers_loop)

    def finish(self, error: BaseException | None = None) -> Result | None:
        """Close the run, and return its result if the load had begun. An error gets that as ``result``."""
        self.recorder.finish()
        result = as_result(self.recorder.result) if self.recorder.result else None
        if error is not None and (result is not None or not isinstance(error, Exception)):
            attach_result(error, result)
        return result


def _adds_prompt_text(backend: Backend) -> bool:
    try:
        return any(prompt_texts(describe(backend)))
    except Exception:  # it may be able to describe itself only in a session
        return True


def _engine_for(backend: Backend, workload: Workload, plan: RunPlan, recorder: Recorder) -> Engine:
    seed = getattr(workload, "seed", None)
    if seed is not None or not getattr(workload, "generates_prompts", False):
        plan = evolve(plan, cache_salt=secrets.token_hex(8))
    seed = seed if isinstance(seed, int) else secrets.randbits(48)
    if plan.workers == 1 and plan.options["executor"] is None:
        return Session(backend, workload, plan, seed, recorder, PromptCounter, RequestSizer)
    return Coordinator(backend, workload, plan, seed, recorder)
