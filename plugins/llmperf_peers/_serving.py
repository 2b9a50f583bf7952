"""The layout that vLLM's and SGLang's serving benchmarks share: flat statistics, and parallel lists."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Annotated, Any

import msgspec

import llmperf_sdk as lp
from llmperf_peers._figures import distribution, flat_distribution, totals
from llmperf_peers._files import Amount, Count
from llmperf_peers._records import NO_START_TIMES, failure, from_gaps, time_per_token

_METRICS = {"ttft": ("ttft",), "tpot": ("tpot",), "chunk_gap": ("itl",), "latency": ("e2el", "e2e_latency")}
_STATISTICS = {"median": "p50"} | {name: name for name in ("mean", "min", "max", "p50", "p90", "p95", "p99")}
_UNITS = {"_ms": 1e-3, "_s": 1.0, "": 1.0}
_STATUSES = {status.phrase: status.value for status in HTTPStatus}

Rate = Annotated[float, msgspec.Meta(ge=0)]
Total = Annotated[int, msgspec.Meta(ge=0, le=10**15)]


class Run(msgspec.Struct, kw_only=True):
    completed: Count
    duration: Amount
    total_input_tokens: Total
    total_output_tokens: Total
    backend: str | None = None
    max_concurrency: Count | None = None
    ttfts: list[Amount] | None = None

    def __post_init__(self) -> None:
        # People type this name too, as in --metadata backend=vLLM.
        self.backend = (self.backend or "").strip().lower() or None


class Requests(msgspec.Struct):
    input_lens: list[Count]
    output_lens: list[Count]
    ttfts: list[Amount]
    itls: list[list[Amount]]
    errors: list[str | None]
    generated_texts: list[str | None] | None = None
    start_times: list[Amount] | None = None
    latencies: list[Amount] | None = None

    def __post_init__(self) -> None:
        for name, values in msgspec.structs.asdict(self).items():
            if values is not None and len(values) != len(self.ttfts):
                raise ValueError(f"{name} has {len(values)} values, and ttfts has {len(self.ttfts)}")


def is_limited(rate: float | None) -> bool:
    """Tell a request rate from infinity, which other programs rewrite as null or as the largest float."""
    return rate is not None and rate < 1e15


def summary(run: Run, figures: Mapping[str, Any], failed: int) -> dict[str, Any]:
    """Return the fields of a summary. ``figures`` is the run's whole object."""
    ok, prompt, output = run.completed, run.total_input_tokens, run.total_output_tokens
    fields = totals(ok, failed, run.duration, prompt, output) | _times(run, figures)
    if ok:
        fields["prompt_tokens"] = distribution(ok, {"mean": prompt / ok})
        fields["output_tokens"] = distribution(ok, {"mean": output / ok})
    return fields


def _times(run: Run, figures: Mapping[str, Any]) -> dict[str, lp.Distribution]:
    times: dict[str, lp.Distribution] = {}
    without_unit: list[str] = []
    for ours, names in _METRICS.items():
        times[ours] = lp.Distribution()
        for suffix, scale in _UNITS.items():
            spelled = (
                (f"{theirs}_{name}{suffix}", it) for name in names for theirs, it in _STATISTICS.items()
            )
            if keys := {statistic: key for key, statistic in spelled if key in figures}:
                times[ours] = flat_distribution(figures, keys, run.completed, scale)
                if not suffix:
                    without_unit += keys.values()
                break
    if without_unit and not _are_plausible(times, run):
        raise ValueError(
            f"{without_unit[0]} names no unit, and its times look too long to be seconds in a run of "
            f"{run.duration:,.1f} seconds; end their keys with _ms for milliseconds, or with _s for seconds"
        )
    return times


def _are_plausible(times: Mapping[str, lp.Distribution], run: Run) -> bool:
    """Tell whether these times, in seconds, fit in the run and give a token less than a second."""
    if not run.completed:
        return True
    typical = {name: it.mean or it.p50 or 0.0 for name, it in times.items()}
    if max(typical["tpot"], typical["chunk_gap"]) >= 1:  # a long run has room even for milliseconds
        return False
    later_tokens = max(run.total_output_tokens / run.completed - 1, 0)
    latency = typical["latency"] or typical["ttft"] + typical["tpot"] * later_tokens
    streams = min(run.max_concurrency or run.completed, run.completed)
    longest = max(it.max or it.p99 or it.mean or it.p50 or 0.0 for it in times.values())
    # A median is at most twice the mean, and a product of two medians is rougher still.
    return longest <= run.duration and latency * run.completed <= 4 * streams * run.duration


def records(run: Run, requests: Requests) -> list[dict[str, Any]]:
    """Return the fields of each request's record."""
    made = [_record(requests, index) for index in range(len(requests.ttfts))]
    ok = sum(record["status"] == "ok" for record in made)
    # With neither output nor an error, only the total tells an empty reply from a failure with no reason.
    silent = [index for index, error in enumerate(requests.errors) if not (error or requests.ttfts[index])]
    if not ok <= run.completed <= ok + len(silent):
        raise ValueError(f"its lists hold {ok} successes, but it says that {run.completed} completed")
    for index in silent[: run.completed - ok]:
        # Any other count is a special token, or the length that was asked for.
        tokens = None if requests.output_lens[index] else 0
        made[index] |= {"status": "ok", "error": None, "text": "", "output_tokens": tokens}
    return made


def _record(requests: Requests, index: int) -> dict[str, Any]:
    def item(values: list[Any] | None) -> Any:
        return values[index] if values else None

    ttft, tokens, error = item(requests.ttfts), item(requests.output_lens), item(requests.errors)
    times = from_gaps(ttft, requests.itls[index]) if ttft else []
    sent = item(requests.start_times) or None
    fields = {
        "sent_at": sent,
        # Its latency may run on to the usage event, so that is the end of the stream.
        "ended_at": sent + max([item(requests.latencies) or 0.0, *times]) if sent else None,
        "ttft": ttft or None,
        "chunk_times": times,
        "prompt_tokens": item(requests.input_lens),
        "text": item(requests.generated_texts),
    }
    if error := (error or "").strip():
        status = _STATUSES.get(error.partition(":")[0])  # SGLang puts the body after the reason
        return fields | failure(error if status else error.rpartition("\n")[2], status)
    if not times:
        return fields | failure("")
    # With neither usage nor a tokenizer, vLLM writes 1. One token has at most a role event and an end event.
    if tokens == 1 and len(times) > 3:
        tokens = None
    return fields | {"status": "ok", "output_tokens": tokens, "tpot": time_per_token(ttft, times[-1], tokens)}


def start_time_findings(run: Run, requests: Requests) -> list[lp.Finding]:
    """Return a finding, with the tool's own rates, if the requests have no start times."""
    if requests.start_times:
        return []
    if not (run.duration and run.total_output_tokens):
        return [NO_START_TIMES]
    remedy = (
        f"By the tool's own totals, the whole run made {run.completed / run.duration:.5g} requests and "
        f"{run.total_output_tokens / run.duration:.5g} output tokens a second."
    )
    return [lp.Finding(NO_START_TIMES.code, NO_START_TIMES.message, remedy)]
