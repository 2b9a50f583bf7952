"""Findings about whether the load was the one that was asked for."""

import numpy as np

from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.columns import Columns, Values, either, known
from llmperf_sdk._results.findings.evidence import Evidence


def client_lag(run: Evidence) -> Finding | None:
    lags = run.due.client_lag[run.due.client_lag > 0]
    if len(lags) * 100 < max(len(run.records), 1):  # too few to move a 99th percentile
        return None
    untuned = run.settings.backend.get("transport") == "httpx"
    return Finding(
        "client_lag",
        f"This process stalled while output arrived: the times of {len(lags)} of {len(run.records)} requests "
        f"may be late, by up to {lags.max() * 1000:.0f} ms.",
        "Spread the load over more processes (workers=N), or give the client a core and an event loop of its "
        "own." + " The tuned transport lags far less." * untuned,
    )


def rate_not_reached(run: Evidence) -> Finding | None:
    lag, dropped = run.summary.send_lag, run.summary.dropped
    if not dropped and (lag.p99 or 0) <= max(0.01, (run.summary.latency.p50 or 0) / 100):
        return None
    sent = _sends(run.due)
    parts = [f"up to {lag.max * 1000:.0f} ms late"] if lag.max is not None else []
    if len(sent) > 1 and sent[-1] > sent[0]:
        parts.append(f"at {(len(sent) - 1) / (sent[-1] - sent[0]):.4g} a second")
    parts += [f"{dropped} never"] if dropped else []
    return Finding(
        "rate_not_reached",
        f"Requests did not leave on time: {', '.join(parts)}.",
        "Raise max_concurrency if it is set; else the client or connecting is the limit (try workers=N). "
        "Read ttft_from_due and latency_from_due, which include the wait.",
    )


def queue_growing(run: Evidence) -> Finding | None:
    """Latency rises at first in any run that starts empty. Overload keeps it rising."""
    if "rate" not in run.settings.load:
        return None
    waits = run.ok[known(run.ok.latency)]
    if (size := len(waits) // 3) < 5:
        return None
    thirds = [waits[:size], waits[size:-size], waits[-size:]]
    _, middle_at, last_at = (np.median(either(third.began_at, 0)) for third in thirds)
    first, middle, last = (np.median(either(third.latency_from_due, third.latency)) for third in thirds)
    # In steady overload the latency grows in step with time, so the last third is about 5/3 of the middle.
    if not (middle > 1.15 * first and last > 1.15 * middle and last - middle > 0.01 * (last_at - middle_at)):
        return None
    return Finding(
        "queue_growing",
        f"The median latency rose through the run ({first:.3g}, {middle:.3g}, {last:.3g} s by thirds), so it "
        "depends on how long the run was.",
        "The server does not keep up with this rate: lower it.",
    )


def concurrency_not_reached(run: Evidence) -> Finding | None:
    asked, reached = run.settings.load.get("concurrency"), run.summary.concurrency
    if not asked or reached is None or not run.summary.succeeded:
        return None
    reached += _thinking(run)
    if reached >= 0.9 * asked or (not run.steady and _most_in_flight(run.due) >= asked):
        return None
    return Finding(
        "concurrency_not_reached",
        f"{reached:.1f} requests were in flight on average, not {asked}.",
        "Send more requests than the concurrency. If you do, the client or connecting is the limit.",
    )


def _thinking(run: Evidence) -> float:
    """The mean number of streams that were between two turns, or two attempts."""
    if not (window := run.window):
        return 0.0
    pauses = either(run.due.think_time, 0) + either(run.due.retry_time, 0)
    # A turn that the end of sending cut off has no record, but its stream was thinking all the same.
    cut_off = run.settings.load["concurrency"] * either(run.due.think_time, 0).max(initial=0) / 2
    return float(window.overlap(run.due.sent_at - pauses, run.due.sent_at) + cut_off) / window.length


def _sends(records: Columns) -> Values:
    return np.sort(records.sent_at[known(records.sent_at)])


def _most_in_flight(records: Columns) -> int:
    starts, ends = _sends(records), np.sort(records.ended_at[known(records.sent_at + records.ended_at)])
    return int((np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts)).max(initial=0))


def lockstep(run: Evidence) -> Finding | None:
    streams, latency = run.settings.load.get("concurrency", 0), run.summary.latency.p50
    if streams < 8 or not run.steady or not latency:  # fewer streams coincide by chance
        return None
    sent = _sends(run.due)[streams:]
    near = latency / 20
    crowds = np.searchsorted(sent, sent + near, "right") - np.searchsorted(sent, sent - near)
    if not len(crowds) or np.median(crowds) <= streams / 2:
        return None
    return Finding(
        "lockstep",
        "The streams moved in lockstep, so the server saw bursts of prompts and not a steady mix.",
        f"Spread the first sends over one latency (ramp={latency:.2g}), or vary the output length.",
    )


def short_window(run: Evidence) -> Finding | None:
    if run.steady or run.settings.tool or not run.window or not run.summary.succeeded:
        return None
    return Finding(
        "short_window",
        "Sending lasted less than two median latencies, so throughput covers the whole run, "
        "its rise and drain included.",
        "Send more requests, or run for longer.",
    )


def short_stages(run: Evidence) -> Finding | None:
    timed = run.ok[known(run.ok.latency)]
    short = [
        str(number)
        for number, stage in enumerate(run.settings.load.get("stages", ()), 1)
        if (within := timed[timed.stage == number]) and stage["seconds"] < 2 * np.median(within.latency)
    ]
    if not short:
        return None
    return Finding(
        "short_stages",
        f"Stage {', '.join(short)} lasted less than two median latencies, so the rates show earlier load.",
        "Make the stages longer.",
    )
