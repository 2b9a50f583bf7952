"""``llmperf probe``."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from llmperf_sdk._cli.backend_flags import BackendFlags
from llmperf_sdk._cli.flags import given, panel, with_flag_groups
from llmperf_sdk._cli.option_flags import OptionFlags
from llmperf_sdk._cli.outcomes import measure_and_print
from llmperf_sdk._cli.output import AsJson, print_json
from llmperf_sdk._cli.plan import PlanFile, with_plan
from llmperf_sdk._cli.targets import TargetFlags, Targets
from llmperf_sdk._cli.workload_flags import TokenizerFlags
from llmperf_sdk._core.errors import attach_result
from llmperf_sdk._core.writing import check_free
from llmperf_sdk._model.server_model import ServerModel
from llmperf_sdk._result import Result
from llmperf_sdk._studies import probe as study
from llmperf_sdk._studies.probe_plan import most_spent

flag = panel("Probe")


@with_plan
@with_flag_groups
def probe(
    backend: BackendFlags,
    tokenizer: TokenizerFlags,
    target_flags: TargetFlags,
    each_run: OptionFlags,
    plan: PlanFile = None,
    max_seconds: Annotated[float, flag("The most time that it may take.")] = 120,
    max_prompt_tokens: Annotated[int, flag("The longest prompt to send.")] = 8192,
    max_concurrency: Annotated[int, flag("The most requests to send at once.")] = 256,
    count: Annotated[str, flag("What a prompt's length includes: model, text or server.")] = "model",
    out: Annotated[Path | None, typer.Option(help="A new file for the model, for llmperf predict.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find what a server's steps cost and what limits them, to predict it under other traffic.

    Exit codes: 0 the model can predict, 2 bad input, 3 it could not be saved, 5 the server does not suit the
    model or the time ran out, 130 interrupted.
    """
    check_free(out)
    setup = Targets(plan, backend, tokenizer, target_flags).one(lambda: True).as_target()
    options: dict[str, Any] = plan.options | each_run.options()
    options |= given(context_tokens=setup.context_tokens, prices=setup.prices, count=count)
    options |= {
        "max_seconds": max_seconds,
        "max_prompt_tokens": max_prompt_tokens,
        "max_concurrency": max_concurrency,
    }
    if target_flags.dry_run:
        study.plan_probe(setup.backend, setup.tokenizer, **options)
        budget = {"seconds": max_seconds, **most_spent(max_prompt_tokens, max_concurrency)}
        totals = ", ".join(f"{value:,.0f} {name.replace('_', ' ')}" for name, value in budget.items())
        return print_json(budget) if as_json else print(f"at most {totals}")

    def report(what: str, result: Result) -> None:
        print(f"{what}: {result.summary.succeeded} ok", file=sys.stderr, flush=True)

    def probe_and_save() -> ServerModel:
        model = study.probe(setup.backend, setup.tokenizer, progress=report, **options)
        try:
            if out:
                model.save(out)
        except BaseException as error:
            attach_result(error, model)  # so that it is still printed
            raise
        return model

    measure_and_print(probe_and_save, as_json=as_json)
