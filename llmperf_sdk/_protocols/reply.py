"""Where a backend reports what arrived. Times come from the run's clock, never from the backend."""

import math
from typing import Any, Literal

from attrs import frozen

from llmperf_sdk._errors import ConfigError, check_amount
from llmperf_sdk._protocols.clock import Clock
from llmperf_sdk._protocols.request import Request

ErrorKind = Literal[
    "connection", "http", "server", "protocol", "truncated", "timeout", "client", "adapter", "worker"
]
_MAX_COUNT = 2**32 - 1  # the most that a record's packed counts hold


@frozen
class Token:
    """What the server does not say is None."""

    id: int | None = None
    text: str | None = None
    logprob: float | None = None
    special: bool | None = None


class Transcript:
    """Everything reported for one request, in clock times. The engine turns it into a record."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.sent: float | None = clock.now()
        self.ended: float | None = None
        self.connect_time: float | None = None
        self.reconnected = False
        self.streamed = True
        self.http_status: int | None = None
        self.client_lag = 0.0

        self.arrival: float | None = None
        """Set by a transport to the stamp of the event being decoded. Without it, output is stamped now."""
        self.chunk_open = False
        """Whether the current event has had output, so that more of it joins the same chunk."""
        self.chunk_times: list[float] = []
        self.chunk_chars: list[int] = []
        self.first_chunk = ""
        self.running_totals: dict[int, int] = {}
        self.blanks_after: dict[int, int] = {}
        self.answer_at: float | None = None

        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.tool_calls: dict[int, tuple[list[str], list[str]]] = {}
        self.usage: dict[str, int] = {}
        self.server_times: dict[str, float] = {}
        self.detail: dict[str, list[Token]] = {}
        self.rate_limited = False
        self.retry_after: float | None = None
        self.finished = False
        self.finish_reason: str | None = None
        self.failure: tuple[ErrorKind, str] | None = None

    def add_output(self, piece: str) -> None:
        if not isinstance(piece, str):
            raise TypeError(f"output must be str, not {type(piece).__name__}")
        stamp = self.arrival
        if stamp is None:
            stamp = self.clock.now()
            if (since := self.clock.blind_since(stamp)) is not None:
                self.note_lag(since, stamp)
        elif self.chunk_open:
            self.chunk_chars[-1] += len(piece)
            if len(self.chunk_times) == 1:
                self.first_chunk += piece
            return
        if not self.chunk_times:
            self.first_chunk = piece
        self.chunk_open = True
        self.chunk_times.append(stamp)
        self.chunk_chars.append(len(piece))

    def note_lag(self, blind_since: float, stamp: float) -> None:
        """Output stamped at ``stamp`` may have arrived at any time since ``blind_since``."""
        self.client_lag = max(self.client_lag, stamp - max(blind_since, self.sent or blind_since))

    def fail(self, kind: ErrorKind, message: str) -> None:
        """The first failure is the cause, and later ones follow from it."""
        self.failure = self.failure or (kind, message)

    def cut(self, kind: ErrorKind, message: str) -> None:
        """The stream broke off, which is harmless once the reply has properly ended."""
        if not self.finished:
            self.fail(kind, message)


class Reply:
    """A backend reports one reply through this, piece by piece, as it arrives. The engine makes it."""

    __slots__ = ("_transcript", "prepared", "request", "response_id", "state")

    def __init__(self, transcript: Transcript, request: Request, prepared: Any = None) -> None:
        self._transcript = transcript
        self.request = request
        """The request that this answers."""
        self.prepared = prepared
        """What the backend's ``prepare`` returned for this request, if it has that method."""
        self.response_id: str | None = None
        """The server's id for the reply. Set it if there is one."""
        self.state: Any = None
        """For a dialect to keep what it needs from one event of this reply to the next."""

    def sent(self) -> None:
        """Say that the request leaves now. Without this, it counts as sent when ``generate`` was called."""
        self._transcript.sent = self._transcript.clock.now()

    def text(self, text: str) -> None:
        """Report answer text. Empty text is not output: it stands for a token that shows nothing."""
        transcript = self._transcript
        if text:
            transcript.add_output(text)
            transcript.text.append(text)
            if transcript.answer_at is None:
                transcript.answer_at = transcript.chunk_times[-1]
        else:
            chunks = len(transcript.chunk_times)
            transcript.blanks_after[chunks] = transcript.blanks_after.get(chunks, 0) + 1

    def reasoning(self, text: str) -> None:
        """Report reasoning text."""
        if text:
            self._transcript.add_output(text)
            self._transcript.reasoning.append(text)

    def tool_call(self, *, name: str = "", arguments: str = "", index: int = 0) -> None:
        """Report part of a tool call. Parts with one ``index`` are joined."""
        transcript = self._transcript
        if name or arguments:
            transcript.add_output(name + arguments)
            names, fragments = transcript.tool_calls.setdefault(index, ([], []))
            names.append(name)
            fragments.append(arguments)
            if transcript.answer_at is None:
                transcript.answer_at = transcript.chunk_times[-1]

    def usage(
        self,
        *,
        prompt_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int | None = None,
        reasoning_tokens: int | None = None,
    ) -> None:
        """Report the server's totals so far. Cached and reasoning tokens are parts of the first two.

        A count replaces an earlier one, and None replaces nothing. Called after each piece of output, it
        tells exactly how many tokens each piece held.
        """
        transcript = self._transcript
        for name, count in (
            ("prompt_tokens", prompt_tokens),
            ("output_tokens", output_tokens),
            ("cached_tokens", cached_tokens),
            ("reasoning_tokens", reasoning_tokens),
        ):
            if count is not None:
                if type(count) is not int or not 0 <= count <= _MAX_COUNT:
                    raise ConfigError(f"{name} must be a whole number from 0 to {_MAX_COUNT}, not {count!r}")
                transcript.usage[name] = count
        if output_tokens is not None and transcript.chunk_open:
            transcript.running_totals.setdefault(len(transcript.chunk_times), output_tokens)

    def finish(self, reason: str | None = None, **usage: int | None) -> None:
        """Report the proper end of the reply, with any of the counts that ``usage`` takes.

        Where they apply, use the reasons "length" (the token limit), "stop" (the model's end token or a stop
        sequence) and "tool_calls".
        """
        transcript = self._transcript
        if usage:
            transcript.chunk_open = False
            self.usage(**usage)
        transcript.finished = True
        transcript.finish_reason = str(reason) if reason else transcript.finish_reason

    def token(
        self,
        *,
        id: int | None = None,
        text: str | None = None,
        logprob: float | None = None,
        special: bool | None = None,
        in_prompt: bool = False,
    ) -> None:
        """Report one token's detail. It is kept if the request asked for it, and it is not output."""
        finite = None if logprob is None or not math.isfinite(logprob) else float(logprob)
        token = Token(
            None if id is None else int(id),
            None if text is None else str(text),
            finite,
            None if special is None else bool(special),
        )
        self._transcript.detail.setdefault("prompt_detail" if in_prompt else "output_detail", []).append(
            token
        )

    def timings(
        self,
        *,
        queue: float | None = None,
        prefill: float | None = None,
        decode: float | None = None,
        total: float | None = None,
    ) -> None:
        """Report the server's own account of its time, in seconds."""
        for name, seconds in {"queue": queue, "prefill": prefill, "decode": decode, "total": total}.items():
            if seconds is not None:
                check_amount(f"the {name} time", seconds, zero=True)
                self._transcript.server_times[f"server_{name}_time"] = float(seconds)

    def fail(self, message: str, *, rate_limited: bool = False) -> None:
        """Report that the server refused or failed the request. An exception would blame the adapter.

        ``rate_limited`` says that it turned the request away for load: a rate limit, or overload.
        """
        self._transcript.rate_limited |= rate_limited
        self._transcript.fail("server", str(message))
