"""Measure how fast LLM inference services are, with numbers that are true."""

from typing import TYPE_CHECKING

from llmperf_sdk._constraints.constraint import Constraint
from llmperf_sdk._core.backend_sessions import inner_session
from llmperf_sdk._core.engine.options import Progress
from llmperf_sdk._core.errors import ConfigError, LLMPerfError
from llmperf_sdk._core.lazy import lazy_exports
from llmperf_sdk._core.loads import Concurrency, Ramp, Rate, Replay, Stages
from llmperf_sdk._core.mask import Mask
from llmperf_sdk._core.protocols import Backend, Context, Finding, Tokenizer, Workload
from llmperf_sdk._core.reply import Reply
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.distribution import Distribution
from llmperf_sdk._core.results.metrics import Summary
from llmperf_sdk._core.results.objective import Objective
from llmperf_sdk._core.results.record import RequestRecord
from llmperf_sdk._function import from_function
from llmperf_sdk._prompts.lengths import Lengths
from llmperf_sdk._prompts.synthetic import Synthetic
from llmperf_sdk._prompts.writer import exact_prompt
from llmperf_sdk._registry import get_backend, get_tokenizer, get_workload, hookimpl, load_result
from llmperf_sdk._result import Result
from llmperf_sdk._run.functions import arun, run, start
from llmperf_sdk._run.job import Job
from llmperf_sdk._workloads.amend import amend
from llmperf_sdk._workloads.mix import Mix

if TYPE_CHECKING:
    from llmperf_sdk._compare.compare import compare
    from llmperf_sdk._datasets.dataset import Dataset
    from llmperf_sdk._discovery.discover import discover
    from llmperf_sdk._history.history import history
    from llmperf_sdk._model.explanation import explain
    from llmperf_sdk._model.server_model import load_model
    from llmperf_sdk._rerun import rerun
    from llmperf_sdk._studies.capacity import afind_capacity, find_capacity
    from llmperf_sdk._studies.capacity_folder import load_capacity
    from llmperf_sdk._studies.consistency import acheck_consistency, check_consistency
    from llmperf_sdk._studies.constraint_cost import aconstraint_cost, constraint_cost
    from llmperf_sdk._studies.fit import fit_runtime
    from llmperf_sdk._studies.probe import aprobe, probe
    from llmperf_sdk._studies.runtime import RuntimeModel
    from llmperf_sdk._studies.size import asize, size
    from llmperf_sdk._studies.sizing_folder import load_sizing
    from llmperf_sdk._studies.sweep import asweep, sweep
    from llmperf_sdk._studies.sweep_folder import load_sweep
    from llmperf_sdk._target import Target
    from llmperf_sdk._traces.trace import Trace
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "_compare.compare": "compare",
            "_datasets.dataset": "Dataset",
            "_discovery.discover": "discover",
            "_history.history": "history",
            "_model.explanation": "explain",
            "_model.server_model": "load_model",
            "_studies.probe": "aprobe probe",
            "_rerun": "rerun",
            "_traces.trace": "Trace",
            "_studies.capacity": "afind_capacity find_capacity",
            "_studies.capacity_folder": "load_capacity",
            "_studies.consistency": "acheck_consistency check_consistency",
            "_studies.constraint_cost": "aconstraint_cost constraint_cost",
            "_studies.fit": "fit_runtime",
            "_target": "Target",
            "_studies.runtime": "RuntimeModel",
            "_studies.size": "asize size",
            "_studies.sizing_folder": "load_sizing",
            "_studies.sweep": "asweep sweep",
            "_studies.sweep_folder": "load_sweep",
        },
    )

__all__ = [
    "Backend",
    "Concurrency",
    "ConfigError",
    "Constraint",
    "Context",
    "Dataset",
    "Distribution",
    "Finding",
    "Job",
    "LLMPerfError",
    "Lengths",
    "Mask",
    "Mix",
    "Objective",
    "Progress",
    "Ramp",
    "Rate",
    "Replay",
    "Reply",
    "Request",
    "RequestRecord",
    "Result",
    "RuntimeModel",
    "Stages",
    "Summary",
    "Synthetic",
    "Target",
    "Tokenizer",
    "Trace",
    "Workload",
    "acheck_consistency",
    "aconstraint_cost",
    "afind_capacity",
    "amend",
    "aprobe",
    "arun",
    "asize",
    "asweep",
    "check_consistency",
    "compare",
    "constraint_cost",
    "discover",
    "exact_prompt",
    "explain",
    "find_capacity",
    "fit_runtime",
    "from_function",
    "get_backend",
    "get_tokenizer",
    "get_workload",
    "history",
    "hookimpl",
    "inner_session",
    "load_capacity",
    "load_model",
    "load_result",
    "load_sizing",
    "load_sweep",
    "probe",
    "rerun",
    "run",
    "size",
    "start",
    "sweep",
]
