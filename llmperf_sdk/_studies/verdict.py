"""Judges one trial of a capacity search."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from attrs import evolve

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.results.distribution import fewest_samples
from llmperf_sdk._core.results.findings.table import caused_by
from llmperf_sdk._core.results.metrics import Outcome
from llmperf_sdk._core.results.objective import ERROR_RATE, as_objective
from llmperf_sdk._core.results.record import RequestRecord
from llmperf_sdk._result import Result, data_of

TrialVerdict = Literal["met", "missed", "client", "unknown"]


def verdict_on(result: Result) -> tuple[TrialVerdict, str]:
    """Return whether a run met its objectives, and the reason if it did not."""
    messages = {finding.code: finding.message for finding in result.findings}
    if "speed" in result.settings.load:  # a replay that reaches the trace's end has done what it should
        messages.pop("workload_ended", None)
    if "workload_ended" in messages or ("stopped_early" in messages and not result.summary.failed):
        raise ConfigError(messages.get("workload_ended") or messages["stopped_early"])
    if "worker_lost" in messages:
        return "client", messages["worker_lost"]
    if misses := list(_misses(result)):
        ours = _client_as_cause(result)
        return ("client", ours) if ours else ("missed", "; ".join(misses))
    if idle := messages.get("concurrency_not_reached"):  # idle streams make the server look faster
        return "client", idle
    doubts = [f"{o.objective}: {o.reason}" for o in result.summary.objectives if o.met is None]
    return ("unknown", "; ".join(doubts)) if doubts else ("met", "")


def lacks_only_samples(result: Result) -> bool:
    """Tell whether more requests would decide every objective that a run leaves open."""
    undecided = [outcome for outcome in result.summary.objectives if outcome.met is None]
    return bool(undecided) and all(_lacks_samples(result, o) and not _is_voided(result, o) for o in undecided)


def was_still_filling(result: Result) -> bool:
    """Tell whether a run was too short for the server to settle at its rate, though not at a lower one."""
    window = data_of(result).window
    is_short = any(finding.code == "short_window" for finding in result.findings)
    return is_short and window is not None and not window.whole_run


def ended_in_failure(result: Result) -> bool:
    """Tell whether the last request failed, and not for a rate limit, as it does when a server has gone."""
    records = data_of(result).records.columns
    ended = records[records.has("status", "ok") | records.has("status", "failed")]
    if not ended:
        return bool(result.warmup_records) and result.warmup_records[-1].status == "failed"
    return ended.status[-1] == "failed" and not ended.rate_limited[-1]


def had_outage(result: Result) -> bool:
    """Tell whether all of a run's failures came in one unbroken stretch, after which requests succeeded."""
    records = data_of(result).records.columns
    has_failed = records.has("status", "failed")
    places = np.flatnonzero(has_failed)
    if len(places) < 2 or not has_failed[places[0] : places[-1]].all() or not records[places[-1] :].ok:
        return False
    return not (records.rate_limited.any() or records.has("error_kind", "timeout").any())


def _lacks_samples(result: Result, outcome: Outcome) -> bool:
    name, _, statistic = as_objective(outcome.objective).metric.partition(".")
    if not data_of(result).measured:
        return not result.summary.error_rate
    return name != ERROR_RATE and 0 < getattr(result.summary, name).count < fewest_samples(statistic)


def _is_voided(result: Result, outcome: Outcome) -> bool:
    return as_objective(outcome.objective).metric.partition(".")[0] in data_of(result).voided


def _misses(result: Result) -> Iterator[str]:
    for outcome in result.summary.objectives:
        if outcome.met is False:
            yield f"{outcome.objective}: {outcome.value:.4g}"
        elif outcome.met is None and result.summary.error_rate and _failures_hide_it(result, outcome):
            yield f"{outcome.objective}: {outcome.reason}"
    if data_of(result).is_overloaded:
        yield "the queue was still growing"


def _failures_hide_it(result: Result, outcome: Outcome) -> bool:
    return outcome.value is not None and not (_lacks_samples(result, outcome) or _is_voided(result, outcome))


def _client_as_cause(result: Result) -> str | None:
    """Return what this process did wrong, if the misses would vanish without that."""
    ours = [finding.message for finding in reversed(caused_by("client", result.findings))]
    if "client" in result.summary.errors:
        ours.append("This machine ran out of descriptors or ports.")
    if not ours:
        return None
    sent = (r for r in result.records if r.status != "dropped" and r.error_kind != "client")
    without_our_delays = evolve(result, records=tuple(map(_without_client_lag, sent)))
    return ours[0] if not result.summary.succeeded or not any(_misses(without_our_delays)) else None


def _without_client_lag(record: RequestRecord) -> RequestRecord:
    """Return a record without any delay that this process may have caused."""
    lag, later_tokens = record.client_lag, sum(record.chunk_tokens[1:]) or 1
    return evolve(
        record,
        due_at=None,
        ttft=record.ttft and record.ttft - lag,
        latency=record.latency and record.latency - lag,
        tpot=record.tpot and record.tpot - lag / later_tokens,
    )
