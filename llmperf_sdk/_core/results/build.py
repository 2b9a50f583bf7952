"""Builds a request's record from the log of its reply."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, TypedDict

import msgspec
from attrs import define, evolve

from llmperf_sdk._core.constraint import Conformance
from llmperf_sdk._core.mask import masked_values
from llmperf_sdk._core.protocols import Finding, Task, Tokenizer
from llmperf_sdk._core.reading import MAX_LINE_CHARS
from llmperf_sdk._core.reply_log import ReplyLog, Token
from llmperf_sdk._core.request import MAX_TOKENS, REQUEST_FIELDS, Request, count_images, prompt_json
from llmperf_sdk._core.results.notes import LIMITS, MAX_NOTE_CHARS, MAX_NOTES, as_note
from llmperf_sdk._core.results.output import (
    OutputCounts,
    count_output,
    has_impossible_count,
    server_output_tokens,
    text_counter,
    within,
)
from llmperf_sdk._core.results.record import CountedBy, Note, RequestRecord, Status, ToolCall
from llmperf_sdk._core.results.redaction import Redactor
from llmperf_sdk._core.results.row import Row
from llmperf_sdk._core.results.sessions import SessionTimer
from llmperf_sdk._core.results.store import encode_record
from llmperf_sdk._core.text import fix_surrogates
from llmperf_sdk._core.thinking import without_tags

CountPrompt = Callable[[Request], int]
_MAX_RECORD_BYTES = MAX_LINE_CHARS - 64  # leaving room for the rest of its line
_MOST_ADDED_TOKENS = 2_000_000  # by a server, such as what its own tools fetched
_NO_LAG = Row(index=0, status="ok").client_lag  # the very object, so that the file leaves it out
_IMAGE_DATA = re.compile(r'(?<="url":"data:image/)([\w.+-]+);base64,([^"\\]*)(?=")')
_COPIED_FIELDS = {name: about.recorded_as for name, about in REQUEST_FIELDS.items() if about.recorded_as}


@define
class DueRequest:
    """One request that fell due, and what became of it. Times are on the run's clock."""

    number: int
    """Its place among all of the run's requests, warm-up included."""
    index: int
    warmup: bool = False
    in_ramp: bool = False
    stage: int | None = None
    conversation: int | None = None
    turn: int | None = None
    parent: int | None = None
    think_time: float | None = None
    session: SessionTimer | None = None
    due_at: float | None = None
    began: float | None = None
    """When its first attempt began."""
    request: Request | None = None
    log: ReplyLog | None = None
    status: Status = "dropped"
    earlier_errors: tuple[str, ...] = ()
    retry_time: float | None = None


class _Timing(TypedDict, total=False):
    ttft: float
    time_to_answer: float | None
    latency: float | None
    chunk_times: Sequence[float]
    chunk_chars: Sequence[int]


class RecordBuilder:
    """Builds records without credentials. A tokenizer counts what the server did not."""

    def __init__(
        self,
        redactor: Redactor,
        *,
        tokenizer: Tokenizer | None = None,
        count_prompt: CountPrompt | None = None,
        trusts_lengths: bool = False,
        task: Task = "generate",
        worker: int | None = None,
        report: Callable[[Finding], None] = lambda finding: None,
    ) -> None:
        """``trusts_lengths``: the workload has counted its prompts with the tokenizer."""
        self._trusts_lengths, self._task = trusts_lengths, task
        self._redactor, self._mask = redactor, redactor.mask
        self._count_text, self._count_prompt = text_counter(tokenizer), count_prompt
        self._worker, self._report = worker, report

    def build(self, due: DueRequest, start: float) -> Row:
        """Return the record, with its moments counted from ``start``."""
        request, log = due.request, due.log
        self._mask = self._redactor.mask_for(request)
        if request is None or log is None:  # it was never sent
            return Row(**self._place(due, start))
        fields = self._place(due, start) | self._prompt(request, log)
        if self._task == "generate":
            counts = self._output(request, log, ok=due.status == "ok", has_images="images" in fields)
        else:
            counts, fields["requested_output_tokens"] = _no_output(log), None
            fields["inputs"] = len(request.documents) + (self._task == "embed")
        if due.session and due.status == "ok":
            fields |= due.session.after(log, due.retry_time)
        return Row(
            **fields,
            **_timing(log, ok=due.status == "ok"),
            **counts,
            error_kind=log.failure[0] if log.failure else None,
            error=self._error(log.failure[1], request) if log.failure else None,
            http_status=log.http_status,
            rate_limited=log.rate_limited,
            retry_after=log.retry_after,
            sent_at=_since(start, log.sent),
            ended_at=_since(start, log.ended),
            connect_time=log.connect_time,
            reconnected=log.reconnected,
            client_lag=log.client_lag or _NO_LAG,
            server_queue_time=log.server_times.get("queue"),
            server_prefill_time=log.server_times.get("prefill"),
            server_decode_time=log.server_times.get("decode"),
            server_total_time=log.server_times.get("total"),
            server_output_tokens=server_output_tokens(log, request.output_tokens),
            text=self._clean("".join(log.text)),
            reasoning=self._clean(without_tags("".join(log.reasoning))) if log.reasoning else None,
            tool_calls=self._tool_calls(log) if log.tool_calls else (),
            finish_reason=self._clean(log.finish_reason) if log.finish_reason else None,
            response_id=self._clean(str(log.response_id)) if log.response_id else None,
            prompt_detail=self._detail(log.prompt_detail) if request.token_detail else (),
            output_detail=self._detail(log.output_detail) if request.token_detail else (),
            conformance=_conformance(request, log) if due.status == "ok" else None,
            extra=self._notes(log),
        )

    def _output(self, request: Request, log: ReplyLog, *, ok: bool, has_images: bool) -> OutputCounts:
        if has_impossible_count(log, request.output_tokens):
            counted = f"{log.usage['output_tokens']:,} output tokens for a limit of {request.output_tokens}"
            self._report(_impossible_count(f"{counted}, which text and time have no room for"))
        other_vocabulary = not has_images and _counted_otherwise(request, log)
        counts = count_output(
            log, self._count_or_none, ok=ok, limit=request.output_tokens, other_vocabulary=other_vocabulary
        )
        if not log.streamed and counts["chunk_tokens"]:  # one chunk, in however many pieces it was reported
            counts["chunk_tokens"] = [sum(counts["chunk_tokens"])]
        if log.sent is None:
            counts["chunk_tokens"], counts["tpot"] = [], None
        return counts

    def _place(self, due: DueRequest, start: float) -> dict[str, Any]:
        """Return the fields that say where a request stands in the run, and what it asked for."""
        fields: dict[str, Any] = {
            "index": due.index,
            "status": due.status,
            "worker": self._worker,
            "in_ramp": due.in_ramp,
            "stage": due.stage,
            "conversation": due.conversation,
            "turn": due.turn,
            "due_at": _since(start, due.due_at),
        }
        if due.turn:
            fields["parent"], fields["think_time"] = due.parent, due.think_time
        if due.earlier_errors:
            fields["earlier_errors"] = tuple(self._error(error, due.request) for error in due.earlier_errors)
            fields["attempts"], fields["retry_time"] = len(due.earlier_errors) + 1, due.retry_time
        if due.request:
            for name, recorded_as in _COPIED_FIELDS.items():
                value = getattr(due.request, name)
                fields[recorded_as] = self._clean(value) if isinstance(value, str) else value
        return fields

    def _prompt(self, request: Request, log: ReplyLog) -> dict[str, Any]:
        by_server = log.usage.get("prompt_tokens") or None  # a zero is a placeholder
        if by_server and by_server > (request.prompt_tokens or MAX_TOKENS) + _MOST_ADDED_TOKENS:
            self._report(_impossible_count(f"{by_server:,} tokens in a prompt, far more than were sent"))
            by_server = None
        fields: dict[str, Any] = {"server_prompt_tokens": by_server}
        fields["prompt_tokens"], fields["prompt_counted_by"] = self._prompt_length(request, by_server)
        fields["cached_tokens"] = within(log.usage.get("cached_tokens"), fields["prompt_tokens"])
        if by_server and self._may_be_cut(request, by_server) and (whole := self._count(request)) is not None:
            fields["requested_prompt_tokens"] = whole if whole > by_server else None
        if isinstance(request.prompt, str):
            fields["prompt"] = self._mask.data(request.prompt)
        elif request.prompt is not None:
            fields["prompt_ids"] = tuple(request.prompt)
        else:
            as_json = prompt_json(request).decode()
            if images := count_images(request):
                fields |= _with_images(images, request.prompt_tokens, by_server)
                as_json = _IMAGE_DATA.sub(_as_hash, as_json)
            messages = msgspec.json.decode(as_json)
            has_credential = self._mask.data(as_json) != as_json
            fields["messages"] = tuple(masked_values(messages, self._mask) if has_credential else messages)
        return fields

    def _prompt_length(self, request: Request, by_server: int | None) -> tuple[int | None, CountedBy | None]:
        if by_server is not None:
            return by_server, "server"
        if self._trusts_lengths and request.prompt_tokens is not None:
            return request.prompt_tokens, "tokenizer"
        if (counted := self._count(request)) is not None:
            return counted, "tokenizer"
        return request.prompt_tokens, None if request.prompt_tokens is None else "workload"

    def _may_be_cut(self, request: Request, by_server: int) -> bool:
        """Tell whether a later turn was counted as shorter than the history and its own text.

        Only then is it counted whole, which for every turn would take quadratic time.
        """
        if request.prompt_tokens is not None or not request.intended_cached_tokens:
            return False
        if request.messages:
            own = request.messages[-1].get("content")
        else:
            own = str(request.prompt)[request.prefix_chars or 0 :]
        own_tokens = self._count_or_none(own) if isinstance(own, str) else 0
        return own_tokens is not None and by_server < 0.98 * (request.intended_cached_tokens + own_tokens)

    def _count(self, request: Request) -> int | None:
        with suppress(Exception):  # a tokenizer that fails on some text must not cost the record
            return self._count_prompt(request) if self._count_prompt else None
        return None

    def _tool_calls(self, log: ReplyLog) -> tuple[ToolCall, ...]:
        calls = (log.tool_calls[index] for index in sorted(log.tool_calls))
        return tuple(ToolCall(self._clean("".join(name)), self._clean("".join(args))) for name, args in calls)

    def _detail(self, tokens: Sequence[Token]) -> tuple[Token, ...]:
        joined = "".join(token.text or "" for token in tokens)
        if self._mask.data(joined) != joined:  # an echoed credential is spread over several tokens
            return ()
        return tuple(evolve(token, text=fix_surrogates(token.text)) for token in tokens)

    def _notes(self, log: ReplyLog) -> dict[str, Note]:
        notes: dict[str, Note] = {}
        for name, value in log.notes.items():
            note = as_note(value)
            if note is None or len(name) > MAX_NOTE_CHARS or len(notes) == MAX_NOTES:
                message = f"The backend's note {name!r:.60} was left out."
                self._report(Finding("bad_note", message, f"Note {LIMITS}."))
            else:
                notes[self._clean(name)] = self._clean(note) if isinstance(note, str) else note
        return notes

    def _count_or_none(self, text: str) -> int | None:
        try:
            return self._count_text(text)
        except Exception:  # a tokenizer that fails on some text must not cost the record
            return None

    def _error(self, message: str, request: Request | None) -> str:
        return self._redactor.error(fix_surrogates(message), request)

    def _clean(self, text: str) -> str:
        return self._mask.data(fix_surrogates(text))


def _impossible_count(counted: str) -> Finding:
    return Finding(
        "impossible_count",
        f"The server counted {counted}. Such counts were left out.",
        "Check what the service bills. To be safe, max_cost still goes by its counts.",
    )


def _no_output(log: ReplyLog) -> OutputCounts:
    chunks = 0 if log.sent is None else len(log.chunk_times if log.streamed else log.chunk_times[-1:])
    return OutputCounts(
        output_tokens=0, output_counted_by=None, reasoning_tokens=None, chunk_tokens=[0] * chunks, tpot=None
    )


def _with_images(images: int, of_text: int | None, by_server: int | None) -> dict[str, Any]:
    """Return a prompt's counts. Only the server knows what images take."""
    if by_server is None:
        return {"images": images, "prompt_tokens": None, "prompt_counted_by": None}
    is_known = of_text is not None and by_server >= of_text
    return {"images": images, "image_tokens": by_server - (of_text or 0) if is_known else None}


def _as_hash(image: re.Match[str]) -> str:
    return f"{image[1]};sha256,{sha256(image[2].encode()).hexdigest()[:16]}"


def _timing(log: ReplyLog, *, ok: bool) -> _Timing:
    if log.sent is None or not log.chunk_times:
        return {}
    times = [time - log.sent for time in log.chunk_times]
    latency = times[-1] if ok else None
    if not log.streamed:
        return {"latency": latency, "chunk_times": times[-1:], "chunk_chars": [sum(log.chunk_chars)]}
    return {
        "ttft": times[0],
        "time_to_answer": _since(log.sent, log.answer_at),
        "latency": latency,
        "chunk_times": times,
        "chunk_chars": log.chunk_chars,
    }


def _counted_otherwise(request: Request, log: ReplyLog) -> bool:
    """Tell whether the server's count of the prompt shows that its vocabulary is not the tokenizer's."""
    ours, theirs = request.prompt_tokens, log.usage.get("prompt_tokens")
    return bool(ours and theirs and abs(theirs / ours - 1) > 0.03)


def _since(start: float, moment: float | None) -> float | None:
    return None if moment is None else moment - start


def _conformance(request: Request, log: ReplyLog) -> Conformance | None:
    if request.constraint is None:
        return None
    # Most servers leave the stop sequence out of the text.
    stopped_short = log.finish_reason == "length" or bool(request.stop)
    return request.constraint.check("".join(log.text), stopped_short=stopped_short)


def encode_within_limit(record: RequestRecord) -> bytes:
    """Return a record's JSON. One past the limit would keep its file from opening, and becomes a failure."""
    if len(encoded := encode_record(record)) <= _MAX_RECORD_BYTES:
        return encoded
    kept = "worker stage conversation turn parent due_at sent_at ended_at http_status attempts retry_time"
    error = f"its record is over the limit of {MAX_LINE_CHARS >> 20} MiB"
    failure = RequestRecord(
        index=record.index,
        status="failed" if record.status == "ok" else record.status,
        error=f"{record.error[:400]}; {error}" if record.error else error,
        error_kind=record.error_kind or "protocol",
        **{name: getattr(record, name) for name in kept.split()},
    )
    return encode_record(failure)
