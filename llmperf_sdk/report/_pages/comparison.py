"""The page of a comparison."""

from collections import Counter, defaultdict

from llmperf_sdk._compare import tables
from llmperf_sdk._compare.comparison import Comparison, method_of
from llmperf_sdk._compare.gate import voiding_cautions
from llmperf_sdk._compare.pair import Pair
from llmperf_sdk._core.results.findings.table import merged
from llmperf_sdk.report._pages.content import Content, Plots, Table, Tile, Tone, tone_of
from llmperf_sdk.report._pages.sides import sides_of
from llmperf_sdk.report._plots.groups import Group
from llmperf_sdk.report._plots.ratios import headline_metrics, ratios
from llmperf_sdk.report._plots.requests import request_plots
from llmperf_sdk.report._wording import count, title_of

_TONES: dict[str | None, Tone] = {"better": "good", "worse": "bad", "inconclusive": "unsure"}


def plots(comparison: Comparison) -> Plots:
    yield "ratios", ratios(comparison)
    if (first := comparison.pairs[0]).cell is None:  # pooling a sweep's cells would mean nothing
        candidates = (Group(pair.candidate, pair.candidate_runs) for pair in comparison.pairs)
        yield from request_plots([Group(first.baseline, first.baseline_runs), *candidates])


def content(comparison: Comparison) -> Content:
    pairs, verdicts = comparison.pairs, defaultdict[str, Counter[str]](Counter)
    for pair in pairs:
        verdicts[pair.candidate].update(found.verdict for found in tables.shown(pair) if found.verdict)
    seen = sum(verdicts.values(), Counter[str]())
    tallies = [
        f"{name}: {', '.join(f'{n:,} {verdict}' for verdict, n in counts.most_common()) or 'no verdicts'}"
        for name, counts in verdicts.items()
    ]
    # What would stop the gate must not pass for good news here either.
    unlike = any(map(voiding_cautions, pairs))
    good = not unlike and (seen["better"] or set(seen) == {"same"})
    scope = ", over the metrics in the tables below."
    headline = "; ".join(f"{name} {_overall_verdict(counts)}" for name, counts in verdicts.items())
    if unlike:
        headline += ", but the runs may not be comparable"
    differences, sides = sides_of(comparison)
    return Content(
        kind="Comparison",
        title=f"{', '.join(verdicts)} against {pairs[0].baseline}",
        verdict=headline,
        tone=tone_of(bad=seen["worse"] > 0, good=bool(good)),
        lines=[differences, "; ".join(tallies) + scope, method_of(comparison)],
        opening_tables=[sides],
        tiles=[_change(pairs[0], metric) for metric in headline_metrics(comparison)]
        if len(pairs) == 1
        else (),
        findings=merged([(tables.heading(pair), pair.cautions) for pair in pairs], "pairs"),
        tables=[
            Table(
                tables.heading(pair),
                [[*tables.HEADINGS, "note"], *tables.rows(pair)],
                [f"{c.code}: {c.message}" for c in pair.cautions if len(pairs) > 1],
            )
            for pair in pairs
        ],
    )


def _overall_verdict(verdicts: Counter[str]) -> str:
    if found := [
        f"{way} on {count(verdicts[way], 'metric')}" for way in ("worse", "better") if verdicts[way]
    ]:
        return f"is {' and '.join(found)}"
    if verdicts["inconclusive"]:
        return "was not shown to differ"
    return "is the same" if verdicts else "cannot be judged"


def _change(pair: Pair, metric: str) -> Tile:
    found = pair[metric]
    if found.ratio is None:
        return Tile(title_of(metric), "unknown", found.reason or "")
    ends = " to ".join(f"{end - 1:+.1%}" for end in found.interval or ())
    cut_off = "cut off by timeouts" if found.lower_bound else ""
    note = ", ".join(filter(None, [found.verdict or "no verdict", ends, cut_off]))
    return Tile(title_of(metric), f"{found.ratio - 1:+.1%}", note, _TONES.get(found.verdict, "plain"))
