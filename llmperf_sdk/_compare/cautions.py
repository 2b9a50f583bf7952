"""What makes two sides unlike, apart from the thing under test."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from llmperf_sdk._compare.metrics import LENGTHS, Side
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.result import Result

_LENGTH_TOLERANCE = 0.05
_SURE = 2  # standard errors


def cautions(baseline: Side, candidate: Side) -> tuple[Finding, ...]:
    first, *others = (*baseline.runs, *candidate.runs)
    unlike = {f.code: f for other in others for f in (*_settings(first, other), *_counting(first, other))}
    own = {
        (side.name, f.code): Finding(f.code, f"{side.name}: {f.message}", f.remedy)
        for side in (baseline, candidate)
        for run in side.runs
        for f in run.findings
    }
    lengths = () if "workload_differs" in unlike else _lengths(baseline, candidate)
    return (
        *unlike.values(),
        *_errors(baseline, candidate),
        *lengths,
        *own.values(),
        *_lone(baseline, candidate),
    )


def _changes(before: Mapping[str, Any], after: Mapping[str, Any], *, all_keys: bool) -> str:
    keys = [
        key for key in {**before, **after} if all_keys or (key != "name" and key in before and key in after)
    ]
    changed = (key for key in keys if before.get(key) != after.get(key) and key != "seed")
    return "; ".join(f"{key} {before.get(key)!s:.60} against {after.get(key)!s:.60}" for key in changed)


def _settings(first: Result, other: Result) -> Iterator[Finding]:
    old, new = first.settings, other.settings
    ours = not (old.tool or new.tool)  # another tool's file may just not say

    def transport(backend: Mapping[str, Any]) -> dict[str, Any]:
        return {key: backend[key] for key in ("transport", "timestamps", "http2", "stream") if key in backend}

    def load(shape: Mapping[str, Any]) -> dict[str, Any]:
        kind = next((key for key in ("concurrency", "rate", "stages", "speed") if key in shape), None)
        return {key: value for key, value in shape.items() if key not in ("ramp", "name")} | (
            {"kind": kind} if kind else {}
        )

    for what, changes in (
        ("workload", _changes(old.workload, new.workload, all_keys=ours)),
        ("load", _changes(load(old.load), load(new.load), all_keys=ours)),
        ("transport", _changes(transport(old.backend), transport(new.backend), all_keys=False)),
        (
            "tool",
            ""
            if old.tool == new.tool
            else f"{old.tool or 'llmperf_sdk'} against {new.tool or 'llmperf_sdk'}",
        ),
    ):
        if changes:
            remedy = f"Use one {what} for all runs, unless that is what you are testing."
            yield Finding(f"{what}_differs", f"The runs differ in their {what}: {changes}.", remedy)
    if old.objectives != new.objectives:
        message = "The runs have different objectives, so their goodput means different things."
        yield Finding("objectives_differ", message, "Give them the same ones with reassess.")


def _counting(first: Result, other: Result) -> Iterator[Finding]:
    def source(run: Result) -> str:
        sources = sorted(filter(None, set(run.records._columns.ok.output_counted_by)))
        return " and ".join(f"the {source}" for source in sources)

    def vocabulary(run: Result) -> str:
        return str(
            (run.settings.tokenizer or {}).get("name") or run.settings.backend.get("model") or "unnamed"
        )

    runs = first, other
    if any(run.summary.output_tokens.mean is None for run in runs):
        return
    prints = [(run.settings.tokenizer or {}).get("fingerprint") for run in runs]
    models = [run.settings.backend.get("model") for run in runs]
    same = prints[0] == prints[1] if all(prints) else vocabulary(first) == vocabulary(other)
    # One model's server counts alike, whichever tokenizer wrote the prompts.
    same |= bool(models[0]) and models[0] == models[1] and source(first) == "the server" and not all(prints)
    if not same or (source(first), first.settings.recounted) != (source(other), other.settings.recounted):
        old, new = (f"{source(run) or 'its tool'} ({vocabulary(run)})" for run in runs)
        yield Finding(
            "counted_differently",
            f"Tokens were counted by {old} in one run and by {new} in another, so token metrics may be on "
            "different scales.",
            "Name one tokenizer to recount all runs with.",
        )


def _errors(baseline: Side, candidate: Side) -> Iterator[Finding]:
    def counts(side: Side) -> tuple[int, int]:
        bad = sum(run.summary.failed + run.summary.cancelled + run.summary.dropped for run in side.runs)
        return bad, max(1, bad + sum(run.summary.succeeded for run in side.runs))

    (old_bad, old_all), (new_bad, new_all) = counts(baseline), counts(candidate)
    old, new, pooled = old_bad / old_all, new_bad / new_all, (old_bad + new_bad) / (old_all + new_all)
    if abs(new - old) > _SURE * math.sqrt(pooled * (1 - pooled) * (1 / old_all + 1 / new_all)):
        yield Finding(
            "more_errors" if new > old else "fewer_errors",
            f"The error rate is {new:.2%} in {candidate.name} and {old:.2%} in {baseline.name}. "
            "Times cover only the requests that succeeded.",
            "Mend the failures first: a server that turns requests away looks faster.",
        )


def _lengths(baseline: Side, candidate: Side) -> Iterator[Finding]:
    pairs = ((metric, baseline.figure(metric).value, candidate.figure(metric).value) for metric in LENGTHS)
    if changes := [
        f"{metric} {old:.1f} against {new:.1f}"
        for metric, old, new in pairs
        if old and new is not None and abs(new / old - 1) > _LENGTH_TOLERANCE
    ]:
        remedy = "Force the output length and use the same seed, or compare ttft and tpot alone."
        yield Finding("lengths_differ", f"The runs did different work: {'; '.join(changes)}.", remedy)


def _lone(baseline: Side, candidate: Side) -> Iterator[Finding]:
    if len(baseline.runs) == len(candidate.runs) == 1:
        yield Finding(
            "single_runs",
            "One run on each side cannot show the variance between runs, so the intervals leave it out.",
            "Give each side several repeats, taken in turns.",
        )
