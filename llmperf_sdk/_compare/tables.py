"""Shows a comparison as plain text and as Markdown. Names and messages stay text in both."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from llmperf_sdk._compare.metrics import LENGTHS, RATES
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._results.table import aligned, finding_lines, milliseconds, number, printable

if TYPE_CHECKING:
    from llmperf_sdk._compare.comparison import Comparison, Pair
    from llmperf_sdk._compare.gate import Gate

_SHOWN = (*(f"{time}.{p}" for time in ("ttft", "tpot", "latency") for p in ("p50", "p90", "p99")), *RATES[:2])
HEADINGS = ["metric", "baseline", "candidate", "ratio", "interval", "verdict"]


def heading(pair: "Pair") -> str:
    return f"{pair.candidate} against {pair.baseline}" + (f", at {pair.cell}" if pair.cell else "")


def method(comparison: "Comparison") -> str:
    recounted = f" Every run was recounted with {comparison.tokenizer}." if comparison.tokenizer else ""
    confidence, margin = (f"{share * 100:g}%" for share in (comparison.confidence, comparison.margin))
    return f"Verdicts are at {confidence} confidence, with a margin of {margin}.{recounted}"


def shown(pair: "Pair", also: Sequence[str] = ()) -> list[Difference]:
    if not (pair.baseline_runs and pair.candidate_runs):
        return []
    timed = ["latency_from_due.p50"] * (pair["latency_from_due.p50"].ratio is not None)
    goodput = ["goodput"] * any(run.settings.objectives for run in pair.baseline_runs)
    return [pair[metric] for metric in dict.fromkeys([*_SHOWN, *timed, *goodput, *also, *LENGTHS])]


def rows(pair: "Pair", also: Sequence[str] = ()) -> Iterator[list[str]]:
    """The cells under ``HEADINGS``, and then the reason."""
    return map(_row, shown(pair, also))


def _row(found: Difference) -> list[str]:
    is_time = found.metric not in (*RATES, *LENGTHS)
    return [
        found.metric + " (ms)" * is_time,
        *map(milliseconds if is_time else number, (found.baseline, found.candidate)),
        "-" if found.ratio is None else f"{found.ratio:.3f}",
        " to ".join(f"{end:.3f}" for end in found.interval) if found.interval else "-",
        found.verdict or "-",
        "" if found.metric in LENGTHS and found.ratio else found.reason or "",
    ]


def as_text(comparison: "Comparison") -> str:
    blocks = []
    for pair in comparison.pairs:
        table = [[*HEADINGS, ""], *rows(pair)]
        lines = zip(aligned([row[:-1] for row in table]), (row[-1] for row in table), strict=True)
        blocks.append([printable(heading(pair)), *finding_lines(pair.cautions)])
        blocks += [[printable("  ".join(line)).rstrip() for line in lines]] * (len(table) > 1)
    return "\n\n".join("\n".join(block) for block in [*blocks, [printable(method(comparison))]])


def _literal(text: str) -> str:
    """Nothing in it can become a link, a mention, a tag or a cell's edge."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~$!#]", r"\\\g<0>", printable(text))
    # Hosts find mentions, references and addresses after the escapes are gone.
    return re.sub(r"@|#|:(?=\S)|(?<=www)\.", r"\g<0>&#8203;", escaped, flags=re.IGNORECASE)


def as_markdown(comparison: "Comparison", gate: "Gate | None") -> str:
    blocks = []
    if gate is not None:
        blocks += [[f"## Performance gate: {gate.decision}"], [f"- {_literal(why)}" for why in gate.reasons]]
    for pair in comparison.pairs:
        cells = [[*map(_literal, row)] for row in rows(pair, gate.metrics if gate is not None else ())]
        table = [[*HEADINGS, "note"], [":--", *["--:"] * 4, ":--", ":--"], *cells]
        blocks += [
            [f"### {_literal(heading(pair))}"],
            [f"- **{_literal(caution.code)}**: {_literal(caution.message)}" for caution in pair.cautions],
            [f"| {' | '.join(row)} |" for row in table if cells],
        ]
    blocks.append([_literal(method(comparison))])
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
