"""Stops a run whose requests are all refused, so that a wrong URL or key shows early."""

from llmperf_sdk._core.reply_log import ReplyLog

_AT_THE_START = 100
_SECONDS, _AT_LEAST = 10, 10


class CircuitBreaker:
    def __init__(self) -> None:
        self._ever_answered = False
        self._since = 0.0
        self.streak = 0

    def reason_to_stop(self, log: ReplyLog) -> str | None:
        """Take note of a request that has ended, and return the reason to stop, if there is one."""
        kind, message = log.failure or (None, None)
        unreachable = kind == "connection" or (kind == "timeout" and log.sent is None)
        if not (unreachable or log.http_status in (401, 403, 404)):
            self._ever_answered, self.streak = True, 0
            return None
        now = log.clock.now()
        self._since = self._since if self.streak else now
        self.streak += 1
        if self.streak >= _AT_THE_START and not self._ever_answered:
            return f"the first {_AT_THE_START} requests were all refused ({message})"
        if self.streak >= _AT_LEAST and now - self._since >= _SECONDS:
            return f"every request was refused for {_SECONDS} s ({message})"
        return None

    @property
    def is_backing_off(self) -> bool:
        return self.streak > _AT_THE_START
