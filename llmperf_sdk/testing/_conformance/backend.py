"""Checks a backend against a live server or a stand-in."""

import copy

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import FORMS, Backend, Tokenizer
from llmperf_sdk._core.request import Request
from llmperf_sdk.http import HTTPBackend
from llmperf_sdk.testing._conformance import http_replies, http_requests, lifecycle, output, probes, timing
from llmperf_sdk.testing._conformance.credentials import Credentials
from llmperf_sdk.testing._conformance.observer import LONGEST_TIMEOUT, Observer
from llmperf_sdk.testing._conformance.trial import Trial
from llmperf_sdk.testing._conformance.verdicts import only_when, require, warn

_SHORTEST_TIMEOUT = 10.0


def check_backend(
    backend: Backend, request: Request | None = None, *, tokenizer: Tokenizer | None = None
) -> None:
    """Raise AssertionError, naming the fault and its remedy, unless the backend conforms.

    It sends about fourteen small requests, and repeats one whose timing is suspect. The backend must reach a
    working server or a stand-in, which answers ``request`` with a few tokens. With the model's ``tokenizer``,
    token counts are checked closely, and without it only for being possible.
    """
    require(isinstance(backend, Backend), "a backend needs async generate(request, reply)")
    _check_attributes(backend)
    credentials = Credentials(backend)
    with credentials.hidden_in_faults():
        _check(
            Observer(backend, credentials),
            evolve(request or probes.DEFAULT_REQUEST, follow_ups=()),
            tokenizer,
        )


def _check_attributes(backend: Backend) -> None:
    form, stream = getattr(backend, "form", "text"), getattr(backend, "stream", True)
    require(form in FORMS, f'unknown form {form!r}; set form to "text" or "chat"')
    # A method or a connection of that name is the plugin's own affair.
    require(type(stream) not in (str, int), f"stream must be True or False, not {stream!r}")


def _check(observer: Observer, request: Request, tokenizer: Tokenizer | None) -> None:
    backend = observer.backend
    # An HTTP backend says whether it streams. A function shows it, by returning a whole text.
    streaming = isinstance(backend, HTTPBackend) and backend.stream

    def send(request: Request) -> Trial:
        return lifecycle.run_again(observer, request)[0]

    plain, longer_output, longer_prompt = first_run = _first_run(observer, request, streaming)
    observer.credentials.check_part(backend)
    slowest = max((trial.record.ended_at or 0) - (trial.record.sent_at or 0) for trial in first_run)
    observer.timeout = min(
        _SHORTEST_TIMEOUT + 20 * slowest, LONGEST_TIMEOUT
    )  # a deadlock should not take long
    second_run = lifecycle.check_second_run(observer, request)

    replayed = http_replies.Checked()
    if isinstance(backend, HTTPBackend):
        named = copy.copy(backend)
        named.model = observer.settings.get("model", backend.model)
        http_requests.check_messages(named, request)
        replayed = http_replies.check_replays(named, request, observer.credentials)
    else:
        _check_fields_read(observer, plain, longer_prompt)
    if not replayed.blocking:
        timing.check_blocking(longer_output, send)
    if not replayed.pieces:
        output.check_spaces(first_run)
        if plain.record.ttft is not None:
            timing.check_buffering(longer_output, send)
    # An HTTP stand-in may give one canned reply to every prompt. Its counts were compared with its bytes.
    if tokenizer or not isinstance(backend, HTTPBackend):
        output.check_repeated_prompt_count(plain, second_run[0])
        if longer_output is not plain:
            output.check_output_count(plain, longer_output, tokenizer)
        if longer_prompt is not plain:
            output.check_prompt_count(plain, longer_prompt, tokenizer)
    lifecycle.check_concurrency(observer, request, [*first_run, *second_run])
    if observer.credentials.values and not isinstance(backend, HTTPBackend):
        observer.run(Trial(request, "break the connection"))  # last, since the backend may not recover


def _first_run(observer: Observer, request: Request, streaming: bool) -> list[Trial]:
    """Send the request as it is, with a higher limit and with a longer prompt.

    A server may refuse either variant, and then the plain trial takes its place.
    """
    try:
        plain, *variants = observer.run(
            request, probes.with_limit(request, 2), probes.with_longer_prompt(request)
        )
    except ConfigError:
        plain, *variants = observer.run(request) * 3
    output.check_reply(plain, streaming=streaming)
    variants = [plain if trial.record.error_kind in ("http", "server") else trial for trial in variants]
    with only_when("the backend fails after its first request; keep nothing of one request for the next"):
        for trial in variants:
            require(trial.ok and trial.record.latency is not None, trial.record.error or "no output came")
    output.check_reply(variants[0], streaming=streaming)
    output.check_reply(variants[1], streaming=streaming, limited=False)  # an echo grows with its prompt
    return [plain, *variants]


def _check_fields_read(observer: Observer, plain: Trial, longer_prompt: Trial) -> None:
    """Check by what the backend read of its request, where what it sends cannot be seen."""
    require(
        "output_tokens" in plain.fields_read
        or plain.record.finish_reason != "length"
        or not plain.request.output_tokens,
        'the backend ignores the output limit: it finished with "length", and never read '
        "request.output_tokens; send that to the model",
    )
    field = "prompt" if plain.request.messages is None else "messages"
    if field not in plain.fields_read | longer_prompt.fields_read:
        fault = f"the backend never sends the prompt: it never read request.{field}; send that to the model"
        # Only a mock has no use for the prompt, and nothing else tells a mock from a fault.
        require(
            plain.record.server_prompt_tokens is None and not plain.fields_read & {"prompt", "messages"},
            fault,
        )
        warn(f"{fault}, unless this is a mock")
    elif field == "prompt" and getattr(observer.backend, "form", "text") == "chat":
        try:
            (chat,) = observer.run(
                probes.with_text(plain.request, "Count to three.", "One, two, three.", "Go on.")
            )
        except ConfigError:  # a refusal gives no wrong number
            return
        require(
            not chat.ok or "messages" in chat.fields_read,
            "the backend never sends the prompt of a chat: it never read request.messages; send them, or "
            "refuse them in prepare",
        )
