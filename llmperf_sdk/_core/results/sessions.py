"""Times whole sessions: a conversation with its subagents, from its first sending to its last output."""

import math
from collections.abc import Sequence
from typing import Self

from attrs import define

from llmperf_sdk._core.reply_log import ReplyLog
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.arrays import FloatArray, np
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan


@define
class SessionTimer:
    """Follows one session while its records are built."""

    turns_left: int
    is_whole: bool
    began: float = math.inf
    ended: float = -math.inf

    @classmethod
    def of(cls, first: Request) -> Self:
        return cls(1 + len(first.follow_ups), not first.skipped_turns)

    def after(self, log: ReplyLog, retry_time: float | None) -> dict[str, float | bool | None]:
        """Take note of a turn that succeeded, and return its record's fields if it was the last."""
        self.turns_left -= 1
        self.began = min(self.began, (log.sent or log.began) - (retry_time or 0.0))
        self.ended = max(self.ended, log.chunk_times[-1] if log.chunk_times else log.ended or log.began)
        if self.turns_left:
            return {}
        return {"ends_session": True, "session_time": self.ended - self.began if self.is_whole else None}


def session_times(records: Columns) -> tuple[FloatArray, int]:
    """Return the times of the sessions that ran whole, and the number that began and did not.

    Beside such sessions, a lone request is one too.
    """
    if not len(times := records.session_time[not_nan(records.session_time)]):
        return times, 0
    begun = int(((records.turn == 1) & np.isnan(records.parent)).sum())
    lone = records.latency[np.isnan(records.conversation)]
    return np.concatenate([times, lone]), max(begun - len(times), 0)


def session_spans(parts: Sequence[Columns], starts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return when each session began, by its turns' ``starts``, and when it ended or broke off, if it did."""

    def joined(name: str) -> FloatArray:
        return np.concatenate([getattr(part, name) for part in parts]).astype(float)

    session = fill_nan(joined("parent"), joined("conversation"))
    is_turn = not_nan(session)
    has_failed = np.concatenate([~part.has("status", "ok") for part in parts])
    last_ends = np.where(has_failed | (joined("ends_session") == 1), joined("ended_at"), np.nan)
    numbers, which = np.unique(session[is_turn], return_inverse=True)
    began, ended = np.full(len(numbers), np.inf), np.full(len(numbers), np.inf)
    np.fmin.at(began, which, starts[is_turn])
    np.fmin.at(ended, which, last_ends[is_turn])
    is_own = ~np.isin(numbers, joined("conversation")[not_nan(joined("parent"))])  # and not a subagent's
    return began[is_own], ended[is_own]
