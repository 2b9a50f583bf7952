"""``llmperf sweep`` and ``llmperf fit``."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import attrs
import typer

from llmperf_sdk._cli.backend_flags import BackendFlags
from llmperf_sdk._cli.flags import given, numbers, panel, prices_from, with_executor, with_flag_groups
from llmperf_sdk._cli.measuring import Objectives, Price, tune_process
from llmperf_sdk._cli.output import AsJson, Exit, complain, print_json
from llmperf_sdk._cli.sweep_file import loads_from, read_sweep_file
from llmperf_sdk._cli.workload_flags import TokenizerFlags
from llmperf_sdk._errors import ConfigError, build
from llmperf_sdk._results.table import printable
from llmperf_sdk._studies import sweep as study
from llmperf_sdk._studies.cells import Cell, Sweep, load_of, load_sweep
from llmperf_sdk._studies.fit import fit_runtime
from llmperf_sdk._studies.grid import Target, requests_at

flag = panel("Grid")


@attrs.frozen
class GridFlags:
    prompt_tokens: Annotated[str | None, flag("Lengths, such as 128,512,2048.")] = None
    output_tokens: Annotated[str | None, flag("Lengths, such as 1,16,64.")] = None
    concurrency: Annotated[str | None, flag("Levels, such as 1,4,16, or auto.", show_default="1")] = None
    rate: Annotated[str | None, flag("Requests a second, such as 1,2,4.")] = None
    arrivals: Annotated[str | None, flag("poisson or constant.")] = None
    repeats: Annotated[int | None, flag("Rounds of all cells.")] = None
    requests: Annotated[int | None, flag("In each cell.", show_default="10")] = None
    duration: Annotated[float | None, flag("Seconds for each cell.")] = None
    warmup: Annotated[int | None, flag("Unmeasured requests before each cell.")] = None
    timeout: Annotated[float | None, flag("Seconds for one request.")] = None
    retries: Annotated[int | None, flag("Send again after a rate limit, a 5xx or a broken stream.")] = None
    workers: Annotated[int | None, flag("Split each load over up to this many processes.")] = None
    ray: Annotated[str | None, flag("Run them on the Ray cluster at this address, or auto.")] = None
    count: Annotated[str | None, flag("What a length includes: model, text or server.")] = None
    seed: Annotated[int | None, flag("For prompts and the order of cells.")] = None

    def options(self) -> dict[str, Any]:
        options = with_executor(given(**attrs.asdict(self)))
        for name in ("prompt_tokens", "output_tokens", "concurrency", "rate"):
            if options.get(name, "auto") != "auto":
                options[name] = numbers(f"--{name.replace('_', '-')}", options[name])
        return options


@with_flag_groups
def sweep(
    backend: BackendFlags,
    tokenizer: TokenizerFlags,
    grid: GridFlags,
    plan: Annotated[Path | None, typer.Argument(help="A TOML file. Grid flags override it.")] = None,
    context_tokens: Annotated[int | None, typer.Option(help="Skip cells that need more.")] = None,
    objective: Objectives = None,
    price: Price = None,
    out: Annotated[Path | None, typer.Option(help="A folder. The same one resumes.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what it would spend.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure every combination of models, lengths and loads.

    Exit codes: 0 all that was sent succeeded, 1 nothing did, 2 bad input, 3 only some did, 130 interrupted.
    """
    if plan:
        if (backend, tokenizer, context_tokens, price or None) != (
            BackendFlags(),
            TokenizerFlags(),
            None,
            None,
        ):
            raise ConfigError(f"with {plan}, backends, tokenizers and prices belong in that file")
        options = read_sweep_file(plan)
    else:
        target = Target(
            backend.build(), tokenizer.required(), context_tokens=context_tokens, prices=prices_from(price)
        )
        options = {"targets": {backend.model or backend.backend: target}}
    options = loads_from(options | grid.options() | given(objectives=objective or None, out=out))
    targets = options.pop("targets")
    tune_process()
    try:
        outcome = build("sweep", study.sweep, targets, **options, dry_run=dry_run, progress=_Progress())
    except KeyboardInterrupt:
        if options.get("out"):
            complain("interrupted", "finished cells are saved, and the same command resumes")
        raise typer.Exit(Exit.INTERRUPTED) from None
    if dry_run:
        return _print_budget(outcome, as_json)
    print_json(outcome.to_dict()) if as_json else print(outcome)
    raise typer.Exit(_exit_code(outcome))


class _Progress:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._done = 0

    def __call__(self, cell: Cell, left: int) -> None:
        self._done += 1
        minutes, seconds = divmod(round((time.monotonic() - self._began) / self._done * left), 60)
        what = f"{cell.target}, {cell.prompt_tokens} in, {cell.output_tokens} out, {load_of(cell)}"
        how = cell.error or f"{cell.result and cell.result.summary.succeeded} ok"
        line = f"[{self._done}/{self._done + left}, about {minutes}:{seconds:02} left] {what}: {how}"
        print(printable(line), file=sys.stderr, flush=True)


def _print_budget(outcome: Sweep, as_json: bool) -> None:
    plan = outcome.plan
    pending = [cell for cell in outcome if cell.result is None and cell.error is None]
    counts = [_expected_requests(cell, plan) for cell in pending]
    budget: dict[str, int | None] = {
        "cells": len(pending),
        "requests": None,
        "prompt_tokens": None,
        "output_tokens": None,
    }
    if None not in counts:
        budget["requests"] = sum(filter(None, counts))
        for name in ("prompt_tokens", "output_tokens"):
            budget[name] = sum(
                (n or 0) * getattr(cell, name) for n, cell in zip(counts, pending, strict=True)
            )
    if as_json:
        return print_json(budget)
    if None in counts:
        return print(
            f"{len(pending)} cells of {plan['duration']:g} s; the server's speed decides the requests"
        )
    at_most = "at most " * (plan["loads"] == "auto" or bool(plan["duration"] and plan["requests"]))
    print(at_most + ", ".join(f"{value:,} {name.replace('_', ' ')}" for name, value in budget.items()))


def _expected_requests(cell: Cell, plan: dict[str, Any]) -> int | None:
    by_count = requests_at(cell, plan["requests"], automatic=plan["loads"] == "auto")
    by_time = round(cell.rate * plan["duration"]) if cell.rate and plan["duration"] else None
    limits = [limit for limit in (by_count, by_time) if limit is not None]
    return min(limits) + int(plan["warmup"]) if limits else None


def _exit_code(outcome: Sweep) -> Exit:
    tried = [cell for cell in outcome if cell.result or not str(cell.error).startswith("not sent")]
    if all(cell.error for cell in tried):
        return Exit.ALL_FAILED
    whole = all(cell.result and cell.result.summary.error_rate == 0 for cell in tried)
    return Exit.OK if whole else Exit.SOME_FAILED


def fit(
    folder: Annotated[Path, typer.Argument(help="A sweep's folder.")],
    method: Annotated[str, typer.Option(help="interpolated or helm.")] = "interpolated",
    denoise: Annotated[bool, typer.Option("--denoise", help="Fit the fastest times.")] = False,
    target: Annotated[str | None, typer.Option(help="Which, if the sweep has several.")] = None,
    concurrency: Annotated[int | None, typer.Option(help="Which, if the sweep has several.")] = None,
    rate: Annotated[float | None, typer.Option(help="Which, if the sweep has several.")] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model of a request's runtime to a sweep."""
    cells = load_sweep(folder).select(**given(target=target, concurrency=concurrency, rate=rate))
    model = build("fit", fit_runtime, cells, method=method, denoise=denoise)
    print_json(model) if as_json else print(model)
