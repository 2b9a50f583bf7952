"""Runs with chosen levels of latency, a day apart."""

from datetime import UTC, datetime, timedelta

import numpy as np
from made_up import ideal, made_up

import llmperf_sdk as lp


def run_at(day, scale=1.0, size=20, **options):
    started = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day)).isoformat()
    options = {"tags": {"commit": f"c{day}"}, "started": started, **options}
    return made_up(ideal(size, scale, sigma=0.02), **options)


def runs_at(levels, noise=0.0, seed=0, size=20):
    luck = np.exp(np.random.default_rng(seed).normal(0, noise, len(levels)))
    return [run_at(day, scale, size) for day, scale in enumerate(levels * luck)]


def history_at(levels, **options):
    return lp.history(runs_at(levels, **options))


def saved(runs, folder):
    folder.mkdir(exist_ok=True)
    for run in runs:
        run.save(folder / f"{run.tags['commit']}.jsonl")
    return folder


def cut_short(run, path):
    """Return the run as it is left by a process that was killed."""
    run.save(path)
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    return lp.load_result(path)
