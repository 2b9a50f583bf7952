"""Decides the findings of a filtered result: some are the whole run's, and the rest its own records'."""

from collections.abc import Collection, Iterable, Sequence

from attrs import evolve

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.findings import cache, load, overload
from llmperf_sdk._core.results.findings.evidence import Evidence
from llmperf_sdk._core.results.findings.table import FINDINGS

# These judge the load, or what requests did to each other, which some of the records would misrepresent.
_NEED_EVERY_RECORD = (
    load.rate_not_reached,
    load.concurrency_not_reached,
    load.cold_start,
    load.lockstep,
    load.short_window,
    load.short_stages,
    overload.queue_growing,
    cache.hit_rate,
)
_RANKS = {code: rank for rank, code in enumerate(FINDINGS)}


def for_every_part(findings: Iterable[Finding], voiding: Collection[str]) -> tuple[Finding, ...]:
    """Return those findings of a run's checks that its parts inherit: all shared one server and one load."""
    return tuple(
        evolve(found, message=f"In the whole run: {found.message}")
        for found in findings
        if found.code in voiding or FINDINGS[found.code].check in _NEED_EVERY_RECORD
    )


def check_part(part: Evidence, inherited: Sequence[Finding]) -> list[Finding]:
    """Return the inherited findings with those that the part's records show, the gravest first."""
    by_code: dict[str, Finding] = {}
    for check in dict.fromkeys(kind.check for kind in FINDINGS.values()) if part.records else ():
        if check and check not in _NEED_EVERY_RECORD:
            found = check(part)
            by_code |= {each.code: each for each in ([found] if isinstance(found, Finding) else found or ())}
    by_code |= {found.code: found for found in inherited}
    return sorted(by_code.values(), key=lambda found: _RANKS.get(found.code, len(_RANKS)))
