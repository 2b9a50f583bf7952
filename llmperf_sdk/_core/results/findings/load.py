"""Findings about whether the load was the one that was asked for."""

import math

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.arrays import FloatArray, np
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan
from llmperf_sdk._core.results.findings.evidence import Evidence
from llmperf_sdk._core.results.sessions import session_spans
from llmperf_sdk._core.results.settling import FEWEST_SETTLINGS, MOST_SLOWDOWN, seconds_to_settle
from llmperf_sdk._core.results.steady_state import FEWEST_LATENCIES
from llmperf_sdk._core.results.window import Window


def client_lag(run: Evidence) -> Finding | None:
    lags = run.due.client_lag[run.due.client_lag > 0]
    if len(lags) * 100 < max(len(run.records), 1):  # too few to move a 99th percentile
        return None
    advice = " The tuned transport lags far less." if run.settings.backend.get("transport") == "httpx" else ""
    return Finding(
        "client_lag",
        f"This process stalled while output arrived: the times of {len(lags)} of {len(run.records)} requests "
        f"may be late, by up to {lags.max() * 1000:.0f} ms.",
        "Spread the load over more processes (workers=N), or give the client a core and an event loop of its "
        f"own.{advice}",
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


def concurrency_not_reached(run: Evidence) -> Finding | None:
    asked, reached = run.settings.load.get("concurrency"), run.summary.concurrency
    if not asked or reached is None or not run.window or not run.summary.succeeded:
        return None
    if not_nan(run.due.conversation).any() or run.summary.retries:
        reached = _streams_in_use([run.warmups, run.due], run.window)
    if reached >= min(0.9 * asked, asked - 1) or (not run.steady and _most_in_flight(run.due) >= asked):
        return None
    return Finding(
        "concurrency_not_reached",
        f"{reached:.1f} requests were in flight on average, not {asked}.",
        "Send more requests than the concurrency. If you do, the client or connecting is the limit.",
    )


def _streams_in_use(parts: list[Columns], window: Window) -> float:
    """Return the mean number of streams that had a request or a session, be it in flight or thinking."""
    starts = [part.sent_at - fill_nan(part.think_time, 0) - fill_nan(part.retry_time, 0) for part in parts]
    seconds = window.seconds_inside(*session_spans(parts, np.concatenate(starts)))
    for part, began in zip(parts, starts, strict=True):
        is_lone = np.isnan(part.conversation)
        seconds += window.seconds_inside(began[is_lone], part.ended_at[is_lone])
    return seconds / window.length


def _sends(records: Columns) -> FloatArray:
    return np.sort(records.sent_at[not_nan(records.sent_at)])


def _most_in_flight(records: Columns) -> int:
    starts, ends = _sends(records), np.sort(records.timed.ended_at)
    return int((np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts)).max(initial=0))


def lockstep(run: Evidence) -> Finding | None:
    streams, latency = run.settings.load.get("concurrency", 0), run.summary.latency.p50
    if streams < 8 or not run.steady or not latency:  # fewer streams coincide by chance
        return None
    if run.settings.load.get("ramp") or run.was_staggered:  # the server itself brought them together
        return None
    sent = _sends(run.due)[streams:]
    near = latency / 20
    crowds = np.searchsorted(sent, sent + near, "right") - np.searchsorted(sent, sent - near)
    if not len(crowds) or np.median(crowds) <= streams / 2:
        return None
    return Finding(
        "lockstep",
        "The streams moved in lockstep, so the server saw bursts of prompts and not a steady mix.",
        f"Leave ramp at its default and send at least {4 * streams} requests, or vary the output length.",
    )


def short_window(run: Evidence) -> Finding | None:
    if run.settings.tool or not run.window or not run.summary.succeeded:
        return None
    if run.steady:
        return _still_filling(run.ok.timed, run.steady)
    has_sessions = "rate" in run.settings.load and not_nan(run.due.conversation).any()
    usual = "times a conversation's length" if has_sessions else "median latencies"
    return Finding(
        "short_window",
        f"Sending lasted less than {FEWEST_LATENCIES} {usual}, or too little of it came after a cold start. "
        "So the load was never steady, and throughput covers the whole run, its rise and drain included.",
        "Send more requests, or run for longer.",
    )


def _still_filling(ok: Columns, window: Window) -> Finding | None:
    if window.rate_began_at is None or not ok:  # it is no rate that the server kept up with
        return None
    seconds = window.end - window.rate_began_at  # warm-up fills the server too
    if seconds >= FEWEST_SETTLINGS * MOST_SLOWDOWN * np.median(ok.ended_at - ok.sent_at):
        return None  # which spares a long run a pass over its chunks
    needed = FEWEST_SETTLINGS * seconds_to_settle(ok)
    if seconds >= needed:
        return None
    return Finding(
        "short_window",
        f"Sending lasted {seconds:.1f} s. The server slows down as it fills, and had not settled by "
        "then: at this rate it ends up slower.",
        f"Run for {math.ceil(2 * needed)} s or more, or lower the rate.",
    )


def short_stages(run: Evidence) -> Finding | None:
    timed = run.ok[not_nan(run.ok.latency)]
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


def cold_start(run: Evidence) -> Finding | None:
    timed = run.ok[not_nan(run.ok.latency)]
    if run.settings.warmup or run.settings.tool or len(timed) < 4:
        return None
    waits, later = fill_nan(timed.ttft, timed.latency), slice(len(timed) // 2, None)
    usual = float(np.max(waits[later]))
    is_longer = timed.prompt_tokens[0] > np.max(timed.prompt_tokens[later])
    is_measured = run.window is None or run.window.measures(timed[:1])[0]
    if waits[0] < max(3 * usual, usual + 0.2) or is_longer or not is_measured:
        return None
    return Finding(
        "cold_start",
        f"The first request waited {waits[0]:.3g} s for its output, and later ones at most {usual:.3g} s.",
        "The server was still loading or compiling: warm it up (warmup=N).",
    )
