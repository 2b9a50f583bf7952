"""The one model of all traces: sessions of steps, each a recorded request that may wait for earlier ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import define

from llmperf_sdk._core.request import Message

_WHOLE_SECONDS = 1.0  # how far a time that was rounded to seconds may lie before the reply that led to it


@define(eq=False)
class Step:
    where: str
    """The file and the row, for messages."""
    start: float
    """Seconds on the trace's clock."""
    prompt_tokens: int
    output_tokens: int
    blocks: Sequence[int] = ()
    """Ids for the prompt's parts. Prompts share text as far as they have the same ids. The rest is new."""
    block_tokens: int | Sequence[int] = 0
    """The length of all blocks, or of each."""
    is_timed: bool = True
    """Whether ``start`` was recorded, and is not just reckoned from the pauses."""
    duration: float | None = None
    waits_for: Sequence["Step"] = ()
    pause: float | None = None
    """Seconds from the last reply that it waits for, if the trace shows that."""
    subagent: str | None = None
    skipped_turns: int = 0
    messages: Sequence[Message] | None = None
    """The prompt itself, where the trace has that and no length."""
    tools: Sequence[Mapping[str, Any]] | None = None
    has_images: bool = False

    @property
    def end(self) -> float:
        return self.start + (self.duration or 0.0)

    def parts(self) -> list[tuple[int, int]]:
        """Return each block's id and length."""
        if isinstance(self.block_tokens, int):
            return [(block, self.block_tokens) for block in self.blocks]
        return list(zip(self.blocks, self.block_tokens, strict=True))

    def continue_from(self, earlier: "Step | None", shared: int, own_id: int) -> None:
        """Make the prompt start with this many tokens of an earlier one, and go on with text of its own."""
        ids, sizes, left = [], [], min(shared, self.prompt_tokens)
        for block, size in earlier.parts() if earlier else ():
            if left <= 0:
                break
            ids.append(block)
            sizes.append(min(size, left))
            left -= size
        self.blocks, self.block_tokens = [*ids, own_id], [*sizes, self.prompt_tokens - sum(sizes)]


Session = list[Step]
"""Steps in the order of their starts. Each waits only for earlier ones, or else for the session's start."""


def link_by_time(steps: Sequence[Step], parents: Mapping[str, str | None], detached: set[str]) -> Session:
    """Return a session in which each step waits for what its agent had seen end when it began.

    A subagent starts from its parent's latest reply. The parent's first step after the subagent's end waits
    for it too, unless it is ``detached``. The pause counts from the last of these, so no time counts twice.
    """
    session = sorted(steps, key=lambda step: step.start)
    last_steps = {step.subagent: step for step in session}
    unawaited: dict[str | None, list[Step]] = {None: [], **{name: [] for name in parents}}
    latest: dict[str | None, Step] = {}
    for step in session:
        agent, before = step.subagent, latest.get(step.subagent)
        ended = [other for other in unawaited[agent] if _had_ended(other, step)]
        unawaited[agent] = [other for other in unawaited[agent] if other not in ended] + [step]
        if before is None and agent is not None and (starter := latest.get(parents[agent])):
            ended[:0] = [starter] if starter.end <= step.start else starter.waits_for
        step.waits_for = ended or (before.waits_for if before else ())
        if step.waits_for and (step.pause is None or list(step.waits_for) != [before]):
            is_known = all(other.duration is not None for other in step.waits_for)
            step.pause = max(0.0, step.start - max(o.end for o in step.waits_for)) if is_known else None
        if agent is not None and agent not in detached and step is last_steps[agent]:
            unawaited[parents[agent]] += unawaited[agent]
        latest[agent] = step
    return session


def _had_ended(earlier: Step, step: Step) -> bool:
    is_rounded = earlier.subagent == step.subagent and step.start % 1 == 0 and step.start > earlier.start
    return earlier.end <= step.start + _WHOLE_SECONDS * is_rounded + 1e-6


def only(session: Session, is_kept: Callable[[Step], bool]) -> Session:
    """Return a session without some steps. What waited for one now waits for what that waited for."""
    kept: Session = []
    gone: set[Step] = set()
    skipped = session[0].skipped_turns
    for step in session:
        if lost := [other for other in step.waits_for if other in gone]:
            instead = (each for o in step.waits_for for each in (o.waits_for if o in gone else [o]))
            step.waits_for = list(dict.fromkeys(instead))
            pauses = [None if o.pause is None else o.pause + (o.duration or 0.0) for o in lost]
            step.pause = (
                None
                if step.pause is None or None in pauses
                else step.pause + max(filter(None, pauses), default=0.0)
            )
        if is_kept(step):
            kept.append(step)
        else:
            gone.add(step)
            skipped += not kept and step.subagent is None
    if kept:
        kept[0].skipped_turns = skipped
    return kept
