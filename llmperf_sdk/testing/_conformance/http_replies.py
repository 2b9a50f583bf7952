"""Checks how an HTTP backend reads a reply: against the reply's own bytes, and on damaged copies of them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable

from attrs import frozen

from llmperf_sdk._core.request import Request
from llmperf_sdk.http import HTTPBackend
from llmperf_sdk.testing._conformance.credentials import Credentials
from llmperf_sdk.testing._conformance.lifecycle import MIXES_STREAMS
from llmperf_sdk.testing._conformance.output import STRIPPED
from llmperf_sdk.testing._conformance.recording import Recording
from llmperf_sdk.testing._conformance.timing import BUFFERS, check_blocking
from llmperf_sdk.testing._conformance.trial import Trial
from llmperf_sdk.testing._conformance.verdicts import require, warn

_PROMPT_COUNT = re.compile(
    r"(?=.*(?:token|count|length))(?=.*(?:prompt|input|cache|evaluated))", re.IGNORECASE
)
_OUTPUT_COUNT = re.compile(
    r"(?=.*(?:token|count))(?=.*(?:output|completion|generat|predicted|candidates|reasoning|thought))",
    re.IGNORECASE,
)
_COMPARED = ("status", "text", "reasoning", "output_tokens", "prompt_tokens", "finish_reason")


@frozen
class Checked:
    """What the replays settled, and so need not be judged from live replies."""

    blocking: bool = False
    pieces: bool = False


def check_replays(backend: HTTPBackend, request: Request, credentials: Credentials) -> Checked:
    """Record one reply, and check the backend on replays of it."""
    recording = Recording(backend, request, credentials)
    if not (recording.original.ok and recording.body):
        cause = recording.original.record.error or "the backend does not send through its transport"
        warn(f"no reply could be recorded, so damaged replies were not tried: {cause}")
        return Checked()
    single_bytes = [bytes([byte]) for byte in recording.body]
    (bytewise,) = recording.replay(single_bytes)
    if name := _difference(recording.original, bytewise):
        raise AssertionError(f"{name} depends on how the reply's bytes are split; decode only whole events")
    for trial in recording.replay(recording.events if len(recording.events) > 1 else single_bytes, streams=2):
        if name := _difference(recording.original, trial):
            raise AssertionError(f"{MIXES_STREAMS}. The symptom: {name} changes when two replies take turns")
    check_blocking(recording.replay(recording.events)[0], lambda _: recording.replay(recording.events)[0])
    _check_counts(recording)
    _check_damaged_replies(backend, recording, bytewise)
    _check_echoed_credentials(backend, request, recording, credentials)
    return Checked(blocking=True, pieces=_check_pieces(recording, bytewise))


def _difference(one: Trial, other: Trial) -> str | None:
    return next(
        (name for name in _COMPARED if getattr(one.record, name) != getattr(other.record, name)), None
    )


def _check_pieces(recording: Recording, bytewise: Trial) -> bool:
    """Compare the reported pieces with the server's, and return whether those could be found."""
    by_path = defaultdict(list)
    for fields in recording.fields:
        for path, value in fields.items():
            if value and isinstance(value, str):
                by_path[path].append(value)
    text = "".join(bytewise.pieces)
    letters = "".join(text.split())
    matching = [sent for sent in by_path.values() if letters and "".join("".join(sent).split()) == letters]
    if not matching:
        return False
    sent = max(matching, key=len)
    require(any("".join(pieces).strip() == text.strip() for pieces in matching), f"{STRIPPED}: {text!r:.60}")
    arrivals = len({output.position for output in bytewise.outputs})
    require(
        len(sent) < 3 or 2 * arrivals > len(sent),
        f"{BUFFERS}. Text came in {len(sent)} events, and was reported at {arrivals} of them",
    )
    return True


def _check_counts(recording: Recording) -> None:
    """Check that each reported count is a number in the reply, or a sum of its counts of that kind."""
    numbers = defaultdict(list)
    headers = {
        name: int(text)
        for name, text in recording.headers.items()
        if text.isdecimal() and "limit" not in name
    }
    for fields in [*recording.fields, dict[str, object](headers)]:
        for path, value in fields.items():
            if type(value) is int and value > 0:
                numbers[path.rpartition(".")[2], path].append(value)
    record = recording.original.record
    for name, reported, own, opposite in (
        ("prompt_tokens", record.server_prompt_tokens, _PROMPT_COUNT, _OUTPUT_COUNT),
        ("output_tokens", record.server_output_tokens, _OUTPUT_COUNT, _PROMPT_COUNT),
    ):
        stated = {path: values for (last, path), values in numbers.items() if own.match(last)}
        if reported is None or not stated:
            continue
        possible = _sums(values[-1] for values in stated.values()) | {
            sum(values) for values in stated.values()
        }
        # The true count may be under a name that the kit does not know.
        for (last, _), values in numbers.items():
            if not opposite.match(last) and not re.search("total|index", last, re.IGNORECASE):
                possible.add(values[-1])
        shown = ", ".join(f"{path.lstrip('.')} = {values[-1]}" for path, values in stated.items())
        require(
            reported in possible,
            f"{name} is false: {reported} was reported, but the reply has {shown}; report the server's count",
        )


def _sums(values: Iterable[int]) -> set[int]:
    sums = {0}
    for value in list(values)[:12]:
        sums |= {earlier + value for earlier in sums}
    return sums


def _error(message: str) -> bytes:
    return json.dumps({"type": "error", "error": {"type": "api_error", "message": message}}).encode()


def _check_damaged_replies(backend: HTTPBackend, recording: Recording, bytewise: Trial) -> None:
    body = recording.body
    positions = sorted({output.position for output in bytewise.outputs}) or [len(body)]
    first_event = recording.events[0] if len(recording.events) > 1 else b""
    # Output is still to come at this point, so the reply cannot have ended properly.
    before_the_end = positions[0] if len(positions) > 1 else positions[0] // 2
    at_the_end = "call reply.finish only at the service's proper end"
    damaged = {
        "a cut reply": (recording.replay([body[:before_the_end]], broken=backend.ends_with_body), at_the_end),
        "an empty reply": (recording.replay([]), at_the_end),
        "HTTP 500": (recording.replay([_error("it broke")], 500), "leave the status to HTTPBackend"),
    }
    if any(recording.fields):  # the kit can write only events that are JSON, in a framing that it knows
        framed = b"data: %b\n\n" if recording.is_sse else b"%b\n"
        with_error = recording.replay([first_event, framed % _error("it broke")])
        malformed = recording.replay([first_event, framed % b"{not json", body[len(first_event) :]])
        damaged |= {
            "an error under HTTP 200": (with_error, "call reply.fail for an event that holds an error"),
            "a malformed event": (malformed, "raise ValueError for it in read_event"),
            "an HTML page": (recording.replay([b"<html>Sign in</html>"]), "raise ValueError for it"),
        }
    for damage, ((trial,), remedy) in damaged.items():
        record = trial.record
        require(record.status == "failed", f"{damage} counted as a success; {remedy}")
        require(record.error_kind != "adapter", f"{damage} made the adapter raise: {record.error}; {remedy}")
        require(
            damage != "an error under HTTP 200" or "it broke" in str(record.error),
            f"{damage} lost its message; pass self.error_message(event) to reply.fail",
        )


def _check_echoed_credentials(
    backend: HTTPBackend, request: Request, recording: Recording, credentials: Credentials
) -> None:
    """Replay a refusal that quotes the credentials that were sent. The observer checks its record."""
    message = backend.prepare(request)
    whole = f"{message.url} {message.headers} {message.decode(errors='replace')}"
    if sent := [value for value in credentials.values if value in whole]:
        recording.replay([_error(f"wrong key: {' '.join(sent)}")], 401)
