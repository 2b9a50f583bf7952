"""``llmperf explain``."""

from typing import Annotated

import typer

from llmperf_sdk._cli.output import AsJson, print_json
from llmperf_sdk._cli.saved import open_saved
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._model import explanation
from llmperf_sdk._result import Result


def explain(file: Annotated[str, typer.Argument(help="A saved result.")], as_json: AsJson = False) -> None:
    """Say why a run was slow: how much of its latency was queueing, prefill, batching or preemption."""
    if not isinstance(result := open_saved(file), Result):
        raise ConfigError(f"{file} holds several runs; name one of the files in it")
    found = explanation.explain(result)
    if as_json:
        print_json(found.to_dict())
    else:
        print(found)
