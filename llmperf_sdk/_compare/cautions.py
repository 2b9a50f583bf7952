"""Finds the ways in which two sides of a comparison differ, apart from the thing under test."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from llmperf_sdk._compare.metrics import LENGTHS, Side, goodput_limits
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.columns import Columns
from llmperf_sdk._core.results.findings.replies import looks_cut
from llmperf_sdk._core.results.privacy import without_prompts
from llmperf_sdk._result import Result, data_of

_LENGTH_TOLERANCE = 0.05
_ERROR_RATE_TOLERANCE = 0.01
# Models count one prompt differently, so only a larger shortfall shows that it was cut.
_CUT_SHARE = 0.01
_LESS_WORK = {"output": 0.03, "prompt": 0.2}
_SIGNIFICANT_STANDARD_ERRORS = 2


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
        *_less_work(baseline, candidate),
        *lengths,
        *own.values(),
        *_single_runs(baseline, candidate),
    )


def _changes(before: Mapping[str, Any], after: Mapping[str, Any], *, all_keys: bool) -> str:
    keys = [
        key for key in {**before, **after} if all_keys or (key != "name" and key in before and key in after)
    ]
    changed = (key for key in keys if before.get(key) != after.get(key) and key != "seed")
    return "; ".join(f"{key} {before.get(key)!s:.60} against {after.get(key)!s:.60}" for key in changed)


def _by_content(old: Any, new: Any) -> tuple[Any, Any]:
    """Return two workloads' settings, with files known by their content if both have that, else by path."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old, new
    left_out = ("source", "text") if "content" in old and "content" in new else ("content",)
    pairs = {key: _by_content(old.get(key), new.get(key)) for key in old | new if key not in left_out}
    return {key: pairs[key][0] for key in pairs if key in old}, {
        key: pairs[key][1] for key in pairs if key in new
    }


def _settings(first: Result, other: Result) -> Iterator[Finding]:
    old, new = first.settings, other.settings
    ours = not (old.tool or new.tool)  # another tool's file may just not say

    def transport(backend: Mapping[str, Any]) -> dict[str, Any]:
        return {key: backend[key] for key in ("transport", "timestamps", "http2", "stream") if key in backend}

    def load(shape: Mapping[str, Any]) -> dict[str, Any]:
        kind = next((key for key in ("concurrency", "rate", "stages", "speed") if key in shape), None)
        compared = {key: value for key, value in shape.items() if key not in ("ramp", "name")}
        return compared | {"kind": kind} if kind else compared

    tools = f"{old.tool or 'llmperf_sdk'} against {new.tool or 'llmperf_sdk'}"
    for what, changes in (
        (
            "workload",
            _changes(
                *_by_content(without_prompts(old.workload), without_prompts(new.workload)), all_keys=ours
            ),
        ),
        ("load", _changes(load(old.load), load(new.load), all_keys=ours)),
        ("transport", _changes(transport(old.backend), transport(new.backend), all_keys=False)),
        ("tool", "" if old.tool == new.tool else tools),
    ):
        if changes:
            remedy = f"Use one {what} for all runs, unless that is what you are testing."
            yield Finding(f"{what}_differs", f"The runs differ in their {what}: {changes}.", remedy)
    if (data_of(first).ending.part_of is None) != (data_of(other).ending.part_of is None):
        message = "One run is whole and another is filtered, so its rates are only a part of its run's."
        yield Finding("load_differs", message, "Filter all runs, or none.")
    if goodput_limits(first) != goodput_limits(other):
        message = "The runs have different objectives, so their goodput means different things."
        yield Finding("objectives_differ", message, "Give them the same ones with reassess.")


def _counting(first: Result, other: Result) -> Iterator[Finding]:
    def source(run: Result) -> str:
        sources = sorted(filter(None, set(run.records.columns.ok.output_counted_by)))
        return " and ".join(f"the {source}" for source in sources)

    def vocabulary(run: Result) -> str:
        return str(
            (run.settings.tokenizer or {}).get("name") or run.settings.backend.get("model") or "unnamed"
        )

    runs = first, other
    if any(run.summary.output_tokens.mean is None for run in runs):
        return
    fingerprints = [(run.settings.tokenizer or {}).get("fingerprint") for run in runs]
    models = [run.settings.backend.get("model") for run in runs]
    same = fingerprints[0] == fingerprints[1] if all(fingerprints) else vocabulary(first) == vocabulary(other)
    # One model's server counts alike, whichever tokenizer wrote the prompts.
    same_model = bool(models[0]) and models[0] == models[1]
    if same_model and source(first) == "the server" and not all(fingerprints):
        same = True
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
        return bad + retried(side), max(1, bad + sum(run.summary.succeeded for run in side.runs))

    def retried(side: Side) -> int:
        return sum(int((run.records.columns.ok.attempts > 1).sum()) for run in side.runs)

    (old_bad, old_all), (new_bad, new_all) = counts(baseline), counts(candidate)
    old, new, pooled = old_bad / old_all, new_bad / new_all, (old_bad + new_bad) / (old_all + new_all)
    standard_error = math.sqrt(pooled * (1 - pooled) * (1 / old_all + 1 / new_all))
    if abs(new - old) > _SIGNIFICANT_STANDARD_ERRORS * standard_error or new - old > _ERROR_RATE_TOLERANCE:
        rate = "The error rate before retries" if retried(baseline) + retried(candidate) else "The error rate"
        yield Finding(
            "more_errors" if new > old else "fewer_errors",
            f"{rate} is {new:.2%} in {candidate.name} and {old:.2%} in {baseline.name}. "
            "Times cover only the attempts that succeeded.",
            "Fix the failures first: a server that turns requests away looks faster.",
        )


def _less_work(baseline: Side, candidate: Side) -> Iterator[Finding]:
    same = _with_same_prompts(baseline.runs[0], candidate.runs[0])
    for part, tolerance in _LESS_WORK.items():
        old, new = (side.values(f"{part}_tokens") for side in (baseline, candidate))
        if not len(old) or not len(new):
            continue
        standard_error = math.sqrt(old.var() / len(old) + new.var() / len(new))
        is_less = _is_surely_less(old.mean() - new.mean(), standard_error, tolerance * old.mean())
        if is_less or (same and _is_less_in_pairs(part, *same)):
            yield Finding(
                f"shorter_{part}s",
                f"{candidate.name} did less work: its {part}s have {new.mean():.1f} tokens, "
                f"against {old.mean():.1f}.",
                "Force the output length, and check that the server does not cut prompts.",
            )


def _is_surely_less(gap: float, standard_error: float, tolerance: float) -> bool:
    return bool(gap > max(tolerance, _SIGNIFICANT_STANDARD_ERRORS * standard_error))


def _with_same_prompts(first: Result, other: Result) -> tuple[Columns, Columns] | None:
    """Return the requests that succeeded in both runs, if they sent the same prompts in one order."""
    count = min(len(first.records), len(other.records))
    for n in {0, count // 2, count - 1} if count > 1 else ():
        old, new = ((run.records[n].prompt, run.records[n].messages) for run in (first, other))
        if old != new or not any(old):
            return None
    before, after = (data_of(run).records.columns[:count] for run in (first, other))
    both = before.has("status", "ok") & after.has("status", "ok")
    return (before[both], after[both]) if both.sum() > 1 else None


def _is_less_in_pairs(part: str, old: Columns, new: Columns) -> bool:
    """Tell whether the same requests took less work. Pairs show it however much the requests differ."""
    if part == "prompt":
        return bool(looks_cut(new.prompt_tokens, old.prompt_tokens).mean() > _CUT_SHARE)
    gaps = old.output_tokens - new.output_tokens
    standard_error = gaps.std(ddof=1) / math.sqrt(len(gaps))
    return _is_surely_less(gaps.mean(), standard_error, _LESS_WORK[part] * old.output_tokens.mean())


def _lengths(baseline: Side, candidate: Side) -> Iterator[Finding]:
    pairs = ((metric, baseline.figure(metric).value, candidate.figure(metric).value) for metric in LENGTHS)
    if changes := [
        f"{metric} {old:.1f} against {new:.1f}"
        for metric, old, new in pairs
        if old and new is not None and abs(new / old - 1) > _LENGTH_TOLERANCE
    ]:
        remedy = "Force the output length and use the same seed."
        yield Finding("lengths_differ", f"The runs did different work: {'; '.join(changes)}.", remedy)


def _single_runs(baseline: Side, candidate: Side) -> Iterator[Finding]:
    if len(baseline.runs) == len(candidate.runs) == 1:
        yield Finding(
            "single_runs",
            "One run on each side cannot show the variance between runs, so the intervals leave it out.",
            "Give each side several repeats, alternating between the sides.",
        )
