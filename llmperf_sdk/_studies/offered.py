"""Measures the work that each trial of a search really offered, which luck makes differ from its level."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from llmperf_sdk._core.results.arrays import FloatArray
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan
from llmperf_sdk._result import data_of
from llmperf_sdk._studies.trials import Trial


@frozen
class Offered:
    level: float
    """The rate of average requests that would have offered as much work."""
    served: float
    """The part of that rate which the server got done."""
    luck: float
    """The standard deviation that chance gives ``level``, as a share of it."""


def offered_by(trials: Sequence[Trial]) -> list[Offered]:
    """Return what each trial under a rate offered."""
    every = [data_of(trial.result).records.columns for trial in trials]
    lightest = min(trials, key=lambda trial: trial.level).result.summary
    prefill_share = (lightest.ttft.min or 0) / (lightest.latency.min or 1)
    prompts, outputs = (_relative(every, name) for name in ("prompt_tokens", "output_tokens"))
    return [
        _offered(trial, records, prefill_share * prompt + (1 - prefill_share) * output)
        for trial, records, prompt, output in zip(trials, every, prompts, outputs, strict=True)
    ]


def _relative(every: Sequence[Columns], name: str) -> list[FloatArray]:
    """Return each request's length over the mean of all trials. An unknown length is taken as the mean."""
    lengths = [
        np.where(records.has("status", "ok"), getattr(records, name), getattr(records, f"requested_{name}"))
        for records in every
    ]
    known = np.concatenate([values[not_nan(values)] for values in lengths])
    mean = float(known.mean()) if known.any() else np.nan
    return [fill_nan(values / mean, 1) for values in lengths]


def _offered(trial: Trial, records: Columns, work: FloatArray) -> Offered:
    settings, arrivals = trial.result.settings, int((~(records.turn > 1)).sum())
    if not arrivals or not settings.duration:
        return Offered(trial.level, 0.0, 0.0)
    is_poisson = settings.load.get("arrivals") == "poisson"
    # The window opens with an arrival, which is therefore no evidence of the rate.
    rate = max(arrivals - 1, 1) / settings.duration if is_poisson else trial.level
    level = rate * float(work.mean())
    done = (trial.result.summary.requests_per_second or 0) * settings.duration / len(records)
    luck = ((is_poisson + float(work.var() / work.mean() ** 2)) / arrivals) ** 0.5
    return Offered(level, level * min(done, 1), luck)
