"""``llmperf check``."""

from pathlib import Path
from typing import Annotated

import typer

from llmperf_sdk._cli.backend_flags import BackendFlags
from llmperf_sdk._cli.constraint_flags import ConstraintFlags
from llmperf_sdk._cli.flags import prices_from, with_flag_groups
from llmperf_sdk._cli.option_flags import OptionFlags
from llmperf_sdk._cli.outcomes import measure_and_print
from llmperf_sdk._cli.output import AsJson
from llmperf_sdk._cli.targets import Price
from llmperf_sdk._core.errors import attach_result, result_of
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.writing import check_free
from llmperf_sdk._registry import load_result
from llmperf_sdk._result import Result
from llmperf_sdk._studies.consistency import Consistency, check_consistency


@with_flag_groups
def check(
    backend: BackendFlags,
    constraint: ConstraintFlags,
    each_run: OptionFlags,
    file: Annotated[
        Path | None, typer.Argument(help="A saved result. Its replies are compared, and nothing is sent.")
    ] = None,
    prompt: Annotated[
        str, typer.Option(help="The prompt to send.")
    ] = "Explain in a few sentences why it rains.",
    output_tokens: Annotated[int, typer.Option(help="The most tokens in a reply.")] = 32,
    concurrency: Annotated[int, typer.Option(help="How many copies of the request to send at once.")] = 4,
    tolerance: Annotated[
        float, typer.Option(help="How much two logprobs may differ, as a fraction of the larger.")
    ] = 0.2,
    absolute_tolerance: Annotated[
        float, typer.Option(help="Two logprobs also agree if they differ by no more than this amount.")
    ] = 0.001,
    snapshot: Annotated[Path | None, typer.Option(help="A file of earlier replies to compare with.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new file for the replies, to use as a snapshot later.")
    ] = None,
    price: Price = None,
    as_json: AsJson = False,
) -> None:
    """Check that replies stay the same under load: send one greedy request alone, then several at once.

    Exit codes: 0 consistent, 1 no request succeeded, 2 bad input, 3 some requests failed, 4 the replies
    differ.
    """
    check_free(out)
    subject = load_result(file) if file else backend.build()
    request = None if file else Request(prompt, output_tokens=output_tokens, constraint=constraint.build())

    def check_and_save() -> Consistency:
        try:
            outcome = check_consistency(
                subject,
                request,
                concurrency=concurrency,
                snapshot=snapshot,
                tolerance=tolerance,
                absolute_tolerance=absolute_tolerance,
                prices=prices_from(price),
                **each_run.options(),
            )
        except KeyboardInterrupt as interrupt:
            if replies := result_of(interrupt):
                _save(replies, out, replies)
            raise
        _save(outcome.result, out, outcome)
        return outcome

    measure_and_print(check_and_save, as_json=as_json)


def _save(replies: Result, out: Path | None, outcome: object) -> None:
    """Save the replies. If that fails, attach the outcome to the error, so that it is still printed."""
    try:
        if out:
            replies.save(out)
    except BaseException as error:
        attach_result(error, outcome)
        raise
