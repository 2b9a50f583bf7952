"""Tells when a server is not worth waiting for: a wrong URL or key should not take the whole run to show."""

from llmperf_sdk._protocols.reply import Transcript

_AT_THE_START = 100
_SECONDS, _AT_LEAST = 10, 10


class Refusals:
    def __init__(self) -> None:
        self._ever_answered = False
        self._since = 0.0
        self.streak = 0

    def hopeless(self, transcript: Transcript) -> str | None:
        """Take note of a request that has ended, and give the reason to stop, if there is one."""
        kind, message = transcript.failure or (None, None)
        unreachable = kind == "connection" or (kind == "timeout" and transcript.sent is None)
        if not (unreachable or transcript.http_status in (401, 403, 404)):
            self._ever_answered, self.streak = True, 0
            return None
        now = transcript.clock.now()
        self._since = self._since if self.streak else now
        self.streak += 1
        if self.streak >= _AT_THE_START and not self._ever_answered:
            return f"the first {_AT_THE_START} requests were all refused ({message})"
        if self.streak >= _AT_LEAST and now - self._since >= _SECONDS:
            return f"every request was refused for {_SECONDS} s ({message})"
        return None

    @property
    def many(self) -> bool:
        return self.streak > _AT_THE_START
