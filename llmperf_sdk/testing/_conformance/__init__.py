"""The conformance kit. A check accuses a plugin only on evidence that a correct one cannot give."""

from llmperf_sdk.testing._conformance.backend import check_backend
from llmperf_sdk.testing._conformance.tokenizer import check_tokenizer
from llmperf_sdk.testing._conformance.verdicts import require
from llmperf_sdk.testing._conformance.workload import check_workload

__all__ = ["check_backend", "check_tokenizer", "check_workload", "require"]
