"""Finds the runs that no other beats on both speed for a user and throughput for a GPU."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple, TypeVar

from llmperf_sdk._core.results.findings.table import FINDINGS
from llmperf_sdk._result import Result, data_of

Key = TypeVar("Key")
_FIGURES = {"tpot", "output_tokens_per_second"}


class Point(NamedTuple):
    """Output tokens a second. A user's is 1 over the median tpot, and so leaves out any wait before it."""

    per_user: float
    per_gpu: float


def point_of(repeats: Sequence[Result], gpus: float) -> Point | None:
    """Return the medians over a cell's repeats, or None if a figure is unknown."""
    tpots = [tpot for result in repeats if (tpot := result.summary.tpot.p50)]
    rates = [rate for result in repeats if (rate := result.summary.output_tokens_per_second)]
    if not repeats or len(tpots) < len(repeats) or len(rates) < len(repeats):
        return None
    return Point(1 / median(tpots), median(rates) / gpus)


def can_compete(repeats: Sequence[Result]) -> bool:
    """Tell whether no finding makes a cell's point unfit to compare, as a growing queue or cache hits do."""
    kinds = (FINDINGS[found.code] for result in repeats for found in data_of(result).voiding_findings)
    return not any(kind.voids & _FIGURES and not kind.comparable for kind in kinds)


def unbeaten(points: Mapping[Key, Point]) -> list[Key]:
    """Return the keys of the frontier's points, the fastest for a user first."""
    keys: list[Key] = []
    for key in sorted(points, key=points.__getitem__, reverse=True):
        if not keys or points[key].per_gpu > points[keys[-1]].per_gpu or points[key] == points[keys[-1]]:
            keys.append(key)
    return keys
