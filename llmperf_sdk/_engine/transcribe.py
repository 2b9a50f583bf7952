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
from llmperf_sdk._results.records import encode_fields
from llmperf_sdk._results.tokens import has_end_token, share_out, time_per_token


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
        wire = prompt_json(job.request) if job.request and job.transcript else None
        fields = self._fields(job, start, wire or b"")
        if not job.warmup and (sent_at := fields.get("sent_at")) is not None:
            self.last_sent = max(sent_at, self.last_sent or sent_at)
        digest = None if wire is None else int.from_bytes(blake2b(wire, digest_size=8).digest())
        return Finished(job.number, encode_fields(fields), digest)

    def _fields(self, job: Job, start: float, wire: bytes) -> dict[str, Any]:
        fields: dict[str, Any] = {"index": job.index, "status": job.status, "worker": self._worker}
        fields |= {"stage": job.stage, "conversation": job.conversation, "turn": job.turn}
        if job.earlier_errors:
            fields["earlier_errors"] = [self._clean(error) for error in job.earlier_errors]
            fields |= {"attempts": len(job.earlier_errors) + 1, "retry_time": job.retry_time}
        if job.request:
            fields["label"] = job.request.label and self._clean(job.request.label)
            fields["think_time"] = job.request.think_time if (job.turn or 0) > 1 else None
        if job.due is not None:
            fields["due_at"] = job.due - start
        if job.request and job.transcript:
            fields |= self._prompt(job.request, job.transcript, wire)
            fields |= self._reply(job.transcript, start, ok=job.status == "ok")
            fields |= self._asked_for(job.request, job.transcript, ok=job.status == "ok")
            fields["response_id"] = self._clean(str(job.response_id)) if job.response_id else None
        return fields

    def _prompt(self, request: Request, transcript: Transcript, wire: bytes) -> dict[str, Any]:
        tokens = server = transcript.usage.get("prompt_tokens")
        if tokens is None:
            tokens = request.prompt_tokens
        if tokens is None and self._count_prompt:
            tokens = _unless_it_raises(self._count_prompt, request.prompt, request.messages)
        return {
            "prompt": self._mask(request.prompt) if isinstance(request.prompt, str) else None,
            "prompt_ids": () if isinstance(request.prompt, str | None) else tuple(request.prompt),
            "messages": request.messages and tuple(msgspec.json.decode(self._mask(wire.decode()))),
            "prompt_tokens": tokens,
            "prompt_counted_by": _counted_by(server, tokens),
            "requested_prompt_tokens": request.prompt_tokens,
            "requested_output_tokens": request.output_tokens,
            "server_prompt_tokens": server,
            "intended_cached_tokens": request.intended_cached_tokens,
            "cached_tokens": transcript.usage.get("cached_tokens"),
        }

    def _reply(self, transcript: Transcript, start: float, *, ok: bool) -> dict[str, Any]:
        sent = transcript.sent
        times = [time - sent for time in transcript.chunk_times] if sent is not None else []
        text, reasoning = "".join(transcript.text), "".join(transcript.reasoning)
        calls = [
            ("".join(name), "".join(parts)) for _, (name, parts) in sorted(transcript.tool_calls.items())
        ]
        shown = [reasoning, text, *(part for call in calls for part in call)]

        server = transcript.usage.get("output_tokens")
        if server == 0 and times:  # a placeholder, since there was output
            server = None
        tokens = server if server is not None else self._count(*shown) if ok or times else None
        reasoning_tokens = transcript.usage.get("reasoning_tokens")
        if not reasoning_tokens and reasoning:
            reasoning_tokens = self._count(reasoning)
        if tokens is None or not times:
            chunk_tokens = []
        elif server is None:
            chunk_tokens = share_out(tokens, transcript.chunk_chars, self._count(transcript.first_chunk))
        else:
            chunk_tokens = self._share_server_count(server, transcript, shown)

        streamed = transcript.streamed and bool(times)
        answer_at = transcript.answer_at if streamed else None
        kind, error = transcript.failure or (None, None)
        return {
            "error": error and self._clean(error),
            "error_kind": kind,
            "http_status": transcript.http_status,
            "rate_limited": transcript.rate_limited,
            "retry_after": transcript.retry_after,
            **transcript.server_times,
            "sent_at": None if sent is None else sent - start,
            "ended_at": None if transcript.ended is None else transcript.ended - start,
            "connect_time": transcript.connect_time,
            "reconnected": transcript.reconnected,
            "client_lag": transcript.client_lag,
            "ttft": times[0] if streamed else None,
            "time_to_answer": None if answer_at is None or sent is None else answer_at - sent,
            "latency": times[-1] if ok and times else None,
            "tpot": time_per_token(times, chunk_tokens) if ok and streamed else None,
            "chunk_times": times if transcript.streamed else times[-1:],
            "chunk_chars": _fold(transcript.chunk_chars, transcript.streamed),
            "chunk_tokens": _fold(chunk_tokens, transcript.streamed),
            "output_tokens": tokens,
            "output_counted_by": _counted_by(server, tokens),
            "server_output_tokens": server,
            "reasoning_tokens": reasoning_tokens,
            "text": self._clean(text),
            "reasoning": self._clean(reasoning) or None,
            "tool_calls": tuple(ToolCall(self._clean(name), self._clean(parts)) for name, parts in calls),
            "finish_reason": transcript.finish_reason and self._clean(transcript.finish_reason),
        }

    def _asked_for(self, request: Request, transcript: Transcript, *, ok: bool) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if request.token_detail:
            for part, tokens in transcript.detail.items():
                # A credential that the server echoed would be spread over several tokens.
                spelled = "".join(token.text or "" for token in tokens)
                if self._mask(spelled) == spelled:
                    fields[part] = tuple(evolve(t, text=t.text and well_formed(t.text)) for t in tokens)
        if request.constraint and ok:
            # Most servers leave the stop sequence out of the text.
            short = transcript.finish_reason == "length" or bool(request.stop)
            fields["conformance"] = judge(request.constraint, "".join(transcript.text), stopped_short=short)
        return fields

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


def _fold(counts: list[int], streamed: bool) -> list[int]:
    """A reply that was not streamed is one chunk, in however many pieces it was reported."""
    return counts if streamed or not counts else [sum(counts)]
