"""Findings about requests that failed, or were too few."""

from collections import Counter

from attrs import evolve

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.columns import fill_nan
from llmperf_sdk._core.results.distribution import PERCENTILES, samples_needed
from llmperf_sdk._core.results.findings.evidence import Evidence
from llmperf_sdk._core.results.privacy import shareable_error
from llmperf_sdk._core.results.store import Records

_LATEST = 10_000  # more than were in flight when a run stopped
_REMEDY_BY_STATUS = {
    400: "Check the options against the server's message.",
    401: "Check the API key.",
    402: "Check the account's quota and billing.",
    403: "Check the API key, and that it may use this model.",
    404: "Check the model's name, and the URL's path (it often ends in /v1).",
    405: "Check the URL's path (it often ends in /v1).",
    422: "Check the options against the server's message.",
    429: "Lower the load, or raise the service's rate limit.",
}
_REMEDY_BY_KIND = {
    "connection": "Check the URL, and that the server is running.",
    "timeout": "Lower the load, or raise the timeout.",
    "client": "This machine ran out of something: raise its limit (ulimit -n), or lower the load.",
    "adapter": "This is a fault in the backend's code, not in the server.",
    "worker": "A process of this run died, which is no fault of the server's.",
    "protocol": "Check that the URL and the backend match the server's API.",
}


def failures(run: Evidence) -> Finding | None:
    failed = run.due[run.due.has("status", "failed")]
    if not failed:
        return None
    causes = list(zip(failed.error_kind, fill_nan(failed.http_status, 0).astype(int).tolist(), strict=True))
    (kind, status), _ = Counter(causes).most_common(1)[0]
    example = shareable_error(run.records[failed.rows[causes.index((kind, status))]])
    if run.summary.rate_limited * 2 > len(failed):
        status = 429
    elif status == 429:  # it was not for load
        status = 402
    remedy = _REMEDY_BY_STATUS.get(status) or _REMEDY_BY_KIND.get(kind or "", "See the server's log.")
    return Finding(
        "failures", f"{len(failed)} of {len(run.records)} requests failed. Most often: {example}", remedy
    )


def without_quoted_prompt(finding: Finding, records: Records) -> Finding:
    """Return a stored finding without the prompt in the error that it quotes, as an older file's may."""
    if finding.code != "stopped_early":
        return finding
    refused = records.columns[records.columns.has("error_kind", "http")]
    for record in map(records.__getitem__, refused.rows[::-1][:_LATEST]):
        if record.error and record.error in finding.message:
            return evolve(finding, message=finding.message.replace(record.error, shareable_error(record)))
    return finding


def cut_tail(run: Evidence) -> Finding | None:
    marked = run.summary.latency.lower_bounds
    if not marked:
        return None
    return Finding(
        "lower_bounds",
        f"Requests that timed out or were cancelled cut off the tail: latency's {', '.join(marked)} "
        "could be higher.",
        "Raise the timeout, or lower the load.",
    )


def retried(run: Evidence) -> Finding | None:
    again = run.due[run.due.attempts > 1]
    if not again:
        return None
    return Finding(
        "retried",
        f"{len(again)} of {len(run.due)} requests were sent again, which took up to "
        f"{fill_nan(again.retry_time, 0).max():.3g} s. Their ttft and latency are the last attempt's.",
        "See each record's earlier_errors and retry_time. Objectives include that time.",
    )


def too_few_samples(run: Evidence) -> Finding | None:
    latency = run.summary.latency
    if not latency.too_few:
        return None
    needs = ", ".join(f"{name} needs {samples_needed(PERCENTILES[name])}" for name in latency.too_few)
    return Finding(
        "too_few_samples",
        f"{latency.count} samples are too few for some percentiles: {needs}.",
        "Send more requests, or read a lower percentile.",
    )
