"""Pairs up what is to be compared."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from os import PathLike
from typing import Any, Literal

from llmperf_sdk._compare.cautions import cautions
from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._compare.metrics import METRICS, Side
from llmperf_sdk._compare.pair import Pair
from llmperf_sdk._compare.verdicts import Difference, difference_of
from llmperf_sdk._core.errors import ConfigError, check_amount
from llmperf_sdk._core.protocols import Finding, Tokenizer
from llmperf_sdk._core.results.store import SharedStore
from llmperf_sdk._prompts.counting import check_tokenizer
from llmperf_sdk._result import Result, moved_to
from llmperf_sdk._studies.cells import Sweep, load_of, work_of

Runs = Result | Iterable[Result] | Sweep
Cells = dict[str | None, list[Result]]


def compare(
    baseline: Runs,
    *candidates: Runs,
    tokenizer: Tokenizer | None = None,
    count: Literal["text", "model"] = "text",
    margin: float = 0.05,
    confidence: float = 0.95,
    names: Sequence[str] | None = None,
) -> Comparison:
    """Compare each candidate with the baseline. A side is a result, a list of repeats, or a sweep.

    Args:
        tokenizer, count: recount every run first, as ``Result.recount`` does.
        margin: the verdict is "same" if a ratio's whole interval is within this fraction of 1.
        confidence: the confidence level of the intervals.
        names: what to call the baseline and each candidate.
    """
    for name, share in (("margin", margin), ("confidence", confidence)):
        check_amount(name, share)
        if share >= 1:
            raise ConfigError(f"{name} is a share below 1, such as 0.05 for 5%, not {share!r}")
    if tokenizer is not None:
        check_tokenizer(tokenizer)
    if not candidates:
        raise ConfigError("a comparison needs a baseline and at least one candidate")
    sides = (baseline, *candidates)
    numbers = [""] if len(candidates) == 1 else [f" {n}" for n in range(1, len(sides))]
    names = names or ["baseline", *(f"candidate{number}" for number in numbers)]
    if isinstance(names, str) or len(names) != len(sides):
        raise ConfigError(f"names needs {len(sides)} names: the baseline's, and one for each candidate")
    if len({isinstance(side, Sweep) for side in sides}) > 1:
        raise ConfigError(
            "a sweep can be compared only with sweeps; pick a cell's result to compare with a run"
        )
    by_target = any(len({cell.target for cell in side}) > 1 for side in sides if isinstance(side, Sweep))

    store = SharedStore()

    def recounted(run: Result) -> Result:
        return run if tokenizer is None else moved_to(store, run.recount(tokenizer, count=count))

    def sides_of(name: str, runs: Runs) -> dict[str | None, Side]:
        cells = _cells(runs, by_target) if isinstance(runs, Sweep) else {None: _repeats(name, runs)}
        return {cell: Side(name, list(map(recounted, results))) for cell, results in cells.items()}

    base, *others = map(sides_of, map(str, names), sides)
    pairs = [
        _pair(cell, old, new, margin, confidence)
        for name, other in zip(names[1:], others, strict=True)
        for cell, old, new in _matched(str(names[0]), base, str(name), other)
    ]
    return Comparison(
        pairs=tuple(pairs),
        margin=margin,
        confidence=confidence,
        tokenizer=None if tokenizer is None else tokenizer.name,
    )


def _repeats(name: str, runs: object) -> list[Result]:
    found: list[Any] = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    if not found or not all(isinstance(run, Result) for run in found):
        has_path = any(isinstance(run, str | PathLike) for run in found)
        hint = "; open a file with load_result" if has_path else ""
        raise ConfigError(f"{name} must be a Result, a list of them, or a sweep{hint}")
    for one, other in combinations(found, 2):
        if (
            one.settings == other.settings
            and one.summary == other.summary
            and one.records[:9] == other.records[:9]
        ):
            raise ConfigError(f"{name} has one run twice, which would hide the variance between runs")
    return found


def _cells(sweep: Sweep, by_target: bool) -> Cells:
    cells: Cells = defaultdict(list)
    for cell in sorted(sweep, key=lambda cell: cell.place):
        if cell.result is not None:
            place = f"{work_of(cell)}, {load_of(cell)}"
            cells[f"{cell.target}, {place}" if by_target else place].append(cell.result)
    return cells


def _matched(
    base_name: str, base: dict[str | None, Side], name: str, other: dict[str | None, Side]
) -> Iterator[tuple[str | None, Side, Side]]:
    if not base.keys() & other.keys():
        raise ConfigError(
            f"{base_name} and {name} have no measured cell in common; if the targets' names differ, "
            'pick one of each, as in sweep["name"]'
        )
    for cell in base | other:
        yield cell, base.get(cell) or Side(base_name, ()), other.get(cell) or Side(name, ())


def _pair(cell: str | None, old: Side, new: Side, margin: float, confidence: float) -> Pair:
    if old.runs and new.runs:
        notes = cautions(old, new)
        differences = {metric: difference_of(metric, old, new, margin, confidence) for metric in METRICS}
    else:
        reason = f"{(new if old.runs else old).name} did not measure this cell"
        notes = (Finding("missing_cell", f"{reason}.", "Run the same plan on both sides, to its end."),)
        differences = {m: Difference(metric=m, baseline=None, candidate=None, reason=reason) for m in METRICS}
    return Pair(
        baseline=old.name,
        candidate=new.name,
        cell=cell,
        cautions=notes,
        differences=differences,
        baseline_runs=old.runs,
        candidate_runs=new.runs,
    )
