"""Decides when each stream of a closed loop starts. It is arithmetic alone: nothing here waits.

Streams that start together stay together, so the server would see bursts of prompts and then none. Spread
over one request, they give it the steady mix that independent users do.

A request takes a batching server the same number of steps at any load, but each stream that joins makes the
steps longer. So the spread is counted in steps, which the chunks of a running reply show. Seconds are the
measure only while no reply is streaming.
"""

import math
from collections.abc import Sequence

from attrs import frozen

from llmperf_sdk._core.request import Request

ROUNDS = 4
"""The fewest requests for each stream with which a run has room to start its streams one by one."""
LOOK_AHEAD = 64
"""How many of the next requests show what the usual one is."""
_SHORTEST_TICK, _LONGEST_TICK = 0.001, 0.01


@frozen
class ReplySoFar:
    """What has come of one request, in clock times."""

    asked_tokens: int | None
    sent: float
    chunk_times: Sequence[float]
    ended: float | None = None
    failed: bool = False

    @property
    def gap(self) -> float:
        """The mean seconds between its chunks, or 0 if they show none."""
        times = self.chunk_times
        return (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else 0.0


class Stagger:
    """Raises the number of streams from ``level`` to ``streams``, for requests like the ``upcoming`` ones."""

    def __init__(self, level: int, streams: int, start: float, upcoming: Sequence[Request]) -> None:
        self._first_level, self._streams = level, streams
        lengths = [request.output_tokens for request in upcoming if request.output_tokens]
        # At any moment a stream is more likely to be in a long request than in a short one.
        self._usual_tokens = sum(n * n for n in lengths) / sum(lengths) if lengths else None
        pauses = [request.follow_ups[0].think_time for request in upcoming if request.follow_ups]
        self._think_time = sum(pauses) / max(len(upcoming), 1)
        # The last stream joins one turn before the first comes round again.
        self._turns = streams - level + 1
        self._turns_passed, self._then = 0.0, start
        self._watched: tuple[float, float] | None = None
        """When the reply that shows the steps was asked for, and how many it had shown."""
        self._last_success: ReplySoFar | None = None
        self._last_end: float | None = None
        self.next_look = start
        """When to call ``level_at`` again."""

    def level_at(
        self, now: float, oldest: ReplySoFar | None, last_ended: ReplySoFar | None, *, spent: float
    ) -> int:
        """Return how many streams should run now, given the oldest reply in flight and the last to end.

        ``spent`` is the share that is gone of the time, or the requests, that the start may take. Once half
        is, streams join at least fast enough for all to be running at its end.
        """
        elapsed, self._then = now - self._then, now
        if last_ended and last_ended.ended != self._last_end:
            self._note_end(last_ended)
        streaming = oldest if oldest and oldest.gap else None
        if streaming:
            elapsed = self._new_steps(now, streaming, elapsed) * streaming.gap
        turn = max(self._request_seconds(streaming) + self._think_time, _SHORTEST_TICK) / self._turns
        self._turns_passed = max(self._turns_passed + elapsed / turn, self._turns * (2 * spent - 1))
        self.next_look = now + min(max(turn / 4, _SHORTEST_TICK), _LONGEST_TICK)
        return min(self._streams, self._first_level + int(self._turns_passed))

    def _note_end(self, reply: ReplySoFar) -> None:
        self._last_end = reply.ended
        if not reply.failed:
            self._last_success = reply
        elif not (self._last_success or self._watched):  # no pace may ever show, so double the streams
            self._turns_passed = 2 * self._turns_passed + 1

    def _new_steps(self, now: float, reply: ReplySoFar, elapsed: float) -> float:
        """Return the steps since the last look. The one under way counts in part, and never as more."""
        steps = len(reply.chunk_times) + min(1.0, (now - reply.chunk_times[-1]) / reply.gap)
        before, self._watched = self._watched, (reply.sent, steps)
        if before and before[0] == reply.sent:
            return steps - before[1]
        return min(1.0, elapsed / reply.gap)

    def _request_seconds(self, streaming: ReplySoFar | None) -> float:
        """Return how long the usual request takes at the present pace. Until a reply shows that, forever."""
        last, chunks = self._last_success, self._usual_tokens
        if last:  # a chunk may hold several tokens, and a reply may stop short
            times_as_long = chunks / last.asked_tokens if chunks and last.asked_tokens else 1
            chunks = len(last.chunk_times) * times_as_long
        known, paced = last or streaming, streaming or last
        if known and known.chunk_times and paced and paced.gap and chunks:
            # The wait may be one long step, which only shows when a second prompt holds up the first reply.
            wait = known.chunk_times[0] - known.sent if last or self._turns_passed >= 1 else paced.gap
            return wait + (chunks - 1) * paced.gap
        return last.ended - last.sent if last and last.ended is not None else math.inf
