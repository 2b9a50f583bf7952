"""Turns what a backend reported into a record."""

from collections.abc import Callable
from hashlib import blake2b
from itertools import pairwise
from typing import Any

import msgspec
from attrs import define, evolve

from llmperf_sdk._engine.messages import Finished
from llmperf_sdk._plan.counting import PromptCounter
from llmperf_sdk._protocols import Form, Request, Tokenizer
from llmperf_sdk._protocols.constraint import judge
from llmperf_sdk._protocols.reply import Transcript
from llmperf_sdk._protocols.request import prompt_json
from llmperf_sdk._results.record import Status, ToolCall
from llmperf_sdk._results.records import Row, encode_row
from llmperf_sdk._results.tokens import has_end_token, share_out, time_per_token
from llmperf_sdk._textfile import MAX_LINE_CHARS

_MAX_RECORD_BYTES = MAX_LINE_CHARS - 64  # leaving room for the rest of its line


@define
class Job:
    """One request that fell due. Times are on the run's clock."""

    number: int
    index: int
    warmup: bool = False
    stage: int | None = None
    conversation: int | None = None
    turn: int | None = None
    due: float | None = None
    request: Request | None = None
    transcript: Transcript | None = None
    response_id: str | None = None
    status: Status = "dropped"
    earlier_errors: tuple[str, ...] = ()
    retry_time: float | None = None


class Transcriber:
    def __init__(
        self, tokenizer: Tokenizer | None, form: Form, mask: Callable[[str], str], worker: int | None
    ) -> None:
        self._tokenizer = tokenizer
        self._count_prompt = PromptCounter(tokenizer, form) if tokenizer is not None else None
        self._mask = mask
        self._worker = worker
        self.last_sent: float | None = None
        """Of the measured requests, in seconds from the start."""

    def finish(self, job: Job, start: float) -> Finished:
        row = Row(job.index, job.status)
        row.worker, row.stage = self._worker, job.stage
        row.conversation, row.turn = job.conversation, job.turn
        if job.due is not None:
            row.due_at = job.due - start
        if job.earlier_errors:
            row.earlier_errors = [self._clean(error) for error in job.earlier_errors]
            row.attempts, row.retry_time = len(job.earlier_errors) + 1, job.retry_time
        request, transcript, digest = job.request, job.transcript, None
        if request:
            row.label = request.label and self._clean(request.label)
            row.think_time = request.think_time if (job.turn or 0) > 1 else None
        if request and transcript:
            wire = prompt_json(request)
            digest = int.from_bytes(blake2b(wire, digest_size=8).digest())
            row.response_id = self._clean(str(job.response_id)) if job.response_id else None
            self._add_prompt(row, request, transcript, wire)
            self._add_outcome(row, transcript, start)
            self._add_output(row, transcript)
            self._add_asked_for(row, request, transcript)
            if not job.warmup and row.sent_at is not None:
                self.last_sent = max(row.sent_at, self.last_sent or row.sent_at)
        if len(encoded := encode_row(row)) > _MAX_RECORD_BYTES:
            encoded = encode_row(_too_large(row))
        return Finished(job.number, encoded, digest)

    def _add_prompt(self, row: Any, request: Request, transcript: Transcript, wire: bytes) -> None:
        tokens = server = transcript.usage.get("prompt_tokens")
        if tokens is None:
            tokens = request.prompt_tokens
        if tokens is None and self._count_prompt:
            tokens = _unless_it_raises(self._count_prompt, request.prompt, request.messages)
        if isinstance(request.prompt, str):
            row.prompt = self._mask(request.prompt)
        elif request.prompt is not None:
            row.prompt_ids = request.prompt
        else:
            row.messages = msgspec.json.decode(self._mask(wire.decode()))
        row.prompt_tokens, row.server_prompt_tokens = tokens, server
        row.prompt_counted_by = _counted_by(server, tokens)
        row.requested_prompt_tokens = request.prompt_tokens
        row.requested_output_tokens = request.output_tokens
        row.intended_cached_tokens = request.intended_cached_tokens
        row.cached_tokens = transcript.usage.get("cached_tokens")

    def _add_outcome(self, row: Any, transcript: Transcript, start: float) -> None:
        if transcript.failure:
            row.error_kind, row.error = transcript.failure[0], self._clean(transcript.failure[1])
        row.finish_reason = transcript.finish_reason and self._clean(transcript.finish_reason)
        row.http_status = transcript.http_status
        row.rate_limited, row.retry_after = transcript.rate_limited, transcript.retry_after
        row.sent_at = None if transcript.sent is None else transcript.sent - start
        row.ended_at = None if transcript.ended is None else transcript.ended - start
        row.connect_time, row.reconnected = transcript.connect_time, transcript.reconnected
        row.client_lag = transcript.client_lag or row.client_lag
        for name, seconds in transcript.server_times.items():
            setattr(row, name, seconds)

    def _add_output(self, row: Any, transcript: Transcript) -> None:
        sent, ok = transcript.sent, row.status == "ok"
        times = [time - sent for time in transcript.chunk_times] if sent is not None else []
        text, reasoning = "".join(transcript.text), "".join(transcript.reasoning)
        row.text, row.reasoning = self._clean(text), self._clean(reasoning) if reasoning else None
        shown = [reasoning, text]
        for _, parts in sorted(transcript.tool_calls.items()):
            shown += map("".join, parts)
            row.tool_calls += (ToolCall(*map(self._clean, shown[-2:])),)

        server = transcript.usage.get("output_tokens")
        if server == 0 and times:  # a placeholder, since there was output
            server = None
        tokens = server if server is not None else self._count(*shown) if ok or times else None
        row.output_tokens, row.server_output_tokens = tokens, server
        row.output_counted_by = _counted_by(server, tokens)
        row.reasoning_tokens = transcript.usage.get("reasoning_tokens")
        if not row.reasoning_tokens and reasoning:
            row.reasoning_tokens = self._count(reasoning)
        if sent is None or not times:
            return

        if tokens is None:
            chunk_tokens = []
        elif server is None:
            chunk_tokens = share_out(tokens, transcript.chunk_chars, self._count(transcript.first_chunk))
        elif server == len(times) and not transcript.usage.get("reasoning_tokens"):
            chunk_tokens = [1] * server
        else:
            chunk_tokens = self._share_server_count(server, transcript, shown)
        row.latency = times[-1] if ok else None
        if transcript.streamed:
            row.chunk_times, row.chunk_chars, row.chunk_tokens = times, transcript.chunk_chars, chunk_tokens
            row.ttft, row.tpot = times[0], time_per_token(times, chunk_tokens) if ok else None
            row.time_to_answer = None if transcript.answer_at is None else transcript.answer_at - sent
        else:  # one chunk, in however many pieces it was reported
            row.chunk_times, row.chunk_chars = times[-1:], [sum(transcript.chunk_chars)]
            row.chunk_tokens = [sum(chunk_tokens)] if chunk_tokens else ()

    def _add_asked_for(self, row: Any, request: Request, transcript: Transcript) -> None:
        if request.token_detail:
            for part, tokens in transcript.detail.items():
                # A credential that the server echoed would be spread over several tokens.
                spelled = "".join(token.text or "" for token in tokens)
                if self._mask(spelled) == spelled:
                    setattr(row, part, [evolve(t, text=t.text and well_formed(t.text)) for t in tokens])
        if request.constraint and row.status == "ok":
            # Most servers leave the stop sequence out of the text.
            short = transcript.finish_reason == "length" or bool(request.stop)
            row.conformance = judge(request.constraint, "".join(transcript.text), stopped_short=short)

    def _hidden_reasoning(self, transcript: Transcript) -> int:
        """Some services stream none of their reasoning, and some only a summary of it."""
        reported = transcript.usage.get("reasoning_tokens", 0)
        shown = self._count("".join(transcript.reasoning)) if reported else None
        return reported - shown if shown is not None and reported > 1.5 * shown else 0

    def _share_server_count(self, total: int, transcript: Transcript, shown_text: list[str]) -> list[int]:
        chunks = len(transcript.chunk_times)
        running = [transcript.running_totals.get(chunk, 0) for chunk in range(chunks + 1)]
        shares = [after - before for before, after in pairwise(running)]
        ended_itself = has_end_token(transcript.finish_reason)
        if min(shares) > 0 and running[-1] <= total:
            shares[-1] -= ended_itself and running[-1] == total and shares[-1] > 1
            return shares

        hidden = min(self._hidden_reasoning(transcript), total)
        shown = total - hidden
        invisible = transcript.blanks_after.get(chunks, 0) + ended_itself
        # Not every server counts the end token, and the text shows where one did not.
        if (
            invisible
            and shown > chunks
            and (shown - invisible <= chunks or self._count(*shown_text) != shown)
        ):
            shown = max(shown - invisible, chunks)
        in_first = self._count(transcript.first_chunk) if shown > chunks > 1 else None
        shares = share_out(shown, transcript.chunk_chars, in_first)
        shares[0] += hidden
        return shares

    def _count(self, *texts: str) -> int | None:
        if not any(texts):
            return 0
        if self._tokenizer is None:
            return None
        encode = self._tokenizer.encode
        return _unless_it_raises(lambda: sum(len(encode(text)) for text in texts if text))

    def _clean(self, text: str) -> str:
        return self._mask(well_formed(text))


def _too_large(row: Any) -> Any:
    """A line past the limit would keep the whole file from opening."""
    kept = "worker stage conversation turn due_at sent_at ended_at http_status attempts retry_time".split()
    error = f"its record is over the limit of {MAX_LINE_CHARS >> 20} MiB"
    return Row(
        row.index,
        "failed" if row.status == "ok" else row.status,
        error=f"{row.error[:400]}; {error}" if row.error else error,
        error_kind=row.error_kind or "protocol",
        **{name: getattr(row, name) for name in kept},
    )


def well_formed(text: str) -> str:
    """Join surrogates that came in separate chunks, and replace lone ones, which JSON cannot hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _unless_it_raises(count: Callable[..., int], *args: object) -> int | None:
    """A tokenizer that fails on some text leaves that count unknown. It must not cost the record."""
    try:
        return count(*args)
    except Exception:
        return None


def _counted_by(server: int | None, count: int | None) -> str | None:
    return None if count is None else "tokenizer" if server is None else "server"
