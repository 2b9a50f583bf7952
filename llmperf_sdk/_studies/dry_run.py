"""Makes a workload's requests without a server, to check a plan and say what it would spend."""

from itertools import islice

from llmperf_sdk._core.abilities import Prepares, describe
from llmperf_sdk._core.loads import Load
from llmperf_sdk._core.protocols import Backend, Context, Workload
from llmperf_sdk._core.request import Request
from llmperf_sdk._prompts.sizer import RequestSizer


def sample_requests(
    backend: Backend,
    workload: Workload,
    most: int,
    context_tokens: int | None = None,
    load: Load | None = None,
) -> list[Request]:
    """Return the first requests, or raise if the backend would refuse them. It sends nothing."""
    if describe(workload).get("count") == "server":  # it cannot make a request without the server
        return []
    context = Context(
        form=getattr(backend, "form", "text"),
        task=getattr(backend, "task", "generate"),
        context_tokens=context_tokens,
        load=load,
        tokenizer=getattr(workload, "tokenizer", None),
        sizer=RequestSizer,
    )
    requests = [each for each in islice(workload.requests(context), most) if isinstance(each, Request)]
    if isinstance(backend, Prepares):
        for request in requests[:1]:
            backend.prepare(request)
    return requests
