"""Gives a plugin's workload a seed and a tokenizer, which reach it through its context."""

from collections.abc import Iterable

from llmperf_sdk._core.errors import check_seed
from llmperf_sdk._core.protocols import Context, Tokenizer, Workload, picks_its_share
from llmperf_sdk._core.request import Request
from llmperf_sdk._prompts.counting import check_tokenizer
from llmperf_sdk._workloads.amend import Wrapped


def supplied(workload: Workload, seed: int | None, tokenizer: Tokenizer | None) -> Workload:
    """Return the workload with this seed and tokenizer. It is itself if it has them, or none is given."""
    check_seed(seed)
    if tokenizer is not None:
        check_tokenizer(tokenizer)
    given = {"seed": seed, "tokenizer": tokenizer}
    lacking = {
        name: value
        for name, value in given.items()
        if value is not None and getattr(workload, name, None) is None
    }
    if not lacking:
        return workload
    wrapped = _PickingItsShare(workload) if picks_its_share(workload) else Wrapped(workload)
    vars(wrapped).update(lacking)
    return wrapped


class _PickingItsShare(Wrapped):
    @Context.uses_share
    def requests(self, context: Context) -> Iterable[Request]:
        return self.inner.requests(context)
