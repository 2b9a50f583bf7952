"""Where a backend reports what arrived. The engine stamps it, and has the last word on the outcome."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, get_args

from llmperf_sdk._core.errors import ConfigError, check_amount, check_choice, check_count
from llmperf_sdk._core.reply_log import MAX_COUNT, OVERLOAD_STATUSES, ErrorKind, ReplyLog, Token, is_passing
from llmperf_sdk._core.request import Request

_GAVE_UP = re.compile(
    r"abort(ed)?|cancell?ed|time(d.)?out|(\w+_)?(error|failed|failure|interrupted|overloaded)|(insufficient|malformed)_\w+",
    re.IGNORECASE,
)
_BACKENDS_KINDS = [kind for kind in get_args(ErrorKind) if kind != "worker"]
_CLOCK_TOLERANCE = 0.001


class Reply:
    """Takes a backend's report of one reply, piece by piece, as it arrives. The engine makes it."""

    __slots__ = ("_log", "prepared", "request", "response_id", "state")

    def __init__(self, log: ReplyLog, request: Request, prepared: Any = None) -> None:
        self._log = log
        self.request = request
        """The request that this answers."""
        self.prepared = prepared
        """What the backend's ``prepare`` returned for this request, if it has that method."""
        self.response_id: str | None = None
        """The server's id for the reply. Set it if there is one."""
        self.state: Any = None
        """For a dialect to keep what it needs from one event of this reply to the next."""

    def sent(self) -> None:
        """Say that the request leaves now. Without this, it counts as sent when ``generate`` was called.

        Only the first call counts, and only before any output.
        """
        log = self._log
        if log.first_sent is None and not log.chunk_times:
            log.sent = log.first_sent = log.clock.now()

    def event(self, at: float | None = None) -> AbstractContextManager[None]:
        """Return a context in which all that is reported arrived together, as one chunk.

        It arrived now, or ``at`` a reading of ``time.perf_counter()`` that was taken where it came in.
        """
        log = self._log
        if at is not None:
            return _arriving(log, _on_the_runs_clock(log, at))
        return _arriving(log, log.stamp_now() if log.arrival is None else log.arrival)

    def output(self) -> None:
        """Report output that has no text, such as an embedding or a piece of audio."""
        self._log.add_output("")
        self._log.textless_chunks = len(self._log.chunk_times)

    def text(self, text: str) -> None:
        """Report answer text. Empty text is a token that shows nothing, which ``usage`` may confirm."""
        log = self._log
        if text:
            log.add_output(text)
            log.text.append(text)
            if log.answer_at is None:
                log.answer_at = log.chunk_times[-1]
        else:
            log.add_blank()

    def reasoning(self, text: str) -> None:
        """Report reasoning text."""
        if text:
            self._log.add_output(text)
            self._log.reasoning.append(text)

    def tool_call(
        self, *, name: str = "", arguments: str = "", index: int = 0, id: str | None = None
    ) -> None:
        """Report part of a tool call. Parts with one ``index`` join, until one has a name and a new id."""
        log = self._log
        if name or arguments:
            log.add_output(name + arguments)
            call = log.call_at_index.get(index, index)
            if id and name and log.call_ids.get(call, id) != id:
                call = log.call_at_index[index] = max(log.tool_calls) + 1
            if id:
                log.call_ids.setdefault(call, id)
            names, fragments = log.tool_calls.setdefault(call, ([], []))
            names.append(name)
            fragments.append(arguments)
            if log.answer_at is None:
                log.answer_at = log.chunk_times[-1]

    def single_tokens(self) -> None:
        """Say that this server never puts two tokens in a chunk, so any others it counts never showed."""
        self._log.has_single_tokens = True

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
        log = self._log
        for name, count in (
            ("prompt_tokens", prompt_tokens),
            ("output_tokens", output_tokens),
            ("cached_tokens", cached_tokens),
            ("reasoning_tokens", reasoning_tokens),
        ):
            if count is not None:
                if type(count) is not int or not 0 <= count <= MAX_COUNT:
                    raise ConfigError(f"{name} must be a whole number from 0 to {MAX_COUNT}, not {count!r}")
                log.usage[name] = count
        if output_tokens is not None:
            log.add_running_total(output_tokens)

    def finish(self, reason: str | None = None, **usage: int | None) -> None:
        """Report the proper end of the reply, with any of the counts that ``usage`` takes.

        Where they apply, use the reasons "length" (the token limit), "stop" (the model's end token or a stop
        sequence) and "tool_calls". A reason that says that the server gave up, such as "abort", is a failure.
        """
        log = self._log
        if reason and _GAVE_UP.fullmatch(str(reason)):
            return self.fail(f"the server gave up on the request (finish reason: {reason})")
        log.drop_end_token()
        if usage:
            log.chunk_open = False
            self.usage(**usage)
        log.finished, log.finished_at = True, log.clock.now() if log.arrival is None else log.arrival
        log.finish_reason = str(reason) if reason else log.finish_reason
        if log.finish_reason is None and log.tool_calls:
            log.finish_reason = "tool_calls"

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
        (self._log.prompt_detail if in_prompt else self._log.output_detail).append(token)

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
                self._log.server_times[name] = float(seconds)

    def note(self, **values: str | float) -> None:
        """Keep facts about this request in ``record.extra``. Numbers also reach ``summary.extra``."""
        self._log.notes.update(values)

    def fail(
        self,
        message: str,
        *,
        kind: ErrorKind | None = None,
        http_status: int | None = None,
        retry_after: float | None = None,
        rate_limited: bool = False,
    ) -> None:
        """Report that the request was refused or failed. The first failure stands.

        Args:
            kind: "server" by default, or "http" with a status. "connection" and "truncated" are retried.
            http_status: the status, or the one that the protocol's error stands for. It decides retries and
                the early stop as it does for an HTTP backend.
            retry_after: seconds that the server asked us to wait. That makes it a rate limit.
            rate_limited: the server turned the request away for load.
        """
        log = self._log
        if kind is not None:
            check_choice("kind of failure", kind, _BACKENDS_KINDS)
        if retry_after is not None:
            check_amount("retry_after", retry_after, zero=True)
        if http_status is not None:
            check_count("http_status", http_status, 100, 999)
        if log.failure:
            return
        if http_status is not None:
            log.http_status, log.should_retry = int(http_status), is_passing(http_status) or None
        if retry_after is not None:
            log.retry_after = float(retry_after)
        log.rate_limited |= bool(rate_limited) or retry_after is not None or http_status in OVERLOAD_STATUSES
        log.fail(kind or ("server" if http_status is None else "http"), str(message))


class _SealedReply(Reply):
    """A reply whose request has ended. A backend's thread may still report to it, and nothing is kept."""

    __slots__ = ()

    def _ignore(self, *arguments: Any, **options: Any) -> None:
        return None

    sent = output = text = reasoning = tool_call = single_tokens = usage = _ignore
    finish = token = timings = note = fail = _ignore

    def event(self, at: float | None = None) -> AbstractContextManager[None]:
        return nullcontext()


def seal(reply: Reply) -> None:
    """Have a reply ignore all later reports. Changing its class spares each token a check."""
    reply.__class__ = _SealedReply


def is_sealed(reply: Reply) -> bool:
    return isinstance(reply, _SealedReply)


@contextmanager
def _arriving(log: ReplyLog, stamp: float) -> Iterator[None]:
    outer, log.arrival = log.arrival, stamp
    log.chunk_open = log.blank_open = False
    try:
        yield
    finally:
        log.arrival = outer


def _on_the_runs_clock(log: ReplyLog, at: float) -> float:
    """Return a backend's own stamp as a time of the run's clock, never before the sending or a chunk."""
    check_amount("at", at, zero=True)
    now = log.clock.now()
    stamp = at if log.clock.now is time.perf_counter else now - (time.perf_counter() - at)
    if not log.began - _CLOCK_TOLERANCE <= stamp <= now + _CLOCK_TOLERANCE:
        raise ConfigError("at must be a reading of time.perf_counter() that was taken during this request")
    earliest = log.chunk_times[-1] if log.chunk_times else log.sent or log.began
    return max(earliest, min(stamp, now))


def log_behind(reply: Reply) -> ReplyLog:
    """Return the log that a reply writes to, for the transports, which stamp it themselves."""
    return reply._log
