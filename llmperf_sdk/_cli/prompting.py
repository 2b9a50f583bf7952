"""``llmperf prompts``."""

import secrets
import sys
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import attrs
import msgspec
import typer

from llmperf_sdk._cli.flags import with_flag_groups
from llmperf_sdk._cli.load_flags import DEFAULT_REQUESTS
from llmperf_sdk._cli.output import complain
from llmperf_sdk._cli.workload_flags import TokenizerFlags, WorkloadFlags
from llmperf_sdk._errors import check_choice, check_count
from llmperf_sdk._protocols import Context, Request
from llmperf_sdk._results.file import writing


@with_flag_groups
def prompts(
    tokenizer: TokenizerFlags,
    workload: WorkloadFlags,
    api: Annotated[str, typer.Option(help="chat or completions: lengths depend on it.")] = "chat",
    requests: Annotated[int | None, typer.Option(help="How many.", show_default="100, or all")] = None,
    out: Annotated[Path | None, typer.Option(help="A new file, in place of standard output.")] = None,
) -> None:
    """Write a workload as JSON Lines, without sending it. --dataset reads it back."""
    check_choice("api", api, ("chat", "completions"))
    if requests is not None:
        check_count("requests", requests)
    source = workload.build(tokenizer)
    if requests is None and not getattr(source, "finite", False):
        requests = DEFAULT_REQUESTS
    context = Context(
        seed=secrets.randbits(48) if workload.seed is None else workload.seed,
        form="chat" if api == "chat" else "text",
        report=lambda finding: complain("warning", f"{finding.message} {finding.remedy}"),
    )
    with writing(out, overwrite=False) if out else nullcontext(sys.stdout.buffer) as stream:
        for request in islice(source.requests(context), requests):
            stream.write(msgspec.json.encode(_row(request), enc_hook=dict) + b"\n")


def _row(request: Request) -> dict[str, Any]:
    row = {
        field.name: value
        for field in attrs.fields(Request)
        if (value := getattr(request, field.name)) != field.default and value != []
    }
    if constraint := request.constraint:
        row["constraint"] = {constraint.kind: getattr(constraint, constraint.kind)}
    return row | ({"follow_ups": list(map(_row, request.follow_ups))} if request.follow_ups else {})
