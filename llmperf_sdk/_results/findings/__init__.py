"""Reasons not to trust a run. Each check looks at the records and gives a finding, or None."""

from collections.abc import Callable, Iterator

from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.findings import load, outcomes, replies
from llmperf_sdk._results.findings.evidence import Evidence

_CHECKS: tuple[Callable[[Evidence], Finding | Iterator[Finding] | None], ...] = (
    outcomes.failures,
    outcomes.retried,
    outcomes.cut_tail,
    load.client_lag,
    load.rate_not_reached,
    load.queue_growing,
    load.concurrency_not_reached,
    replies.prompt_count,
    replies.constraints,
    replies.output_lengths,
    replies.no_output,
    replies.unknown_counts,
    replies.not_streamed,
    replies.cache,
    replies.repeated_prompts,
    load.lockstep,
    load.short_window,
    load.short_stages,
    outcomes.too_few_samples,
)


def examine(run: Evidence) -> Iterator[Finding]:
    for check in _CHECKS if run.records else ():
        found = check(run)
        yield from [found] if isinstance(found, Finding) else found or ()
