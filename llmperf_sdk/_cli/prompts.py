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
from llmperf_sdk._cli.streams import failure_of
from llmperf_sdk._cli.workload_flags import TokenizerFlags, WorkloadFlags
from llmperf_sdk._core.abilities import source_files_of
from llmperf_sdk._core.errors import check_choice, check_count
from llmperf_sdk._core.protocols import Context, Task
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.writing import atomic_write
from llmperf_sdk._prompts.sizer import RequestSizer

_TASKS: dict[str, Task] = {
    "chat": "generate",
    "completions": "generate",
    "embeddings": "embed",
    "rerank": "rerank",
}


@with_flag_groups
def prompts(
    tokenizer: TokenizerFlags,
    workload: WorkloadFlags,
    api: Annotated[
        str,
        typer.Option(
            help="The API that the prompts are for: chat, completions, embeddings or rerank. Their "
            "lengths depend on it."
        ),
    ] = "chat",
    requests: Annotated[
        int | None, typer.Option(help="How many requests to write.", show_default="100, or all")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new file to write, instead of standard output.")] = None,
) -> None:
    """Write a workload's prompts as JSON Lines, without sending them. --dataset reads them back."""
    check_choice("api", api, _TASKS)
    if requests is not None:
        check_count("requests", requests)
    source = workload.build(tokenizer)
    if requests is None and not getattr(source, "finite", False):
        requests = DEFAULT_REQUESTS
    context = Context(
        seed=secrets.randbits(48) if workload.seed is None else workload.seed,
        form="chat" if api == "chat" else "text",
        task=_TASKS[api],
        tokenizer=getattr(source, "tokenizer", None),
        sizer=RequestSizer,
        report=lambda finding: complain("warning", f"{finding.message} {finding.remedy}"),
    )
    target = atomic_write(out, sources=source_files_of(source)) if out else nullcontext(sys.stdout.buffer)
    with target as stream:
        for request in islice(source.requests(context), requests):
            stream.write(msgspec.json.encode(_row(request), enc_hook=dict) + b"\n")
            if not out and failure_of(sys.stdout):
                break


def _row(request: Request) -> dict[str, Any]:
    row = {
        field.name: value
        for field in attrs.fields(Request)
        if (value := getattr(request, field.name)) != field.default and value != []
    }
    if row.pop("opening", None):
        row["prompt"] = "".join([*request.opening, str(request.prompt)])
    if constraint := request.constraint:
        row["constraint"] = {constraint.kind: getattr(constraint, constraint.kind)}
    if request.follow_ups:
        row["follow_ups"] = list(map(_row, request.follow_ups))
    return row
