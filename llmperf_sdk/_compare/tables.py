"""Shows a comparison as plain text, HTML and Markdown. Names and messages stay text in all."""

import re
from collections.abc import Iterator, Sequence

from llmperf_sdk._compare.gate import Gate
from llmperf_sdk._compare.metrics import LENGTHS, RATES
from llmperf_sdk._compare.pair import Pair
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._render.notebook import section
from llmperf_sdk._render.text import aligned, finding_lines, milliseconds, number, printable

_SHOWN = (*(f"{time}.{p}" for time in ("ttft", "tpot", "latency") for p in ("p50", "p90", "p99")), *RATES[:2])
_FROM_DUE = ("ttft_from_due.p50", "latency_from_due.p50")
HEADINGS = ["metric", "baseline", "candidate", "ratio", "interval", "verdict"]


def heading(pair: Pair) -> str:
    return f"{pair.candidate} against {pair.baseline}" + (f", at {pair.cell}" if pair.cell else "")


def shown(pair: Pair, also: Sequence[str] = ()) -> list[Difference]:
    if not (pair.baseline_runs and pair.candidate_runs):
        return []
    metrics = list(_SHOWN)
    metrics += [metric for metric in _FROM_DUE if pair[metric].ratio is not None]
    if any(run.settings.objectives for run in (*pair.baseline_runs, *pair.candidate_runs)):
        metrics.append("goodput")
    return [pair[metric] for metric in dict.fromkeys([*metrics, *also, *LENGTHS])]


def rows(pair: Pair, also: Sequence[str] = ()) -> Iterator[list[str]]:
    """Yield a row for each metric shown: the cells under ``HEADINGS``, and then the reason."""
    return map(_row, shown(pair, also))


def _row(found: Difference) -> list[str]:
    is_time = found.metric not in (*RATES, *LENGTHS)
    return [
        f"{found.metric} (ms)" if is_time else found.metric,
        *map(milliseconds if is_time else number, (found.baseline, found.candidate)),
        "-" if found.ratio is None else f"{found.ratio:.3f}",
        " to ".join(f"{end:.3f}" for end in found.interval) if found.interval else "-",
        found.verdict or "-",
        "" if found.metric in LENGTHS and found.ratio else found.reason or "",
    ]


def as_text(pairs: Sequence[Pair], method: str) -> str:
    blocks = []
    for pair in pairs:
        table = [[*HEADINGS, ""], *rows(pair)]
        lines = zip(aligned([row[:-1] for row in table]), (row[-1] for row in table), strict=True)
        blocks.append([printable(heading(pair)), *finding_lines(pair.cautions)])
        if len(table) > 1:
            blocks.append([printable("  ".join(line)).rstrip() for line in lines])
    return "\n\n".join("\n".join(block) for block in [*blocks, [printable(method)]])


def as_html(pairs: Sequence[Pair], method: str) -> str:
    sections = []
    for pair in pairs:
        cautions = [f"! {caution.code}: {caution.message} {caution.remedy}" for caution in pair.cautions]
        table = [[*HEADINGS, "note"], *rows(pair)]
        sections.append(section(heading(pair), cautions, [table], [method] if pair is pairs[-1] else []))
    return "".join(sections)


def as_markdown_text(text: str) -> str:
    """Escape text for Markdown, so that none of it becomes a link, a mention, a tag or a cell's edge."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~$!#]", r"\\\g<0>", printable(text))
    # Hosts find mentions, references and addresses after the escapes are gone.
    return re.sub(r"@|#|:(?=\S)|(?<=www)\.", r"\g<0>&#8203;", escaped, flags=re.IGNORECASE)


def as_markdown(pairs: Sequence[Pair], method: str, gate: Gate | None) -> str:
    blocks = []
    if gate is not None:
        blocks += [
            [f"## Performance gate: {gate.decision}"],
            [f"- {as_markdown_text(why)}" for why in gate.reasons],
        ]
    for pair in pairs:
        cells = [
            [*map(as_markdown_text, row)] for row in rows(pair, gate.metrics if gate is not None else ())
        ]
        table = [[*HEADINGS, "note"], [":--", *["--:"] * 4, ":--", ":--"], *cells]
        blocks += [
            [f"### {as_markdown_text(heading(pair))}"],
            [
                f"- **{as_markdown_text(caution.code)}**: {as_markdown_text(caution.message)}"
                for caution in pair.cautions
            ],
            [f"| {' | '.join(row)} |" for row in table if cells],
        ]
    blocks.append([as_markdown_text(method)])
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
