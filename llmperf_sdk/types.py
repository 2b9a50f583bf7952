"""The parts of results and the outcomes of studies, for annotations and for plugins that build them."""

from llmperf_sdk._compare.comparison import Comparison, Pair
from llmperf_sdk._compare.gate import Gate
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._protocols.executor import Executor, Link
from llmperf_sdk._protocols.reply import Token
from llmperf_sdk._results.objective import Outcome
from llmperf_sdk._results.record import ServerSample, Settings, ToolCall
from llmperf_sdk._studies.capacity import Capacity, Trial
from llmperf_sdk._studies.cells import Cell, Sweep
from llmperf_sdk._studies.consistency import Consistency, Mismatch
from llmperf_sdk._studies.constraint_cost import ConstraintCost

__all__ = [
    "Capacity",
    "Cell",
    "Comparison",
    "Consistency",
    "ConstraintCost",
    "Difference",
    "Executor",
    "Gate",
    "Link",
    "Mismatch",
    "Outcome",
    "Pair",
    "ServerSample",
    "Settings",
    "Sweep",
    "Token",
    "ToolCall",
    "Trial",
]
