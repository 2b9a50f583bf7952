"""Prints what a command would spend."""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from llmperf_sdk._cli.output import print_json
from llmperf_sdk._core.engine.options import with_defaults
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.loads import Concurrency, Load, Rate, Replay
from llmperf_sdk._core.protocols import Backend, Workload
from llmperf_sdk._core.results.prices import token_cost
from llmperf_sdk._render.text import money
from llmperf_sdk._studies.capacity import Search
from llmperf_sdk._studies.cells import Cell, Sweep
from llmperf_sdk._studies.defaults import warmup_for
from llmperf_sdk._studies.dry_run import sample_requests
from llmperf_sdk._studies.grid import requests_at

_SAMPLE = 200


def print_run_budget(
    backend: Backend, workload: Workload, load: Load, options: Mapping[str, Any], repeats: int, as_json: bool
) -> None:
    options = with_defaults(options)
    if faults := RunPlan(load, options).faults(backend, workload):
        raise ConfigError("; ".join(faults))
    sample = sample_requests(backend, workload, _SAMPLE, load=load)
    turns = [turn for request in sample for turn in (request, *request.follow_ups)]
    limit = options["requests"]
    if limit is None and options["duration"] is None and 0 < len(sample) < _SAMPLE:
        limit = len(turns)
    each = _expected_requests(load, limit, options)
    budget: dict[str, Any] = {"runs": repeats, "requests": each and each * repeats}
    for name in ("prompt_tokens", "output_tokens"):
        lengths = [length for turn in turns if (length := getattr(turn, name)) is not None]
        is_known = each and lengths and len(lengths) == len(turns)
        budget[name] = round(fmean(lengths) * budget["requests"]) if is_known else None
    prices, tokens = options["prices"] or {}, (budget["prompt_tokens"], budget["output_tokens"])
    budget["cost"] = token_cost(prices, *tokens) if "input" in prices and None not in tokens else None
    if as_json:
        return print_json(budget)
    runs = f"{repeats} run{'s' * (repeats > 1)}"
    print(
        _undecided(runs, options["duration"])
        if each is None
        else f"{runs}, {_totals(budget | {'runs': None})}"
    )


def print_search_budget(searches: list[Search], as_json: bool) -> None:
    for search in searches:
        sample_requests(search.backend, search.workload, 1)
    runs, seconds = sum(s.max_runs for s in searches), sum(s.most_seconds for s in searches)
    budget = {"searches": len(searches), "runs": runs, "seconds": seconds if math.isfinite(seconds) else None}
    if as_json:
        return print_json(budget)
    sending = f" and {seconds:,.0f} s of sending" if budget["seconds"] else ""
    of = f"{len(searches)} search{'es' * (len(searches) > 1)}"
    print(f"{of}, of at most {runs} runs{sending} in all; the server's speed decides the requests")


def print_sweep_budget(outcome: Sweep, as_json: bool) -> None:
    plan = outcome.plan
    pending = [cell for cell in outcome if cell.result is None and cell.error is None]
    counts = [_requests_of_cell(cell, plan) for cell in pending]
    budget: dict[str, Any] = {"cells": len(pending)} | dict.fromkeys(
        ("requests", "prompt_tokens", "output_tokens")
    )
    if None not in counts:
        budget["requests"] = sum(filter(None, counts))
        for name in ("prompt_tokens", "output_tokens") if "workloads" not in plan else ():
            budget[name] = sum(
                (n or 0) * getattr(cell, name) for n, cell in zip(counts, pending, strict=True)
            )
    if as_json:
        return print_json(budget)
    if None in counts:
        return print(_undecided(f"{len(pending)} cells", plan["duration"]))
    may_stop_early = plan["loads"] == "auto" or (plan["duration"] and plan["requests"])
    print(f"at most {_totals(budget)}" if may_stop_early else _totals(budget))


def _undecided(runs: str, duration: float | None) -> str:
    how = f" of {duration:g} s; the server's speed" if duration else "; the workload or the load"
    return f"{runs}{how} decides the requests"


def _totals(budget: Mapping[str, Any]) -> str:
    return ", ".join(
        f"a cost of about {money(value)}" if name == "cost" else f"{value:,} {name.replace('_', ' ')}"
        for name, value in budget.items()
        if value is not None
    )


def _requests_of_cell(cell: Cell, plan: dict[str, Any]) -> int | None:
    load = Rate(cell.rate) if cell.rate else Replay() if cell.speed else Concurrency(cell.concurrency or 1)
    workload = plan["workloads"][cell.workload] if cell.workload else {"output_tokens": cell.output_tokens}
    return _expected_requests(
        load, requests_at(load, plan, workload, automatic=plan["loads"] == "auto"), plan
    )


def _expected_requests(load: Load, by_count: int | None, options: Mapping[str, Any]) -> int | None:
    warmup = warmup_for(load) if options["warmup"] is None else int(options["warmup"])
    duration = options["duration"]
    by_time = round(load.per_second * duration) if isinstance(load, Rate) and duration else None
    limits = [limit for limit in (by_count, by_time) if limit is not None]
    return min(limits) + warmup if limits else None
