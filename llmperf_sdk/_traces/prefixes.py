"""Works out which text a step's prompt has in common with others, from the ids of its blocks."""

from collections.abc import Sequence

from llmperf_sdk._prompts.segments import Segment
from llmperf_sdk._traces.fitting import Fit
from llmperf_sdk._traces.steps import Step

_REMEMBERED = 250_000


def cut(segments: Sequence[Segment], tokens: int) -> list[Segment]:
    """Return the segments that make up a prompt's first tokens."""
    kept = []
    for segment in segments:
        if tokens <= 0:
            break
        kept.append(segment if segment.tokens <= tokens else segment._replace(tokens=tokens))
        tokens -= segment.tokens
    return kept


class Seen:
    """Remembers the latest segments, at least a quarter of a million, with the most tokens of each."""

    def __init__(self) -> None:
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def shared(self, segments: Sequence[Segment]) -> int:
        """Return how many tokens at a prompt's start an earlier one had."""
        total = 0
        for parent, number, tokens in segments:
            key = hash((parent, number))
            known = self._recent.get(key) or self._older.get(key, 0)
            total += min(known, tokens)
            if known < tokens:
                break
        return total

    def add(self, segments: Sequence[Segment]) -> None:
        if len(self._recent) > _REMEMBERED:
            self._older, self._recent = self._recent, {}
        recent = self._recent
        for parent, number, tokens in segments:
            if recent.get(key := hash((parent, number)), 0) < tokens:
                recent[key] = tokens


class Prefixes:
    """Follows the prompts that may share text, in the order of the trace."""

    def __init__(self, root: int, fit: Fit, *, is_one_session: bool) -> None:
        self._root, self._fit = root, fit
        # Numbered from 0, blocks that branch at one place never start alike. A file has too many for that.
        self._branches: dict[int, dict[int, int]] | None = {} if is_one_session else None
        self._recorded, self._sent = Seen(), Seen()

    def add(self, step: Step, tokens: int) -> tuple[list[Segment], int]:
        """Return the segments that a prompt of this length starts with, and how many tokens are known.

        A clipped prompt keeps as many new tokens as it had, since those are the server's work.
        """
        segments = self._segments_of(step)
        if self._fit.clip_prompt_tokens is not None:
            new = self._fit.scaled(step.prompt_tokens) - self._recorded.shared(segments)
            self._recorded.add(segments)
            segments = cut(segments, tokens)
            if self._sent.shared(segments) > (may_share := max(tokens - new, 0)):
                segments = cut(segments, may_share)
        shared = self._sent.shared(segments)
        self._sent.add(segments)
        return segments, shared

    def _segments_of(self, step: Step) -> list[Segment]:
        """Return a step's blocks at their fitted lengths. A block is known by all the ids up to it."""
        segments, parent, recorded, fitted = [], self._root, 0, 0
        for block, size in step.parts():
            if self._branches is not None:
                siblings = self._branches.setdefault(parent, {})
                block = siblings.setdefault(block, len(siblings))
            recorded += size
            end = self._fit.scaled(min(recorded, step.prompt_tokens))
            if end > fitted:
                segments.append(Segment(parent, 2 * block, end - fitted))
            parent, fitted = hash((parent, 2 * block, size)), end
        return segments
