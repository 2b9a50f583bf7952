"""``llmperf compare``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from llmperf_sdk._cli.flags import with_flag_groups
from llmperf_sdk._cli.gates import check_outputs, write_and_exit
from llmperf_sdk._cli.output import AsJson, as_json_text
from llmperf_sdk._cli.saved import open_side, searches_in
from llmperf_sdk._cli.workload_flags import TokenizerFlags
from llmperf_sdk._compare import compare as pairing
from llmperf_sdk._compare.gate import parse_rule
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._studies.sizing import Sizing
from llmperf_sdk._studies.sizing_folder import side_by_side
from llmperf_sdk.report._document import write_html


@with_flag_groups
def compare(
    tokenizer: TokenizerFlags,
    baseline: Annotated[
        str,
        typer.Argument(
            help="The baseline: a saved result or a sweep's folder. For repeats, write a.jsonl,b.jsonl or "
            "'a*'."
        ),
    ],
    candidates: Annotated[
        list[str],
        typer.Argument(
            help="The candidates, each a saved result, a sweep's folder, or a list or pattern of repeats."
        ),
    ],
    count: Annotated[
        str,
        typer.Option(
            help="What a prompt's length includes when --tokenizer recounts it: text (the bare text) or "
            "model (with the chat template)."
        ),
    ] = "text",
    margin: Annotated[
        float, typer.Option(help="The largest change that counts as the same, as a fraction: 0.05 is 5%.")
    ] = 0.05,
    confidence: Annotated[
        float, typer.Option(help="The confidence level of the intervals, as a fraction.")
    ] = 0.95,
    fail_if: Annotated[
        list[str] | None,
        typer.Option(
            help="Fail on a regression: ttft.p50 fails if that metric is worse, 'ttft.p99>10%' if it is "
            "worse by over 10%. Repeatable."
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(help="A caution's code, or inconclusive, that should not fail --fail-if. Repeatable."),
    ] = None,
    markdown: Annotated[
        Path | None,
        typer.Option(help="A new file for the comparison as Markdown, such as for a pull request."),
    ] = None,
    html: Annotated[Path | None, typer.Option(help="A new file for an HTML report with plots.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare the latency and throughput of saved runs: is each candidate better, worse or the same?

    With --tokenizer, the tokens of every run are recounted first. Capacity searches are set side by side.

    Exit codes: 2 bad input. With --fail-if: 0 passed, 4 worse, 5 inconclusive, 6 unusable.
    """
    for rule in fail_if or ():
        parse_rule(rule)
    check_outputs(markdown, html)
    names = [baseline, *candidates]
    if searches := searches_in(names):
        if fail_if or markdown:
            raise ConfigError("searches are only set side by side; --fail-if and --markdown take runs")
        return _show_searches(side_by_side(searches, None), html, as_json)
    options: dict[str, Any] = {"count": count, "margin": margin, "confidence": confidence, "names": names}
    comparison = pairing.compare(*map(open_side, names), tokenizer=tokenizer.build(), **options)
    gate = comparison.gate(*fail_if, ignore=ignore or ()) if fail_if else None
    write_and_exit(comparison, gate, markdown, html, as_json)


def _show_searches(searches: Sizing, html: Path | None, as_json: bool) -> None:
    print(as_json_text(searches.to_dict()) if as_json else searches)
    if html:
        write_html(searches, html)
