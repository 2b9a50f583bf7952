"""``llmperf check``."""

from pathlib import Path
from typing import Annotated

import typer

from llmperf_sdk._cli.backend_flags import BackendFlags
from llmperf_sdk._cli.constraint_flags import ConstraintFlags
from llmperf_sdk._cli.flags import with_flag_groups
from llmperf_sdk._cli.output import AsJson, Exit, exit_code, print_json
from llmperf_sdk._protocols import Request
from llmperf_sdk._registry import load_result
from llmperf_sdk._results.file import check_free
from llmperf_sdk._studies.consistency import check_consistency


@with_flag_groups
def check(
    backend: BackendFlags,
    constraint: ConstraintFlags,
    file: Annotated[Path | None, typer.Argument(help="Check these saved replies, and send nothing.")] = None,
    prompt: Annotated[str, typer.Option(help="What to ask.")] = "Explain in a few sentences why it rains.",
    output_tokens: Annotated[int, typer.Option(help="The most tokens in a reply.")] = 32,
    concurrency: Annotated[int, typer.Option(help="How many to send at once.")] = 4,
    tolerance: Annotated[float, typer.Option(help="Logprobs may differ by this share,")] = 0.2,
    absolute_tolerance: Annotated[float, typer.Option(help="or by this much.")] = 0.001,
    timeout: Annotated[float, typer.Option(help="Seconds for one request.")] = 600,
    snapshot: Annotated[Path | None, typer.Option(help="Compare with the replies in this file.")] = None,
    out: Annotated[Path | None, typer.Option(help="Save the replies, as a snapshot for later.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send one greedy request alone and then several at once, and compare the replies.

    Exit codes: 0 consistent, 1 no request succeeded, 2 bad input, 3 only some did, 4 the replies differ.
    """
    check_free(out)
    outcome = check_consistency(
        load_result(file) if file else backend.build(),
        None if file else Request(prompt, output_tokens=output_tokens, constraint=constraint.build()),
        concurrency=concurrency,
        snapshot=snapshot,
        tolerance=tolerance,
        absolute_tolerance=absolute_tolerance,
        timeout=timeout,
    )
    if as_json:
        names = ("consistent", "compared", "differences", "largest_drift")
        print_json({name: getattr(outcome, name) for name in names})
    else:
        print(outcome)
    if out:
        outcome.result.save(out)
    raise typer.Exit(exit_code(outcome.result) or (Exit.OK if outcome else Exit.CHECK_FAILED))
