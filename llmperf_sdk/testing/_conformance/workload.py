"""Checks that a workload keeps its protocol's promises."""

import random
from collections.abc import Sequence
from functools import partial
from itertools import islice

from attrs import evolve

from llmperf_sdk._core.protocols import Context, Share, Tokenizer, Workload, picks_its_share
from llmperf_sdk._core.request import REQUEST_FIELDS, Request, prompt_json
from llmperf_sdk._prompts.counting import PromptCounter, message_text
from llmperf_sdk._prompts.sizer import RequestSizer
from llmperf_sdk.testing._conformance.credentials import Credentials
from llmperf_sdk.testing._conformance.other_process import OtherProcesses
from llmperf_sdk.testing._conformance.verdicts import require

_REQUESTS = 20
_LONGEST_TEMPLATE = 64
_USE_THE_SEED = "draw all randomness from a random.Random(context.seed) that requests() makes"


def check_workload(workload: Workload) -> None:
    """Raise AssertionError, naming the fault and its remedy, unless the workload conforms.

    It looks at the first twenty requests, and also makes them in two child processes.
    """
    require(isinstance(workload, Workload), "a workload needs requests(context)")
    credentials = Credentials(workload)
    elsewhere = OtherProcesses(partial(_first_requests, workload, 1))
    with credentials.hidden_in_faults():
        first = _first_requests(workload, 1)
        require(first, "the workload gave no requests")
        require(
            all(isinstance(request, Request) for request in first), "a workload must give Request objects"
        )
        _check_seed(workload, first)
        for request in first:
            prompt_json(request)
            _check_prompt_tokens(request, getattr(workload, "tokenizer", None))
        _check_share(workload)
        if getattr(workload, "finite", False):
            beyond = islice(workload.requests(_context(workload, 1)), 1_000_000, None)
            require(next(beyond, None) is None, "the workload sets finite, but gave over a million requests")
        credentials.check_part(workload)
        for other in elsewhere.results(2, credentials.hide):  # in one, a small set may keep its order
            require(
                other == first,
                f"the requests differ between processes ({_difference(first, other)}), so workers would "
                "repeat some and skip others; sort any set, and use neither hash() nor the time",
            )


def _context(workload: Workload, seed: int) -> Context:
    return Context(seed=seed, tokenizer=getattr(workload, "tokenizer", None), sizer=RequestSizer)


def _first_requests(workload: Workload, seed: int) -> list[Request]:
    return list(islice(workload.requests(_context(workload, seed)), _REQUESTS))


def _check_seed(workload: Workload, first: Sequence[Request]) -> None:
    other_seed = _first_requests(workload, 2)
    require(other_seed, "a workload must give its requests again for each run; start afresh in requests()")
    state, again = random.getstate(), []
    try:
        for request in islice(workload.requests(_context(workload, 1)), _REQUESTS):
            again.append(request)
            random.random()  # as any other thread may, between two requests
    finally:
        random.setstate(state)
    require(
        first == again,
        f"one context.seed must give the same requests ({_difference(first, again)}); {_USE_THE_SEED}",
    )
    if getattr(workload, "generates_prompts", False) and getattr(workload, "seed", None) is None:
        require(
            list(map(prompt_json, first)) != list(map(prompt_json, other_seed)),
            "the workload sets generates_prompts, but another context.seed gives the same prompts, which a "
            f"server would have cached; {_USE_THE_SEED}",
        )


def _check_prompt_tokens(request: Request, tokenizer: Tokenizer | None) -> None:
    if (claimed := request.prompt_tokens) is None:
        return
    remedy = "count the prompt with the model's tokenizer, or leave prompt_tokens out"
    if not isinstance(request.prompt, str | None):
        ids = len(request.prompt)
        require(claimed == ids, f"prompt_tokens is {claimed}, and the prompt has {ids} token ids; {remedy}")
    elif tokenizer:
        counts = {PromptCounter(tokenizer, "text", bare=bare)(request) for bare in (False, True)}
        require(
            claimed in counts, f"prompt_tokens is {claimed}, and the tokenizer counts {max(counts)}; {remedy}"
        )
    elif not request.tools and not request.extra_body:
        messages = request.messages or [{"content": request.prompt}]
        text = " ".join(map(message_text, messages))
        words, most = len(text.split()), len(text.encode()) + _LONGEST_TEMPLATE * len(messages)
        may_hold_media = not all(isinstance(message.get("content"), str) for message in messages)
        require(
            words / 2 <= claimed and (claimed <= most or may_hold_media),
            f"prompt_tokens is {claimed}, which no tokenizer would count in {words} words; {remedy}",
        )


class _NoPadding(RequestSizer):
    """Leaves requests as they are, since ``fit`` may rightly give a worker other padding."""

    def fit(self, request: Request, tokens: int) -> Request:
        return evolve(request, prompt_tokens=tokens)


def _check_share(workload: Workload) -> None:
    if picks_its_share(workload):
        context = evolve(_context(workload, 1), sizer=_NoPadding)
        expected = list(islice(workload.requests(context), 1, _REQUESTS, 2))
        own = list(islice(workload.requests(evolve(context, share=Share(1, 2))), len(expected)))
        require(
            own == expected,
            "the workload is marked with uses_share, but a worker's share is not its part of the whole; draw "
            "for every request, and yield number n only if n in context.share",
        )


def _difference(ours: Sequence[Request], theirs: Sequence[Request]) -> str:
    """Say where two lists of requests first differ, without quoting a prompt."""
    for number, (one, other) in enumerate(zip(ours, theirs, strict=False), 1):
        for name in REQUEST_FIELDS:
            if getattr(one, name) != getattr(other, name):
                return f"request {number} has another {name}"
    return f"{len(ours)} and then {len(theirs)} came"
