"""Makes records and results of what another tool measured."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import attrs

from llmperf_sdk._core.clock import Clock
from llmperf_sdk._core.errors import ConfigError, check_choice
from llmperf_sdk._core.mask import mask_of
from llmperf_sdk._core.protocols import Backend, Finding, Tokenizer
from llmperf_sdk._core.reply import Reply
from llmperf_sdk._core.reply_log import ReplyLog
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.build import DueRequest, RecordBuilder
from llmperf_sdk._core.results.distribution import Distribution, too_few
from llmperf_sdk._core.results.file import Ending
from llmperf_sdk._core.results.metrics import Summary
from llmperf_sdk._core.results.output import log_of, text_counter
from llmperf_sdk._core.results.pace import paced
from llmperf_sdk._core.results.placement import place_server_tokens, place_text_tokens
from llmperf_sdk._core.results.record import RequestRecord, Settings
from llmperf_sdk._core.results.redaction import Redactor
from llmperf_sdk._core.results.row import as_record
from llmperf_sdk._core.text import fix_surrogates
from llmperf_sdk._prompts.counting import PromptCounter
from llmperf_sdk._result import Result
from llmperf_sdk.http._backend import HTTPBackend, decoder_for

_SUMMARY_ONLY = Finding(
    "summary_only",
    "The file has no single requests, so these figures are the other tool's own and get no verdict.",
    "Have that tool save each request, or measure again.",
)


def decode_reply(
    backend: Backend,
    reads: Iterable[tuple[float, bytes | str]],
    *,
    request: Request | None = None,
    tokenizer: Tokenizer | None = None,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> RequestRecord:
    """Return the record that a live run would make of a reply's body. It sends nothing.

    Args:
        backend: an HTTP backend that speaks the reply's dialect.
        reads: the pieces of the body, each with its seconds from the sending of the request.
        request: what was asked, if that is known.
        tokenizer: counts what the server did not.
        status, headers: those of the HTTP response.
    """
    if not isinstance(backend, HTTPBackend):
        raise ConfigError("decoding a reply takes an HTTP backend, such as get_backend('openai', url=...)")
    log = ReplyLog(Clock(now=lambda: 0.0))
    reply = Reply(log, request or Request(""))
    decoder = decoder_for(backend, reply)
    log.sent, log.streamed, latest = 0.0, backend.stream, 0.0
    decoder.head(status, {name.lower(): value for name, value in (headers or {}).items()})
    for number, (seconds, data) in enumerate(reads, 1):
        if not (isinstance(seconds, Real) and isinstance(data, bytes | bytearray | str)):
            raise ConfigError(f"read {number} must be a pair of seconds and bytes")
        if not latest <= seconds < math.inf:
            raise ConfigError(f"the times of a reply run backwards, or are not finite, at read {number}")
        latest = float(seconds)
        decoder.feed(fix_surrogates(data).encode() if isinstance(data, str) else bytes(data), latest)
    decoder.end(latest)
    log.response_id = reply.response_id
    builder = RecordBuilder(
        Redactor(mask_of(backend)),
        tokenizer=tokenizer,
        count_prompt=PromptCounter(tokenizer, backend.form) if request and tokenizer is not None else None,
    )
    record = as_record(
        builder.build(DueRequest(0, 0, request=reply.request, log=log, status=log.close()), 0.0)
    )
    return record if request else attrs.evolve(record, prompt=None)


def imported(
    tool: str,
    *,
    records: Iterable[RequestRecord] = (),
    summary: Mapping[str, Any] | None = None,
    settings: Settings | None = None,
    findings: Iterable[Finding] = (),
) -> Result:
    """Return a result of another tool's records or summary. Its window is the whole run.

    What follows from a record's ``chunk_times`` and ``output_tokens`` is filled in where it is missing:
    ``chunk_tokens``, ``latency``, ``tpot`` and ``ended_at``. ``summary`` is for a file with no records:
    fields of ``Summary``, with ``succeeded`` among them.
    """
    reported = None
    if summary is not None:
        for name in summary:
            check_choice("field of a summary", name, attrs.fields_dict(Summary))
        reported, findings = (
            Summary(**{name: _marked(value) for name, value in summary.items()}),
            (_SUMMARY_ONLY, *findings),
        )
    return Result(
        settings=attrs.evolve(settings or Settings(), tool=tool),
        records=map(_completed, records),
        ending=Ending(None, tuple(findings), reported),
    )


def _marked(figure: Any) -> Any:
    if not isinstance(figure, Distribution):
        return figure
    return attrs.evolve(figure, too_few=tuple(p for p in too_few(figure.count) if getattr(figure, p)))


def _completed(record: RequestRecord) -> RequestRecord:
    times, tokens, ok = record.chunk_times, record.output_tokens, record.status == "ok"
    chunk_tokens: Sequence[int] = record.chunk_tokens
    log, no_tokenizer, is_sure = log_of(record), text_counter(None), True
    if tokens is not None and times and not chunk_tokens:
        place = place_server_tokens if record.output_counted_by == "server" else place_text_tokens
        chunk_tokens, is_sure = place(log, tokens, no_tokenizer)
    latency = times[-1] if record.latency is None and ok and times else record.latency
    # A record that comes with its tokens placed and no tpot, as from decode_reply, has none on purpose.
    is_decided = bool(record.chunk_tokens and record.chunk_chars)
    tpot = record.tpot
    if tpot is None and ok and chunk_tokens and is_sure and not is_decided:
        chunk_tokens, tpot = paced(log, list(chunk_tokens))
    ended_at = record.ended_at
    if ended_at is None and record.sent_at is not None:
        ended_at = record.sent_at + (latency or 0.0)
    return attrs.evolve(record, chunk_tokens=chunk_tokens, latency=latency, tpot=tpot, ended_at=ended_at)
