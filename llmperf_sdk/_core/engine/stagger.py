"""Starts the streams of a closed loop one by one.

Streams that start together stay together, so the server would see bursts of prompts and then none. Spread
over one request's time, they give it the steady mix that independent users do.
"""

from llmperf_sdk._core.engine.dispatcher import Dispatcher

_ASSUMED_SECONDS = 5.0  # until a reply shows how long requests take
_SHORTEST_TICK, _LONGEST_TICK = 0.001, 0.01
_RECENT_GAPS = 8


async def stagger(dispatcher: Dispatcher, streams: int, workers: int, longest: float) -> None:
    """Raise the number of streams evenly, over about one request's time and at most ``longest`` seconds."""
    clock, level = dispatcher.clock, min(streams, max(dispatcher.level, workers))
    dispatcher.keep_busy(level)
    progress, then = 0.0, clock.now()
    while dispatcher.level < streams:
        seconds = min(_request_seconds(dispatcher), longest)
        # The last stream joins one turn before the first comes round again.
        turns = (streams - level) / workers + 1
        await clock.sleep_until(then + min(max(seconds / turns / 4, _SHORTEST_TICK), _LONGEST_TICK))
        now = clock.now()
        progress, then = progress + (now - then) / max(seconds, 1e-9), now
        dispatcher.keep_busy(max(dispatcher.level, min(streams, level + workers * int(progress * turns))))


def _request_seconds(dispatcher: Dispatcher) -> float:
    """Return how long a stream takes for a request: as the last one did, or at the first one's pace."""
    first = dispatcher.first_request
    if first is None or first.request is None or first.log is None:
        return _ASSUMED_SECONDS
    thinking = first.request.follow_ups[0].think_time if first.request.follow_ups else 0.0
    if dispatcher.last_seconds is not None:
        return dispatcher.last_seconds + thinking
    times, tokens = first.log.chunk_times, first.request.output_tokens
    recent = times[-_RECENT_GAPS - 1 :]
    if len(recent) < 2 or recent[-1] <= recent[0] or not tokens or first.log.sent is None:
        return _ASSUMED_SECONDS
    return times[0] - first.log.sent + (tokens - 1) * (recent[-1] - recent[0]) / (len(recent) - 1) + thinking
