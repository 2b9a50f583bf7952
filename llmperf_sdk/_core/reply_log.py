"""Holds what a backend reported for one request, and decides the request's outcome."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Literal

from attrs import frozen

from llmperf_sdk._core.clock import Clock
from llmperf_sdk._core.thinking import thoughts_in

ErrorKind = Literal[
    "connection", "http", "server", "protocol", "truncated", "timeout", "client", "adapter", "worker"
]
MAX_COUNT = 2**32 - 1  # the most that a column of token counts holds
OVERLOAD_STATUSES = (429, 529)


@frozen
class Token:
    """One token of a prompt or a reply. What the server does not say is None."""

    id: int | None = None
    text: str | None = None
    logprob: float | None = None
    special: bool | None = None


class ReplyLog:
    """Everything reported for one request, in clock times. The engine turns it into a record."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.began = clock.now()
        self.sent: float | None = self.began
        self.first_sent: float | None = None
        """The sending that counts, if the backend goes on to send again."""
        self.ended: float | None = None
        self.connect_time: float | None = None
        self.reconnected = False
        self.streamed = True
        self.http_status: int | None = None
        self.client_lag = 0.0

        self.arrival: float | None = None
        """Set by a transport to the stamp of the event being decoded. Without it, output is stamped now."""
        self.decode_now: Callable[[], None] | None = None
        """Set by a transport that puts off decoding. It reports all that has been read so far."""
        self.chunk_open = False
        """Whether the current event has had output, so that more of it joins the same chunk."""
        self.chunk_times: list[float] = []
        self.chunk_chars: list[int] = []
        self.running_totals: dict[int, int] = {}
        self.blanks_after: dict[int, int] = {}
        self.blank_open = False
        """Whether the last report was a token with no text, which a running count may yet confirm."""
        self.answer_at: float | None = None
        self.textless_chunks = 0
        """The number of chunks up to the last that was reported as output with no text."""

        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.tool_calls: dict[int, tuple[list[str], list[str]]] = {}
        self.call_ids: dict[int, str] = {}
        self.call_at_index: dict[int, int] = {}
        self.has_single_tokens = False
        self.usage: dict[str, int] = {}
        self.server_times: dict[str, float] = {}
        self.prompt_detail: list[Token] = []
        self.output_detail: list[Token] = []
        self.notes: dict[str, object] = {}
        self.response_id: str | None = None
        self.rate_limited = False
        self.retry_after: float | None = None
        self.should_retry: bool | None = None
        """Whether the server's answer makes it worth sending the request again. None if it does not say."""
        self.finished = False
        self.finished_at = self.failed_at = math.inf
        self.finish_reason: str | None = None
        self.failure: tuple[ErrorKind, str] | None = None

    def add_output(self, piece: str) -> None:
        if not isinstance(piece, str):
            raise TypeError(f"output must be str, not {type(piece).__name__}")
        stamp = self.arrival
        if stamp is None:
            stamp = self.stamp_now()
        elif self.chunk_open:
            self.chunk_chars[-1] += len(piece)
            return
        self.chunk_open, self.blank_open = True, False
        self.chunk_times.append(stamp)
        self.chunk_chars.append(len(piece))

    def add_chunks(
        self, texts: Sequence[str], stamps: Sequence[float], totals: Sequence[int], *, is_reasoning: bool
    ) -> None:
        """Take events that each held one piece of text, and perhaps the server's count so far."""
        self.running_totals.update(enumerate(totals, len(self.chunk_times) + 1))
        self.chunk_times += stamps
        self.chunk_chars += map(len, texts)
        (self.reasoning if is_reasoning else self.text).append("".join(texts))
        if self.answer_at is None and not is_reasoning:
            self.answer_at = stamps[0]
        self.arrival, self.chunk_open, self.blank_open = stamps[-1], True, False

    def stamp_now(self) -> float:
        """Return the time for output that arrives now, and note how late a stall may have made it."""
        stamp = self.clock.now()
        if (since := self.clock.stalled_since(stamp)) is not None:
            self.note_lag(since, stamp)
        return stamp

    def add_blank(self) -> None:
        chunks = len(self.chunk_times)
        self.blanks_after[chunks] = self.blanks_after.get(chunks, 0) + 1
        self.blank_open = self.arrival is None or not self.chunk_open

    def add_running_total(self, tokens: int) -> None:
        """Take the server's count so far. If it rose with a token that has no text, that token is output."""
        chunks = len(self.chunk_times)
        if self.blank_open:
            self.blank_open = False
            self.blanks_after[chunks] -= 1
            if self.finished or tokens <= self.running_totals.get(chunks, chunks):
                return
            self.add_output("")
        if self.chunk_open:
            self.running_totals.setdefault(len(self.chunk_times), tokens)

    def drop_end_token(self) -> None:
        """Take back a chunk with no text that came together with the end, since that was the end token."""
        self.blank_open = False
        if self.chunk_open and self.chunk_chars[-1] == 0 and len(self.chunk_times) > self.textless_chunks:
            self.running_totals.pop(len(self.chunk_times), None)
            del self.chunk_times[-1], self.chunk_chars[-1]
            self.chunk_open = False

    def note_lag(self, stalled_since: float, stamp: float) -> None:
        """Record that output timed at ``stamp`` may have arrived at any time since ``stalled_since``."""
        self.client_lag = max(self.client_lag, stamp - max(stalled_since, self.sent or stalled_since))

    def fail(self, kind: ErrorKind, message: str) -> None:
        """Record a failure, unless there is one: the first is the cause, and later ones follow from it."""
        if not self.failure:
            self.failure = kind, message
            self.failed_at = self.clock.now() if self.arrival is None else self.arrival

    def cut(self, kind: ErrorKind, message: str) -> None:
        """Record that the stream broke off. That is harmless once the reply has properly ended."""
        if not self.finished:
            self.fail(kind, message)

    def time_out(self, deadline: float, seconds: float) -> None:
        """Record a timeout, unless the reply had failed or properly ended before the deadline."""
        ended_at = self.failed_at if self.failure else max([self.finished_at, *self.chunk_times[-1:]])
        if ended_at >= deadline:
            chunks = bisect_right(self.chunk_times, self.began + seconds)
            stage = "connecting" if self.sent is None else f"after {chunks} chunks"
            self.failure, self.should_retry = ("timeout", f"timed out at {seconds:g} s, {stage}"), False

    def close(self) -> Literal["ok", "failed"]:
        """Return the request's status, now that nothing more can arrive."""
        if self.first_sent is not None:
            self.sent = self.first_sent
        if self.chunk_times and self.ended is not None:
            self.ended = max(self.ended, self.chunk_times[-1])
        if not self.reasoning:
            self._separate_thoughts()
        if not self.finished:
            self.fail("truncated", f"the reply was cut: it stopped after {len(self.chunk_times)} chunks")
        elif not self._has_output and not self._may_have_hidden_output:
            self.fail("server", f"the reply stopped with no output (finish reason: {self.finish_reason})")
        return "failed" if self.failure else "ok"

    @property
    def _has_output(self) -> bool:
        """Whether more came than the end token, which a running count can make pass for output."""
        is_end_token = self.chunk_chars == [0] and not self.textless_chunks
        return bool(self.chunk_times) and not (is_end_token and self.usage.get("output_tokens") == 1)

    @property
    def _may_have_hidden_output(self) -> bool:
        """Whether the reply may have spent its limit on tokens that never show."""
        made_none = self.usage.get("output_tokens") == 0
        return self.finish_reason is None or (self.finish_reason == "length" and not made_none)

    def _separate_thoughts(self) -> None:
        if chars := thoughts_in(text := "".join(self.text)):
            self.reasoning, self.text = [text[:chars]], list(filter(None, [text[chars:]]))
            after = (
                at
                for at, seen in zip(self.chunk_times, accumulate(self.chunk_chars), strict=True)
                if seen > chars
            )
            self.answer_at = next(after, None)


def is_passing(status: int) -> bool:
    """Tell whether an HTTP status is for a fault that may be gone at the next try."""
    return status in (408, 409) or (500 <= status < 600 and status not in (501, 505))
