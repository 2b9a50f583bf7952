"""Checks that a tokenizer or workload keeps its protocol's promises."""

import json
from itertools import islice

from llmperf_sdk._plan.writer import exact_prompt
from llmperf_sdk._protocols import Context, Request, Tokenizer, Workload
from llmperf_sdk._protocols.abilities import Describes, EncodesChats, EncodesPrompts
from llmperf_sdk._protocols.request import prompt_json

_SAMPLE = "the old teacher found a letter near the river"


def require(holds: object, fault: str) -> None:
    if not holds:  # python -O would drop an assert
        raise AssertionError(fault)


def check_description(part: object) -> None:
    try:
        json.dumps(dict(part.describe()) if isinstance(part, Describes) else None)
    except (TypeError, ValueError) as error:
        raise AssertionError(f"describe() must give JSON values: {error}") from None


def check_tokenizer(tokenizer: Tokenizer) -> None:
    """Raise AssertionError, naming the fault, unless the tokenizer conforms."""
    require(isinstance(tokenizer, Tokenizer), "a tokenizer needs name, encode and decode")
    require(isinstance(tokenizer.name, str) and tokenizer.name, "name must be non-empty text")
    require(not len(tokenizer.encode("")), "encode must add no special tokens, but empty text has tokens")
    ids = list(tokenizer.encode(_SAMPLE))
    require(ids and all(isinstance(token, int) for token in ids), "encode must give a sequence of ints")
    require(ids == list(tokenizer.encode(_SAMPLE)), "encode must give the same ids each time")
    require(tokenizer.decode(ids).strip() == _SAMPLE, "decode must undo encode")
    longer = len(tokenizer.encode(" ".join([_SAMPLE] * 2000)))
    require(longer > 1000 * len(ids), "encode must not truncate long text")
    if isinstance(tokenizer, EncodesPrompts):
        require(len(tokenizer.encode_prompt(_SAMPLE)) >= len(ids), "encode_prompt must only add to encode")
    if isinstance(tokenizer, EncodesChats):
        chat = tokenizer.encode_chat([{"role": "user", "content": _SAMPLE}])
        require(chat is None or len(chat) >= len(ids), "encode_chat must give the whole prompt, or None")
    for tokens in (1, 7, 300):
        require(
            len(tokenizer.encode(exact_prompt(tokenizer, tokens, seed=0))) == tokens, "a prompt is inexact"
        )
    check_description(tokenizer)


def check_workload(workload: Workload) -> None:
    """Raise AssertionError, naming the fault, unless the workload conforms."""
    require(isinstance(workload, Workload), "a workload needs requests(context)")
    first, again = (list(islice(workload.requests(Context(seed=1)), 20)) for _ in range(2))
    require(first, "it gave no requests")
    require(all(isinstance(request, Request) for request in first), "it must give Request objects")
    require(again, "it must give its requests again for each run")
    require(first == again, "one context.seed must give the same requests")
    for request in first:
        prompt_json(request)
    if getattr(workload, "finite", False):
        beyond = islice(workload.requests(Context(seed=1)), 1_000_000, None)
        require(next(beyond, None) is None, "it says that it is finite, but gave over a million requests")
    check_description(workload)
