"""Measure how fast LLM inference services are, with numbers that are true."""

from llmperf_sdk._compare.compare import compare
from llmperf_sdk._engine.options import Progress
from llmperf_sdk._engine.run import arun, run
from llmperf_sdk._errors import ConfigError, LLMPerfError
from llmperf_sdk._plan.amend import amend
from llmperf_sdk._plan.lengths import Lengths
from llmperf_sdk._plan.loads import Concurrency, Ramp, Rate, Replay, Stages
from llmperf_sdk._plan.mix import Mix
from llmperf_sdk._plan.recorded import Dataset, Trace
from llmperf_sdk._plan.synthetic import Synthetic
from llmperf_sdk._plan.writer import exact_prompt
from llmperf_sdk._protocols import Backend, Context, Finding, Reply, Request, Tokenizer, Workload
from llmperf_sdk._protocols.constraint import Constraint
from llmperf_sdk._registry import get_backend, get_tokenizer, get_workload, hookimpl, load_result
from llmperf_sdk._results.distribution import Distribution
from llmperf_sdk._results.objective import Objective
from llmperf_sdk._results.record import RequestRecord
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.summary import Summary
from llmperf_sdk._studies.capacity import find_capacity, load_capacity
from llmperf_sdk._studies.cells import load_sweep
from llmperf_sdk._studies.consistency import check_consistency
from llmperf_sdk._studies.constraint_cost import constraint_cost
from llmperf_sdk._studies.fit import fit_runtime
from llmperf_sdk._studies.grid import Target
from llmperf_sdk._studies.runtime import RuntimeModel
from llmperf_sdk._studies.sweep import sweep

__all__ = [
    "Backend",
    "Concurrency",
    "ConfigError",
    "Constraint",
    "Context",
    "Dataset",
    "Distribution",
    "Finding",
    "LLMPerfError",
    "Lengths",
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
    "amend",
    "arun",
    "check_consistency",
    "compare",
    "constraint_cost",
    "exact_prompt",
    "find_capacity",
    "fit_runtime",
    "get_backend",
    "get_tokenizer",
    "get_workload",
    "hookimpl",
    "load_capacity",
    "load_result",
    "load_sweep",
    "run",
    "sweep",
]
