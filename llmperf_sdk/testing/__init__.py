"""For tests: a simulated server, and checks of plugins and of servers. None of it needs pytest."""

from llmperf_sdk.testing._assertions import assert_consistent, assert_not_worse
from llmperf_sdk.testing._backend_conformance import check_backend
from llmperf_sdk.testing._cases import prompt_cases
from llmperf_sdk.testing._conformance import check_tokenizer, check_workload
from llmperf_sdk.testing._exactness import check_exact_prompts
from llmperf_sdk.testing._launcher import SimulatedServer
from llmperf_sdk.testing._tokenizer import SimulatedTokenizer

__all__ = [
    "SimulatedServer",
    "SimulatedTokenizer",
    "assert_consistent",
    "assert_not_worse",
    "check_backend",
    "check_exact_prompts",
    "check_tokenizer",
    "check_workload",
    "prompt_cases",
]
