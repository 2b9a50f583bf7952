"""For tests: a simulated server, and checks of plugins and of servers. None of it needs pytest."""

from typing import TYPE_CHECKING

from llmperf_sdk._core.lazy import lazy_exports
from llmperf_sdk.testing._tokenizer import SimulatedTokenizer

if TYPE_CHECKING:
    from llmperf_sdk.testing._assertions import assert_consistent, assert_not_worse
    from llmperf_sdk.testing._cases import PromptCase, prompt_cases
    from llmperf_sdk.testing._conformance import check_backend, check_tokenizer, check_workload
    from llmperf_sdk.testing._exactness import check_exact_prompts
    from llmperf_sdk.testing._launcher import SimulatedServer
    from llmperf_sdk.testing._objectives import assert_objectives
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "_assertions": "assert_consistent assert_not_worse",
            "_cases": "PromptCase prompt_cases",
            "_conformance": "check_backend check_tokenizer check_workload",
            "_exactness": "check_exact_prompts",
            "_launcher": "SimulatedServer",
            "_objectives": "assert_objectives",
        },
    )

__all__ = [
    "PromptCase",
    "SimulatedServer",
    "SimulatedTokenizer",
    "assert_consistent",
    "assert_not_worse",
    "assert_objectives",
    "check_backend",
    "check_exact_prompts",
    "check_tokenizer",
    "check_workload",
    "prompt_cases",
]
