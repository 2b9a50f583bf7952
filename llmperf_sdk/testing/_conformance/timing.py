"""Checks that a backend neither blocks the event loop nor holds its output back.

A busy machine can make one reply look like either fault, so a suspect reply is sent again. The backend is
accused only if every repeat shows the fault.
"""

from collections.abc import Callable
from itertools import pairwise
from statistics import median

from attrs import evolve

from llmperf_sdk._core.request import Request
from llmperf_sdk.testing._conformance.probes import with_limit
from llmperf_sdk.testing._conformance.trial import Trial

BUFFERS = (
    "the backend buffers the stream, which makes time to first token too long and time per token too short; "
    "call reply.text as each piece arrives, or set stream = False"
)
_REPEATS = 5
_LONG_STEP, _LONG_PER_PIECE, _FEWEST_SAMPLES = 0.02, 0.002, 8
_BEYOND_DOUBT = 0.5  # seconds of blocking, over several replies, after which no more are sent
_LONG_WAIT, _LEAST_GROWTH = 0.002, 0.01


def check_blocking(trial: Trial, send: Callable[[Request], Trial]) -> None:
    """Check that the loop gets its turns while the backend serves this trial's request."""
    blocked = sum(trial.steps)
    for _ in range(_REPEATS):
        if not _blocking_in(trial):
            return
        trial = send(trial.request)
        if (blocked := blocked + sum(trial.steps)) > _BEYOND_DOUBT and sum(trial.steps) > _BEYOND_DOUBT / 4:
            break
    if evidence := _blocking_in(trial):
        raise AssertionError(
            f"the backend blocks the event loop {evidence}, which delays every other stream's times; await "
            "an async client, or run the blocking one in a thread"
        )


def _blocking_in(trial: Trial) -> str | None:
    for function, count in trial.samples.most_common(2):
        if function and count >= max(_FEWEST_SAMPLES, trial.samples.total() / 2):
            return f"in {function}"
    if max(trial.steps, default=0) >= _LONG_STEP:
        return f"for {max(trial.steps) * 1000:.0f} ms at a time"
    per_piece = [later.busy - earlier.busy for earlier, later in pairwise(trial.outputs)]
    if len(per_piece) >= 3 and median(per_piece) >= _LONG_PER_PIECE:
        return f"for {median(per_piece) * 1000:.0f} ms a piece"
    return None


def check_buffering(trial: Trial, send: Callable[[Request], Trial]) -> None:
    """Check a reply that came in one burst.

    A fast stand-in gives a burst too. What shows buffering is that the silence before the burst grows with
    the output, or that the backend woke once for each piece before it reported any.
    """
    if _silence_before_burst(trial) < _LONG_WAIT:
        return
    if _woke_for_each_piece(trial) and all(_woke_for_each_piece(send(trial.request)) for _ in range(2)):
        raise AssertionError(BUFFERS)
    short, long = evolve(trial.request, output_tokens=1), with_limit(trial.request, 2)
    latencies, silences = [], []
    for _ in range(_REPEATS):
        if (latency := send(short).record.latency) is None:
            return
        latencies.append(latency)
        silences.append(_silence_before_burst(send(long)))
        # The fastest short reply is the least disturbed, so it can acquit early, and the median convicts.
        if len(latencies) > 1 and not _has_grown(min(latencies), min(silences)):
            return
        if min(silences) > max(latencies) + _BEYOND_DOUBT / 4 and len(latencies) > 1:
            break
    if _has_grown(median(latencies), min(silences)):
        raise AssertionError(BUFFERS)


def _has_grown(short: float, long: float) -> bool:
    return long > 1.25 * short + _LEAST_GROWTH


def _silence_before_burst(trial: Trial) -> float:
    """Return the longest wait for output if most of the text came right after it, and else 0."""
    times, sizes = trial.record.chunk_times, trial.record.chunk_chars
    has_several_tokens = max(len(times), len(trial.text.split()), trial.record.server_output_tokens or 0) >= 3
    hidden_reasoning = trial.record.reasoning_tokens and not trial.record.reasoning
    if not (trial.ok and times and has_several_tokens) or hidden_reasoning or trial.record.tool_calls:
        return 0.0
    silence, end = max((later - earlier, later) for earlier, later in pairwise((0.0, *times)))
    burst = sum(size for at, size in zip(times, sizes, strict=True) if end <= at <= end + silence / 10)
    return silence if burst > 0.6 * sum(sizes) else 0.0


def _woke_for_each_piece(trial: Trial) -> bool:
    if not (_silence_before_burst(trial) and trial.outputs and trial.outputs[0].step):
        return False
    pieces = max(len(trial.outputs), len(trial.text.split()))
    waits = [wait for wait in trial.waits[: trial.outputs[0].step] if wait >= _LONG_WAIT]
    return pieces >= 4 and abs(len(waits) - pieces) <= 1 and len(waits) >= 0.8 * trial.outputs[0].step
