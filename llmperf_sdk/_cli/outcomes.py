"""Prints what a command measured, however the measuring ended, and gives its exit code."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import typer

from llmperf_sdk._cli.output import Exit, as_json_text, complain
from llmperf_sdk._cli.run_outcome import exit_code_of_run
from llmperf_sdk._cli.streams import failure_of
from llmperf_sdk._core.engine.tuning import tune_process
from llmperf_sdk._core.errors import LLMPerfError, result_of
from llmperf_sdk._render.text import wrapped
from llmperf_sdk._result import Result

if TYPE_CHECKING:
    from llmperf_sdk._subjects import Measured


def measure_and_print(measure: Callable[[], "Measured"], *, as_json: bool = False) -> NoReturn:
    """Call a function that runs or studies a server, print its outcome, and exit with the matching code.

    If it is interrupted or raises, what it had measured by then is printed.
    """
    tune_process()
    outcome = None
    try:
        outcome = measure()
        # NumPy's threads would only spin. Set any sooner, this could slow a model in this process.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        text, code = _text_and_code(outcome, as_json)
    except BaseException as error:
        if outcome is None:
            outcome = result_of(error)
        if outcome is None:
            raise
        _print_or_log(_text_and_code(outcome, as_json)[0])
        if not isinstance(error, LLMPerfError):
            raise
        complain("error", error)
        raise typer.Exit(Exit.SOME_FAILED) from None
    _print_or_log(text)
    raise typer.Exit(code)


def _print_or_log(text: str) -> None:
    print(text)
    if (failure := failure_of(sys.stdout)) and not isinstance(failure, BrokenPipeError):
        print(text, file=sys.stderr)  # it may be the only copy


def _text_and_code(outcome: "Measured", as_json: bool) -> tuple[str, Exit]:
    if isinstance(outcome, Result):
        return as_json_text(outcome.to_dict()) if as_json else _with_why(outcome), exit_code_of_run(outcome)
    from llmperf_sdk._cli.study_outcomes import as_dict, exit_code_of_study  # a plain run needs no study

    return as_json_text(as_dict(outcome)) if as_json else str(outcome), exit_code_of_study(outcome)


def _with_why(result: Result) -> str:
    if result.summary.objectives_met is not False:
        return str(result)
    from llmperf_sdk._model.explanation import why_missed

    return f"{result}\n\n{wrapped(f'Why: {why}')}" if (why := why_missed(result)) else str(result)
