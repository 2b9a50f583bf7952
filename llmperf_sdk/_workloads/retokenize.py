"""Gives a workload another model's tokenizer, so that its lengths are exact for that model."""

import copy

from llmperf_sdk._core.protocols import Tokenizer, Workload
from llmperf_sdk._workloads.amend import Wrapped
from llmperf_sdk._workloads.mix import Mix
from llmperf_sdk._workloads.supplied import supplied


def with_tokenizer(workload: Workload, tokenizer: Tokenizer) -> Workload:
    """Return a copy of the workload, and of all that it is made of, with this tokenizer."""
    if not hasattr(workload, "tokenizer"):
        return supplied(workload, None, tokenizer)
    twin = copy.copy(workload)
    if isinstance(twin, Wrapped):
        twin.inner = with_tokenizer(twin.inner, tokenizer)
    elif isinstance(twin, Mix):
        twin._parts = {name: with_tokenizer(part, tokenizer) for name, part in twin._parts.items()}
    try:
        object.__setattr__(twin, "tokenizer", tokenizer)  # it may be frozen
    except AttributeError:  # a property: the workload insists on its own
        return workload
    return twin
