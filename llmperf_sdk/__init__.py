"""Measure how fast LLM inference services are, with numbers that are true."""

from llmperf_sdk._engine.options import Progress
from llmperf_sdk._engine.run import arun, run
from llmperf_sdk._errors import ConfigError, LLMPerfError
from llmperf_sdk._plan.lengths import Lengths
from llmperf_sdk._plan.loads import Concurrency, Rate
from llmperf_sdk._plan.mix import Mix
from llmperf_sdk._plan.synthetic import Synthetic
from llmperf_sdk._plan.writer import exact_prompt
from llmperf_sdk._protocols import Backend, Context, Finding, Reply, Request, Tokenizer, Workload
from llmperf_sdk._registry import get_backend, get_tokenizer, get_workload, hookimpl, load_result
from llmperf_sdk._results.distribution import Distribution
from llmperf_sdk._results.record import RequestRecord, Settings
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.summary import Summary

__all__ = [
    "Backend",
    "Concurrency",
    "ConfigError",
    "Context",
    "Distribution",
    "Finding",
    "LLMPerfError",
    "Lengths",
    "Mix",
    "Progress",
    "Rate",
    "Reply",
    "Request",
    "RequestRecord",
    "Result",
    "Settings",
    "Summary",
    "Synthetic",
    "Tokenizer",
    "Workload",
    "arun",
    "exact_prompt",
    "get_backend",
    "get_tokenizer",
    "get_workload",
    "hookimpl",
    "load_result",
    "run",
]
