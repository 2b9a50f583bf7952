"""Tells overload from the queue: waits that keep rising, by more than the requests themselves grew."""

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.arrays import FloatArray, np
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan
from llmperf_sdk._core.results.findings.evidence import Evidence

_RISE = 1.15
_FEWEST_IN_A_THIRD = 5
_BACKLOG_SHARE = 0.01  # seconds of further waiting for each second of the run


def queue_growing(run: Evidence) -> Finding | None:
    load = run.settings.load
    if stages := overloaded_stages(run):
        where, waits = f"stage {', '.join(map(str, stages))}", next(iter(stages.values()))
    elif load.keys() & {"rate", "speed"} and (rising := _rising_waits(run.ok)):
        where, waits = "the run", rising
    else:
        return None
    return Finding(
        "queue_growing",
        f"Waits rose through {where} ({', '.join(f'{wait:.3g}' for wait in waits)} s by thirds), so "
        "latencies depend on how long it was.",
        "The server does not keep up with this rate: lower it.",
    )


def overloaded_stages(run: Evidence) -> dict[int, list[float]]:
    """Return the stages under a rate whose queue grew, each with its waits by thirds."""
    stages = enumerate(run.settings.load.get("stages", ()), 1)
    waits = {n: _rising_waits(run.ok[run.ok.stage == n]) for n, stage in stages if "rate" in stage}
    return {number: rising for number, rising in waits.items() if rising}


def _rising_waits(ok: Columns) -> list[float] | None:
    timed = ok[not_nan(ok.latency + ok.began_at)]
    if (size := len(timed) // 3) < _FEWEST_IN_A_THIRD:
        return None
    thirds = [timed[:size], timed[size:-size], timed[-size:]]
    moments = [float(np.median(third.began_at)) for third in thirds]
    prompts, outputs = (
        [_typical(getattr(t, name)) for t in thirds] for name in ("prompt_tokens", "output_tokens")
    )
    # A queue that the server keeps up with empties now and then, so its shortest waits stay short.
    waits = [float(np.quantile(fill_nan(t.ttft, t.latency) + fill_nan(t.send_lag, 0), 0.1)) for t in thirds]
    is_streamed = not_nan(timed.ttft).any()
    if _keeps_rising(waits, [prompts] if is_streamed else [prompts, outputs], moments):
        return waits
    # A server that admits every request has no queue, and slows all streams instead.
    decoding = [_typical(third.tpot) * outputs[1] for third in thirds]
    rates = [len(third) / max(float(np.ptp(third.began_at)), 1e-9) for third in thirds]
    has_tpot = all(not_nan(third.tpot).any() for third in thirds)
    return decoding if has_tpot and _keeps_rising(decoding, [prompts, outputs, rates], moments) else None


def _typical(values: FloatArray) -> float:
    known = values[not_nan(values)]
    return float(np.median(known)) or 1.0 if len(known) else 1.0


def _keeps_rising(waits: list[float], demands: list[list[float]], moments: list[float]) -> bool:
    """Tell whether waits rose from each third to the next, by more than what was asked of the server."""
    for third in (1, 2):
        asked_more = np.prod([max(1.0, demand[third] / demand[third - 1]) for demand in demands])
        if waits[third] <= _RISE * asked_more * waits[third - 1]:
            return False
    return waits[2] - waits[1] > _BACKLOG_SHARE * (moments[2] - moments[1])
