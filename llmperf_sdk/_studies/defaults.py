"""How many requests the command line and the studies send, where the user has not said."""

import math
from collections.abc import Iterable, Mapping
from random import Random
from statistics import fmean, median
from typing import Any

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.loads import Concurrency, Load, Rate
from llmperf_sdk._core.protocols import Workload, picks_its_share
from llmperf_sdk._core.results.distribution import PERCENTILES, samples_needed
from llmperf_sdk._core.results.objective import as_objective
from llmperf_sdk._core.schedule import ClosedStage, stages_of
from llmperf_sdk._prompts.lengths import as_lengths, draw, parse_lengths
from llmperf_sdk._workloads.fresh import Endless
from llmperf_sdk._workloads.warmup import WithWarmup

REQUESTS_PER_STREAM = 6  # enough for a steady window
_SECONDS_AT_A_RATE = 10
_SECONDS_PER_TOKEN = 3 * 0.05  # a loaded server's latency once to fill it, and twice more to measure
_MOST_SECONDS_FOR_REPLIES = 120  # the tokens spent grow with the square of the length
_DRAWS = 101
_CONVERSATIONS = 2  # one after another, so that every turn has its usual share
_MOST_WARMUP_AT_A_RATE, _MOST_REQUESTS_AT_A_RATE = 1000, 100_000


def samples_for(objectives: Iterable[str]) -> int:
    """Return the sample that the objectives' percentiles need."""
    statistics = (as_objective(text).metric.partition(".")[2] for text in objectives)
    return max((samples_needed(PERCENTILES[name]) for name in statistics if name in PERCENTILES), default=0)


def requests_needed(load: Load, objectives: Iterable[str], workload: Mapping[str, Any]) -> int:
    """Return the fewest requests that hold the load steady, and decide the objectives.

    ``workload`` is a workload's description, which may tell of its conversations and its output lengths.
    """
    samples = samples_for(objectives)
    turns, think_time = (
        value if isinstance(value := workload.get(name), int | float) else 0
        for name in ("turns", "think_time")
    )
    turns = max(int(turns), 1)
    if isinstance(load, Concurrency):  # a stream's first and last request may be no samples
        each = max(REQUESTS_PER_STREAM, _CONVERSATIONS * turns)
        return max(each * load.streams, samples and samples + 2 * load.streams)
    if isinstance(load, Rate):
        for_replies = min(_SECONDS_PER_TOKEN * _usual_output(workload) * turns, _MOST_SECONDS_FOR_REPLIES)
        seconds = max(_SECONDS_AT_A_RATE, for_replies)
        seconds += _CONVERSATIONS * (turns - 1) * (think_time + 1)
        return max(math.ceil(min(seconds * load.per_second * turns, _MOST_REQUESTS_AT_A_RATE)), samples)
    return samples


def _usual_output(workload: Mapping[str, Any]) -> float:
    """Return the median output length that a workload asks for, or 0. A mix has its parts' mean."""
    if workload.get("name") == "Mix" and "parts" in workload:
        parts = workload["parts"].values()
        return fmean([_usual_output(part) for part in parts], [part["weight"] for part in parts])
    try:
        lengths = as_lengths("output_tokens", parse_lengths(str(workload.get("output_tokens"))))
    except (ConfigError, ValueError):  # it has none, or is a plugin's and describes them in its own way
        return 0
    random = Random(0)
    return median(draw(lengths, random) for _ in range(_DRAWS))


def warmup_for(load: Load, workers: int | str = 1) -> int:
    """Return a request for each stream, or a second's worth at a rate."""
    if not (stages := stages_of(load)):
        # Workers keep one clock, so a replay cannot wait for one of them.
        return 1 if workers in (1, "auto") else 0
    if isinstance(first := stages[0], ClosedStage):
        return first.levels[0][1]
    return min(math.ceil(first.first_rate), _MOST_WARMUP_AT_A_RATE)


def warmed_up(workload: Workload, load: Load, options: Mapping[str, Any]) -> tuple[Workload, dict[str, Any]]:
    """Return a run's workload and options with a warm-up, unless one was given.

    It takes no rows from a workload that ends, since all of those are meant to be measured.
    """
    if options.get("warmup") is not None:
        return workload, dict(options)
    warmup = warmup_for(load, options.get("workers", 1))
    # Wrapping would have each worker make all requests, so one that picks its share must say that it ends.
    goes_on = (
        isinstance(workload, Endless)
        and stages_of(load)
        and (options.get("duration") or options.get("requests"))
    )
    if warmup and not goes_on and (getattr(workload, "finite", False) or not picks_its_share(workload)):
        workload = WithWarmup(workload, warmup)
    return workload, {**options, "warmup": warmup}
