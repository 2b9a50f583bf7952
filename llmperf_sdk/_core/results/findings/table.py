"""The table of findings. Results, gates, searches, reports, exit codes and the docs all read it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from attrs import evolve, fields_dict, frozen

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.findings import cache, load, outcomes, overload, replies, server_metrics
from llmperf_sdk._core.results.findings.evidence import Evidence
from llmperf_sdk._core.results.metrics import RATE_METRICS, TOKEN_FIGURES, Summary

Check = Callable[[Evidence], Finding | Iterator[Finding] | None]
Cause = Literal["incomplete", "client", "server", "plan", "beside", "unlike"]
"""What a finding is about.

- incomplete: the run covers less than was planned
- client: this process, and not the server, was the limit
- server: how the server behaved
- plan: the workload, the options or the file
- beside: something beside the measurement failed
- unlike: two compared runs differ in more than the thing under test
"""

_ALL = frozenset(fields_dict(Summary))
_RATES = frozenset(
    [
        *RATE_METRICS,
        "peak_output_tokens_per_second",
        "cost_per_request",
        "cost_per_million_tokens",
        "joules_per_token",
    ]
)
_FIRST_TOKEN = frozenset(["ttft", "ttft_from_due", "time_to_answer"])
_LATENCY = frozenset(["latency", "latency_from_due"])
_PER_TOKEN = frozenset(["tpot", "chunk_gap"])
_TIMES = _FIRST_TOKEN | _LATENCY | _PER_TOKEN
_PREFILL = _FIRST_TOKEN | _LATENCY | _RATES


@frozen
class FindingKind:
    cause: Cause
    raised_when: str
    voids: frozenset[str] = frozenset()
    """The fields of the summary that no longer say what was meant to be measured."""
    check: Check | None = None
    """Finds it in the records. Without one, the engine, a workload, a reader or a comparison reports it."""
    only_if: Callable[[Evidence], bool] | None = None
    """Tells whether it is large enough to void anything. Without this, it always is."""
    comparable: bool = False
    """Two runs that both have it can still be compared."""
    voids_times: Literal["never", "beside others", "under a rate"] = "never"
    """Under which loads it voids all times too."""

    def voids_under(self, load: Mapping[str, Any]) -> frozenset[str]:
        """Return the fields of the summary that it voids in a run of this load."""
        applies = {
            "never": False,
            "beside others": load.get("concurrency") != 1,
            "under a rate": "rate" in load,
        }
        return self.voids | _TIMES if applies[self.voids_times] else self.voids


FINDINGS: dict[str, FindingKind] = {
    "running": FindingKind("incomplete", "it is a snapshot of a run that goes on", _ALL),
    "interrupted": FindingKind("incomplete", "the run or study was interrupted or stopped", _ALL),
    "stopped_early": FindingKind(
        "incomplete", "every request was refused, the workload raised, or the backend never returned", _ALL
    ),
    "worker_lost": FindingKind("incomplete", "a worker died, so part of the load is missing", _ALL),
    "unfinished_file": FindingKind("incomplete", "the result's file has no ending", _ALL),
    "predicted": FindingKind("plan", "a model made the records, and nothing was measured"),
    "beyond_probe": FindingKind(
        "plan", "a prediction has longer prompts or larger batches than the probe had"
    ),
    "far_beyond_probe": FindingKind("plan", "they are over twice what the probe had", _TIMES | _RATES),
    "workload_ended": FindingKind("plan", "the workload ran out before the run's count or time"),
    "max_cost_reached": FindingKind("plan", "the run or study stopped before it could pass max_cost"),
    # The checks run in this order, which is the gravest first.
    "failures": FindingKind("server", "any request failed", check=outcomes.failures),
    "retried": FindingKind(
        "server",
        "a request was sent again, so its times leave out the earlier attempts",
        check=outcomes.retried,
    ),
    "lower_bounds": FindingKind(
        "server", "timeouts or cancellations cut off the tail", check=outcomes.cut_tail
    ),
    # Its times are late, never early, so an objective that they meet is met.
    "client_lag": FindingKind(
        "client",
        "this process stalled, and the times of 1% of the records or more may be late",
        check=load.client_lag,
    ),
    "rate_not_reached": FindingKind(
        "client",
        "requests were dropped, or p99 send lag is over both 10 ms and 1% of the median latency",
        check=load.rate_not_reached,
    ),
    "queue_growing": FindingKind(
        "server",
        "under a timetable, waits kept rising, by over 15% at a time and beyond what requests grew",
        _TIMES,
        overload.queue_growing,
    ),
    "concurrency_not_reached": FindingKind(
        "client",
        "on average, over one stream and over 10% of them were idle",
        _TIMES | _RATES,
        load.concurrency_not_reached,
        comparable=True,
    ),
    "prompt_count_differs": FindingKind(
        "server",
        "the server counted a prompt differently; it voids only where prompts were cut",
        _PREFILL,
        replies.prompt_count,
        replies.prompts_were_cut,
        comparable=True,
    ),
    "constraint_violated": FindingKind("server", "replies broke their constraint", check=replies.constraints),
    "constraint_cut": FindingKind(
        "plan", "a limit cut replies before they met their constraint", check=replies.constraints
    ),
    "constraint_unchecked": FindingKind(
        "plan", "replies could not be checked against their constraint", check=replies.constraints
    ),
    "short_outputs": FindingKind(
        "server",
        "replies were shorter than asked; it voids only from 3% of all tokens",
        _LATENCY | _RATES,
        replies.output_lengths,
        replies.outputs_differ_much,
        comparable=True,
        voids_times="beside others",  # short replies make room for the others
    ),
    "long_outputs": FindingKind(
        "server",
        "replies were longer than asked; it voids only from 3% of all tokens",
        _RATES,
        replies.output_lengths,
        replies.outputs_differ_much,
        comparable=True,
    ),
    "no_output": FindingKind(
        "server",
        "replies reached their limit with no output",
        _TIMES | {"requests_per_second", "goodput", "cost_per_request"},
        replies.no_output,
    ),
    "unknown_counts": FindingKind(
        "plan", "neither the server nor a tokenizer counted the output", TOKEN_FIGURES, replies.unknown_counts
    ),
    "tpot_unknown": FindingKind(
        "server",
        "for over 10% of replies, nothing shows when their tokens were made",
        frozenset(["tpot"]),
        replies.tpot_unknown,
    ),
    "not_streamed": FindingKind(
        "server", "most replies arrived all at once", _PER_TOKEN, replies.not_streamed
    ),
    "cache_hits": FindingKind(
        "server",
        "the cached share of prompts is 5 points above what a chat template and intended sharing explain; "
        "it does not void where the run's own prompts start alike",
        _PREFILL,
        cache.hit_rate,
        cache.hits_are_from_repeats,
    ),
    "cache_misses": FindingKind(
        "server", "the cached share is under half of what was shared on purpose", check=cache.hit_rate
    ),
    "repeated_prompts": FindingKind(
        "plan",
        "a prompt was sent twice; it voids only for long ones, on a server that reports no cached tokens",
        _PREFILL,
        cache.repeated_prompts,
        cache.repeats_may_have_hit,
    ),
    "cold_start": FindingKind(
        "plan",
        "without warm-up, the first request waited over three times as long as any later one",
        check=load.cold_start,
    ),
    "lockstep": FindingKind(
        "plan",
        "8 or more streams started together, and most sends came in bursts of over half of them",
        _PER_TOKEN,
        load.lockstep,
        comparable=True,
    ),
    "short_window": FindingKind(
        "plan",
        "sending lasted less than 1.5 median latencies; under a rate, 1.5 conversations, or 1.8 latencies "
        "times the slowdown from batching",
        _RATES,
        load.short_window,
        comparable=True,
        voids_times="under a rate",  # the server never had as many requests as the rate would bring
    ),
    "short_stages": FindingKind(
        "plan", "a stage lasted less than two median latencies", check=load.short_stages
    ),
    "too_few_samples": FindingKind(
        "plan", "the sample is too small for some percentiles", check=outcomes.too_few_samples
    ),
    "prompts_approximate": FindingKind(
        "plan",
        "without the model's tokenizer, prompts were sized by the server's counts of a few probes",
        check=replies.prompts_approximate,
    ),
    "power_stale": FindingKind(
        "beside",
        "the GPU exporter's power never changed inside the window",
        frozenset(["power", "joules_per_token"]),
        server_metrics.power_stale,
    ),
    "series_missing": FindingKind(
        "beside", "no page had a series that metric_series names", check=server_metrics.series_missing
    ),
    "prompts_unproved": FindingKind(
        "plan", "a composed prompt failed its check, so earlier ones may be inexact"
    ),
    "impossible_count": FindingKind(
        "server", "a count of tokens could not be true, and the tokenizer's took its place"
    ),
    "template_unknown": FindingKind(
        "plan", "the tokenizer has no chat template, so the bare text was counted"
    ),
    "rows_skipped": FindingKind("plan", "rows of a dataset or trace were not sent"),
    "turns_share_nothing": FindingKind(
        "plan",
        "no later turn of a trace starts like the one before, so its lengths may leave out the history",
    ),
    "images_left_out": FindingKind("plan", "a trace's images were not sent"),
    "input_left_out": FindingKind("plan", "a dataset's instructions were sent without their input"),
    "summary_only": FindingKind("plan", "another tool's file has no single requests"),
    "other_definition": FindingKind("plan", "a figure in another tool's file could not be converted to ours"),
    "no_start_times": FindingKind("plan", "another tool's file does not say when requests were sent", _RATES),
    "descriptor_limit": FindingKind(
        "beside", "the process may not open enough sockets; it also warns before any traffic"
    ),
    "write_failed": FindingKind("beside", "a file could not be written; the result in memory is whole"),
    "progress_failed": FindingKind("beside", "the progress callback raised"),
    "on_record_failed": FindingKind("beside", "on_record raised, or was too slow to wait for"),
    "close_failed": FindingKind("beside", "closing the backend raised"),
    "server_metrics_failed": FindingKind("beside", "reading the server's metrics failed at least once"),
    "bad_note": FindingKind("beside", "a backend's note was left out"),
    "not_measured": FindingKind("incomplete", "a sweep's cell or a sizing's target has no result", _ALL),
    "missing_cell": FindingKind("unlike", "only one of two compared sweeps measured a cell", _ALL),
    "workload_differs": FindingKind("unlike", "the compared runs had different workloads", _ALL),
    "load_differs": FindingKind("unlike", "they had different loads", _ALL),
    "transport_differs": FindingKind("unlike", "they had different transports, or only one streamed", _ALL),
    "tool_differs": FindingKind("unlike", "different tools measured them", _ALL),
    "objectives_differ": FindingKind("unlike", "they had different objectives", frozenset(["goodput"])),
    "counted_differently": FindingKind("unlike", "their tokens were counted differently", TOKEN_FIGURES),
    "more_errors": FindingKind(
        "unlike",
        "the candidate's share of failed or retried requests is over a point or two standard errors higher",
        _ALL,
    ),
    "fewer_errors": FindingKind("unlike", "that share is surely lower"),
    "shorter_outputs": FindingKind(
        "unlike",
        "the candidate's outputs are surely over 3% shorter",
        _LATENCY | _RATES,
        voids_times="beside others",
    ),
    "shorter_prompts": FindingKind(
        "unlike", "its prompts are surely over 20% shorter, or some of the same prompts were cut", _PREFILL
    ),
    "lengths_differ": FindingKind("unlike", "their mean prompt or output lengths differ by over 5%"),
    "no_token_times": FindingKind(
        "server", "in an explanation or a probe: tokens have no times of their own"
    ),
    "tokens_bunched": FindingKind("server", "in those: over 1.3 tokens arrived at a time"),
    "not_in_steps": FindingKind(
        "server", "in those: under 70% of tokens came together with the other streams'"
    ),
    "steps_irregular": FindingKind("server", "in those: like steps differed by over 20%"),
    "other_tenants": FindingKind(
        "server",
        "in those: the metrics show others' requests, or stalls with no cause took over 12% of decoding",
    ),
    "speed_varies": FindingKind("server", "in those: steps were uneven only in that their speed drifted"),
    "never_alone": FindingKind("plan", "in an explanation: the batch hardly changed its size"),
    "model_misfit": FindingKind(
        "server", "in a probe's check: median latency or tpot was off by over 10%, or ttft by over 30%"
    ),
    "probe_unfinished": FindingKind("incomplete", "a probe's time ran out before its check"),
    "too_close": FindingKind("plan", "in a sizing: another target may cost no more than the best one"),
    "lower_bound": FindingKind("plan", "in a sizing: a target was never seen to miss, so it may take more"),
    "client_limited": FindingKind("client", "in a sizing: this process ended a target's search"),
    "unpriced": FindingKind("plan", "in a sizing: only some targets have prices"),
    "single_runs": FindingKind(
        "unlike", "each side has one run, so intervals leave out the variance between runs"
    ),
}


def check_run(run: Evidence) -> Iterator[Finding]:
    """Yield the findings that the records show."""
    checks = dict.fromkeys(kind.check for kind in FINDINGS.values() if kind.check)
    for check in checks if run.records else ():
        found = check(run)
        yield from [found] if isinstance(found, Finding) else found or ()


def voids_figures(finding: Finding, run: Evidence) -> bool:
    """Tell whether a finding voids the figures that its kind lists, in this run."""
    kind = FINDINGS.get(finding.code)
    return bool(kind and kind.voids and (kind.only_if is None or kind.only_if(run)))


def merged(places: Sequence[tuple[str, Iterable[Finding]]], noun: str) -> tuple[Finding, ...]:
    """Return one finding for each code, saying in how many of the cells, pairs or trials it occurs."""
    if len(places) == 1:
        return tuple(places[0][1])
    by_code = defaultdict[str, dict[int, Finding]](dict)
    for n, (_, findings) in enumerate(places):
        for finding in findings:
            by_code[finding.code].setdefault(n, finding)
    together = []
    for found in by_code.values():
        n, first = next(iter(found.items()))
        where = f"In {len(found)} of {len(places)} {noun}, {'such as' if len(found) > 1 else 'at'}"
        together.append(evolve(first, message=f"{where} {places[n][0]}: {first.message}"))
    return tuple(together)


def caused_by(cause: Cause, findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings that have this cause. A plugin's own codes have none."""
    return [found for found in findings if found.code in FINDINGS and FINDINGS[found.code].cause == cause]
