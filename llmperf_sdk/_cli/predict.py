"""``llmperf predict``."""

from pathlib import Path
from typing import Annotated

import typer

from llmperf_sdk._cli.flags import pairs, prices_from, with_flag_groups
from llmperf_sdk._cli.load_flags import LoadFlags
from llmperf_sdk._cli.outcomes import measure_and_print
from llmperf_sdk._cli.output import AsJson
from llmperf_sdk._cli.run import Objectives
from llmperf_sdk._cli.targets import Price
from llmperf_sdk._cli.workload_flags import NeedsTokenizer, TokenizerFlags, WorkloadFlags
from llmperf_sdk._core.writing import check_free
from llmperf_sdk._model.server_model import load_model
from llmperf_sdk._registry import get_tokenizer
from llmperf_sdk._result import Result
from llmperf_sdk._studies.defaults import warmed_up


@with_flag_groups
def predict(
    model: Annotated[Path, typer.Argument(help="A model's file, from llmperf probe.")],
    tokenizer: TokenizerFlags,
    workload: WorkloadFlags,
    load: LoadFlags,
    warmup: Annotated[
        int | None, typer.Option(help="Unmeasured requests at the start.", show_default="as for run")
    ] = None,
    objective: Objectives = None,
    price: Price = None,
    tag: Annotated[list[str] | None, typer.Option(help="A fact to keep, as NAME=VALUE. Repeatable.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new file for the predicted result.")] = None,
    as_json: AsJson = False,
) -> None:
    """Predict what llmperf run would measure, from a probe's model. It sends nothing.

    Generated prompts and traces need no tokenizer. Exit codes are those of run.
    """
    check_free(out)
    server, shape = load_model(model), load.build(replay=bool(workload.trace))
    try:
        source = workload.build(tokenizer)
    except NeedsTokenizer:  # only the lengths matter
        source = workload.build_with(get_tokenizer("simulated"))
    options = load.limits(source, shape, objective or ()) | {"warmup": warmup}
    source, options = warmed_up(source, shape, options)
    options |= {"objectives": objective or (), "prices": prices_from(price), "tags": pairs("--tag", tag, "=")}

    def predict_and_save() -> Result:
        result = server.predict(source, shape, **options)
        if out:
            result.save(out)
        return result

    measure_and_print(predict_and_save, as_json=as_json)
