"""Prints results to standard output, and warnings and errors to standard error."""

import json
import sys
from enum import IntEnum
from typing import Annotated

import msgspec
import typer

from llmperf_sdk._cli.credentials import mask
from llmperf_sdk._render.text import printable

_MAX_LINE_CHARS = 2000
AsJson = Annotated[bool, typer.Option("--json", help="Print the outcome as JSON instead of text.")]


class Exit(IntEnum):
    OK = 0
    ALL_FAILED = 1
    BAD_INPUT = 2
    SOME_FAILED = 3
    CHECK_FAILED = 4
    INCONCLUSIVE = 5
    UNUSABLE = 6
    INTERRUPTED = 130


def complain(kind: str, message: object) -> None:
    """Print one line to standard error, with no credential."""
    text = mask.data(str(message))
    if len(text) > _MAX_LINE_CHARS:  # it quotes an overlong input, and the cause may come after that
        text = f"{text[: _MAX_LINE_CHARS // 2]} ... {text[-_MAX_LINE_CHARS // 2 :]}"
    print(f"{kind}: {printable(text)}", file=sys.stderr)


def as_json_text(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=2)


def print_json(value: object) -> None:
    print(as_json_text(value))
