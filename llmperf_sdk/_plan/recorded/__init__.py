"""Workloads from what was recorded: the user's own prompts, and traces of real traffic."""

from llmperf_sdk._plan.recorded.dataset import Dataset
from llmperf_sdk._plan.recorded.trace import Trace

__all__ = ["Dataset", "Trace"]
