"""``llmperf compare``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from llmperf_sdk._cli.flags import with_flag_groups
from llmperf_sdk._cli.opening import open_side
from llmperf_sdk._cli.output import AsJson, Exit, print_json
from llmperf_sdk._cli.workload_flags import TokenizerFlags
from llmperf_sdk._compare import compare as pairing
from llmperf_sdk._compare.gate import parse_rule
from llmperf_sdk._errors import ConfigError
from llmperf_sdk._results.file import check_free, writing
from llmperf_sdk.report._document import plotly, write_html

_EXITS = {
    "passed": Exit.OK,
    "worse": Exit.CHECK_FAILED,
    "inconclusive": Exit.INCONCLUSIVE,
    "unusable": Exit.UNUSABLE,
}


@with_flag_groups
def compare(
    tokenizer: TokenizerFlags,
    baseline: Annotated[str, typer.Argument(help="A result or a sweep. Repeats: a.jsonl,b.jsonl or 'a*'.")],
    candidates: Annotated[list[str], typer.Argument(help="The same, for each candidate.")],
    count: Annotated[str, typer.Option(help="With --tokenizer, prompts count as text or model.")] = "text",
    margin: Annotated[float, typer.Option(help="A ratio this near to 1 is the same.")] = 0.05,
    confidence: Annotated[float, typer.Option(help="Of the intervals.")] = 0.95,
    fail_if: Annotated[
        list[str] | None, typer.Option(help="ttft.p50 for its verdict, or 'ttft.p99>10%'. Repeatable.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(help="A caution's code, or inconclusive, to pass with. Repeatable.")
    ] = None,
    markdown: Annotated[Path | None, typer.Option(help="A new file, for a pull request.")] = None,
    html: Annotated[Path | None, typer.Option(help="A new file, for a page of plots.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether candidates are better, worse or the same. --tokenizer recounts every run.

    Exit codes: 2 bad input. With --fail-if: 0 passed, 4 worse, 5 inconclusive, 6 unusable.
    """
    for rule in fail_if or ():
        parse_rule(rule)
    check_free(markdown)
    check_free(html)
    if html:
        plotly()
    if html and markdown and html.resolve() == markdown.resolve():
        raise ConfigError("--html and --markdown need a file each")
    names = [baseline, *candidates]
    options: dict[str, Any] = {"count": count, "margin": margin, "confidence": confidence, "names": names}
    comparison = pairing.compare(*map(open_side, names), tokenizer=tokenizer.build(), **options)
    gate = comparison.gate(*fail_if, ignore=ignore or ()) if fail_if else None
    if as_json:
        print_json(comparison.to_dict() | ({} if gate is None else {"gate": gate}))
    else:
        print(comparison, *[] if gate is None else ["", gate], sep="\n")
    if markdown:
        with writing(markdown, overwrite=False) as stream:
            stream.write(comparison.to_markdown(gate).encode())
    if html:
        write_html(comparison, html)
    raise typer.Exit(Exit.OK if gate is None else _EXITS[gate.decision])
