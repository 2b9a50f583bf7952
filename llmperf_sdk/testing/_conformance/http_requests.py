"""Checks the messages that an HTTP backend prepares. It sends nothing."""

import json
from collections.abc import Iterator
from typing import Any

from attrs import evolve

from llmperf_sdk._constraints.constraint import Constraint
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.request import Request
from llmperf_sdk.http import HTTPBackend
from llmperf_sdk.testing._conformance.probes import FILLER, with_text
from llmperf_sdk.testing._conformance.verdicts import require

_TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}


def check_messages(backend: HTTPBackend, request: Request) -> None:
    """Check that each part of a request is sent or refused. One that is dropped gives wrong numbers."""
    for part, one, other in _prompts_that_differ(request):
        require(
            not _sends_the_same(backend, one, other),
            f"the backend never sends {part}: the prepared body does not change with it; put all of "
            "request.prompt or request.messages in body()",
        )
    settings: dict[str, tuple[Any, Any]] = {
        "temperature": (0.5, 0.75),
        "top_p": (0.5, 0.75),
        "top_k": (5, 7),
        "seed": (5, 7),
        "stop": ("###", "---"),
        "output_tokens": ((request.output_tokens or 16) + 1, request.output_tokens),
        "constraint": (
            Constraint(json_schema={"type": "object", "properties": {"a": {"type": "integer"}}}),
            None,
        ),
        "tools": ([_TOOL], None),
    }
    if backend.task != "generate":
        del settings["output_tokens"]
    for name, values in settings.items():
        require(
            not _sends_the_same(backend, *(evolve(request, **{name: value}) for value in values)),
            f"{name} is neither sent nor refused; put it in body()"
            + ("" if name == "output_tokens" else ", or take it out of supports"),
        )


def _prompts_that_differ(request: Request) -> Iterator[tuple[str, Request, Request]]:
    """Yield pairs of requests whose prompts have one length, and differ in one place."""
    long = FILLER * 20
    for part, texts in {
        "the prompt": ["{}"],
        "the start of a long prompt": ["{} " + long],
        "the end of a long prompt": [long + "{}"],
        "a chat's last message": ["Hello.", "Hello.", "{}"],
        "a chat's earlier messages": ["{}", "Hello.", "Go on."],
    }.items():
        one, other = (
            with_text(request, *(text.format(word) for text in texts)) for word in ("apple", "river")
        )
        yield part, one, other


def _sends_the_same(backend: HTTPBackend, one: Request, other: Request) -> bool:
    """Tell whether two requests give one message, apart from fields such as an id that change each time."""
    try:
        first, second, again = (_fields(backend, request) for request in (one, other, one))
    except ConfigError:
        return False
    stable = [name for name in first | second if first.get(name) == again.get(name)]
    can_be_compared = "body" not in first or "body" in stable
    return can_be_compared and all(first.get(name) == second.get(name) for name in stable)


def _fields(backend: HTTPBackend, request: Request) -> dict[str, object]:
    message = backend.prepare(request)
    try:
        body = dict(leaves(json.loads(message), "json"))
    except ValueError:
        body = {"body": bytes(message)}
    return body | {"url": message.url} | {f"header {name}": text for name, text in message.headers.items()}


def leaves(value: object, path: str) -> Iterator[tuple[str, object]]:
    """Yield each plain value inside a JSON value, with its path."""
    if isinstance(value, dict | list) and value:
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}.{name}")
    else:
        yield path, value
