"""Runs a command in a process of its own: its signals, its streams, its errors and its exit code."""

import signal
import sys
import time
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

import typer

from llmperf_sdk._cli import credentials
from llmperf_sdk._cli.output import Exit, complain
from llmperf_sdk._cli.streams import failure_of, guard_streams
from llmperf_sdk._core.errors import LLMPerfError, WriteError
from llmperf_sdk._core.writing import DISK_FAULTS

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_SECONDS_TO_SAVE = 3.0
# Typer exports no name for its usage errors, and takes them from click or from its own copy, by version.
_UsageError = typer.BadParameter.__bases__[0]


def run_app(app: typer.Typer, name: str) -> NoReturn:
    """Run a Typer app with the process's arguments, and exit.

    SIGTERM and SIGHUP act as Ctrl-C does. An ``LLMPerfError`` or a usage error is one line with no
    credential, and exit code 2. Output that could not be written is exit code 3.
    """
    arguments = sys.argv[1:]
    guard_streams()
    _interrupt_on_signals()
    credentials.learn_credentials(arguments)
    warnings.showwarning = lambda message, *where, **more: complain("warning", message)
    code = _exit_code_of(app, name, arguments)
    if (failure := failure_of(sys.stdout)) and not isinstance(failure, BrokenPipeError):
        complain("error", f"cannot write to standard output: {failure.strerror}")
    if (failure or failure_of(sys.stderr)) and code not in (Exit.BAD_INPUT, Exit.INTERRUPTED):
        code = Exit.SOME_FAILED
    sys.exit(code)


def _exit_code_of(app: typer.Typer, name: str, arguments: Sequence[str]) -> int:
    try:
        code = app(arguments or ["--help"], prog_name=name, standalone_mode=False)
        return (code or Exit.OK) if arguments else Exit.BAD_INPUT
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except LLMPerfError as error:
        complain("error", error)
        return Exit.SOME_FAILED if isinstance(error, WriteError) else Exit.BAD_INPUT
    except Exception as error:
        if isinstance(error, OSError) and (error.filename or error.errno in DISK_FAULTS):
            complain("error", ": ".join(map(str, filter(None, [error.filename, error.strerror]))))
            return Exit.SOME_FAILED if error.errno in DISK_FAULTS else Exit.BAD_INPUT
        if isinstance(error, _UsageError):
            message = credentials.masked_usage_error(error.format_message(), arguments)  # type: ignore[attr-defined]
            complain("error", f"{message.removesuffix('.')}. See {name} --help")
            return Exit.BAD_INPUT
        print(credentials.mask(traceback.format_exc()), end="", file=sys.stderr)
        return Exit.ALL_FAILED


def _interrupt_on_signals() -> None:
    ignore_until = 0.0

    def interrupt(number: int, frame: object) -> None:
        # A closing terminal or a job runner sends several, and the second must not cut the saving short.
        nonlocal ignore_until
        if time.monotonic() >= ignore_until:
            ignore_until = time.monotonic() + _SECONDS_TO_SAVE
            raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)
