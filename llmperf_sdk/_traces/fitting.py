"""Fits a trace to a server: which of its steps are sent, when, and how long they are."""

import math
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import pairwise

from attrs import asdict, frozen

from llmperf_sdk._core.errors import ConfigError, check_amount, check_count
from llmperf_sdk._core.request import MAX_TOKENS
from llmperf_sdk._traces.steps import Session, Step, only

_LONGEST_QUIET = 3600.0
_MAX_SCALE = 1000


@frozen(kw_only=True)
class Fit:
    min_prompt_tokens: int | None
    max_prompt_tokens: int | None
    prompt_scale: float | None
    output_scale: float | None
    clip_prompt_tokens: int | None
    clip_output_tokens: int | None
    max_idle: float | None
    span: tuple[float, float] | None
    add_history: bool

    def __attrs_post_init__(self) -> None:
        if self.min_prompt_tokens is not None:
            check_count("min_prompt_tokens", self.min_prompt_tokens, 0)
        if self.max_prompt_tokens is not None:
            check_count("max_prompt_tokens", self.max_prompt_tokens, self.min_prompt_tokens or 1)
        for name in ("prompt_scale", "output_scale"):
            if getattr(self, name) is not None:
                check_amount(name, getattr(self, name), maximum=_MAX_SCALE)
        for name in ("clip_prompt_tokens", "clip_output_tokens"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.max_idle is not None:
            check_amount("max_idle", self.max_idle, zero=True)
        if self.span is not None:
            if not (isinstance(self.span, tuple | list) and len(self.span) == 2):
                raise ConfigError(
                    "span must be two numbers of seconds from the trace's start, like (600, 900)"
                )
            check_amount("the span's start", self.span[0], zero=True)
            check_amount("the span's end", self.span[1], maximum=math.inf)
            if self.span[0] >= self.span[1]:
                raise ConfigError("the span must end after it starts")

    def describe(self) -> dict[str, object]:
        return {
            name: value for name, value in asdict(self).items() if value is not None and value is not False
        }

    @property
    def changes_prompts(self) -> bool:
        return self.prompt_scale is not None or self.clip_prompt_tokens is not None

    def is_within_limits(self, step: Step) -> bool:
        return (self.min_prompt_tokens or 0) <= step.prompt_tokens <= (self.max_prompt_tokens or math.inf)

    def scaled(self, tokens: int) -> int:
        return tokens if self.prompt_scale is None else round(tokens * self.prompt_scale)

    def prompt_tokens(self, step: Step, shortest: int) -> int:
        """Return a step's length as it is sent. Scaling leaves at least the ``shortest``."""
        tokens = self.scaled(step.prompt_tokens)
        return min(
            tokens if self.prompt_scale is None else max(tokens, shortest),
            self.clip_prompt_tokens or tokens + shortest,
        )

    def output_tokens(self, step: Step) -> int:
        scaled = max(1, round(step.output_tokens * (self.output_scale or 1)))
        return min(scaled, self.clip_output_tokens or MAX_TOKENS)

    def in_span(self, sessions: Iterable[Session]) -> Iterator[Session]:
        """Yield the parts of the sessions that lie in the span. They come in the order of their starts."""
        origin, (begin, end) = None, self.span or (0, math.inf)
        for session in sessions:
            origin = session[0].start if origin is None else origin
            first, last = origin + begin, origin + end
            if kept := only(session, lambda step: first <= step.start < last):  # noqa: B023
                yield kept

    def on_the_runs_clock(self, sessions: Iterable[Session], *, has_sessions: bool) -> Iterator[Session]:
        """Yield the sessions with their times counted from the first, and without their long idle gaps."""
        shift, busy_until = None, 0.0
        for session in sessions:
            shift = session[0].start if shift is None else shift
            idle = session[0].start - shift - busy_until
            if self.max_idle is not None:
                shift += max(0.0, idle - self.max_idle)
                _cap_pauses(session, self.max_idle)
            elif has_sessions and idle > _LONGEST_QUIET:  # agents' logs may be from different weeks
                shift += idle
            for step in session:
                step.start = round(step.start - shift, 6)
                busy_until = max(busy_until, step.end)
            yield session


def _cap_pauses(session: Session, longest: float) -> None:
    shift, busy_until = 0.0, session[0].start
    for step in session:
        shift += max(0.0, step.start - busy_until - longest)
        busy_until = max(busy_until, step.end)
        step.start -= shift
        step.pause = step.pause and min(step.pause, longest)


def with_history(session: Session) -> Session:
    """Return a session whose later turns start with the turn before and its reply."""
    for number, step in enumerate(session):
        parts = step.parts()
        if (rest := step.prompt_tokens - sum(size for _, size in parts)) > 0:
            parts.append((_own_id(step, "rest"), rest))
        elif rest:
            parts[-1] = parts[-1][0], parts[-1][1] + rest
        if number:
            before = session[number - 1]
            parts[:0] = [*before.parts(), (_own_id(before, "reply"), before.output_tokens)]
        step.blocks, step.block_tokens = [block for block, _ in parts], [size for _, size in parts]
        step.prompt_tokens = sum(step.block_tokens)
    return session


def _own_id(step: Step, part: str) -> int:
    return int.from_bytes(sha256(f"{step.where} {part}".encode(errors="replace")).digest()[:7])


def lacks_history(session: Session) -> list[bool]:
    """Tell for each later turn whether it starts unlike the one before it, or is shorter."""
    return [
        step.blocks[0] != before.blocks[0]
        if step.blocks and before.blocks
        else step.prompt_tokens < before.prompt_tokens
        for before, step in pairwise(session)
    ]
