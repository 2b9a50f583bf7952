"""Makes the same run several times, each with fresh prompts."""

from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

from attrs import frozen

from llmperf_sdk._core.errors import check_count
from llmperf_sdk._core.loads import Load
from llmperf_sdk._core.protocols import Backend, Workload
from llmperf_sdk._core.writing import check_free
from llmperf_sdk._render.text import aligned, number
from llmperf_sdk._result import Result
from llmperf_sdk._studies.cells import median_of
from llmperf_sdk._studies.driver import RunWanted, Steps, Study, Update, blocking
from llmperf_sdk._studies.folder import StudyFolder

MAX_REPEATS = 1000
_TIMES = ("ttft.p50", "ttft.p90", "tpot.p50", "latency.p50", "latency.p90")
_RATES = ("requests_per_second", "output_tokens_per_second")


@frozen
class Repeats:
    runs: tuple[Result, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "repeats", "runs": [run.to_dict() for run in self.runs]}

    def __str__(self) -> str:
        rows = [[f"over {len(self.runs)} runs", "median", "lowest", "highest"]]
        for figure in (*_TIMES, *_RATES):
            scale, name = (1000, f"{figure} (ms)") if figure in _TIMES else (1, figure)
            known = [value * scale for run in self.runs if (value := median_of([run], figure)) is not None]
            if len(known) == len(self.runs):
                rows.append([name, *(number(pick(known)) for pick in (median, min, max))])
        return "\n\n".join([*map(str, self.runs), "\n".join(aligned(rows))])


def files_for(out: Path | None, repeats: int) -> list[Path | None]:
    """Return run-1.jsonl, run-2.jsonl and so on for run.jsonl, once all are known to be free."""
    check_count("repeats", repeats, maximum=MAX_REPEATS)
    files = (
        [out and out.with_stem(f"{out.stem}-{n}") for n in range(1, repeats + 1)] if repeats > 1 else [out]
    )
    for file in files:
        check_free(file)
    return files


class _RepeatsStudy(Study[Repeats]):
    def __init__(self, wanted: list[RunWanted], progress: Callable[[int, Result], object]) -> None:
        self._wanted, self.progress = wanted, progress
        self._runs: list[Result] = []

    def steps(self, folder: StudyFolder) -> Steps[Repeats]:
        for wanted in self._wanted:
            self._runs.append((yield wanted))
            yield Update((len(self._runs), self._runs[-1]))
        return Repeats(tuple(self._runs))

    def so_far(self, error: BaseException, last_run: Result | None) -> Repeats | None:
        runs = (*self._runs, *filter(None, [last_run]))
        return Repeats(runs) if runs else None


def _plan_repeats(
    backend: Backend,
    workload: Workload,
    load: Load,
    repeats: int,
    options: Mapping[str, Any],
    progress: Callable[[int, Result], object],
) -> Study[Repeats]:
    files = files_for(options.get("out"), repeats)
    wanted = [
        RunWanted(backend, workload, load, {**options, "out": file}, str(n)) for n, file in enumerate(files)
    ]
    return _RepeatsStudy(wanted, progress)


repeat = blocking("repeat", _plan_repeats)
