"""Makes a result of what another tool measured."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from llmperf_sdk._errors import check_choice
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.distribution import Distribution, too_few
from llmperf_sdk._results.file import Ending
from llmperf_sdk._results.record import RequestRecord, Settings
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.summary import Summary
from llmperf_sdk._results.tokens import share_out, time_per_token

_SUMMARY_ONLY = Finding(
    "summary_only",
    "The file has no single requests, so these figures are the other tool's own and get no verdict.",
    "Have that tool save each request, or measure again.",
)


def imported(
    tool: str,
    *,
    records: Iterable[RequestRecord] = (),
    summary: Mapping[str, Any] | None = None,
    settings: Settings | None = None,
    findings: Iterable[Finding] = (),
) -> Result:
    """A result whose window is the whole run.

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
    shares = record.chunk_tokens
    if times and tokens is not None and not shares:
        shares = share_out(tokens, record.chunk_chars if any(record.chunk_chars) else [1] * len(times))
    latency = times[-1] if record.latency is None and ok and times else record.latency
    tpot = time_per_token(times, shares) if record.tpot is None and ok else record.tpot
    ended_at = record.ended_at
    if ended_at is None and record.sent_at is not None:
        ended_at = record.sent_at + (latency or 0.0)
    return attrs.evolve(record, chunk_tokens=shares, latency=latency, tpot=tpot, ended_at=ended_at)
