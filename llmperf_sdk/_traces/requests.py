"""Turns a trace's sessions into requests."""

from collections.abc import Iterable, Iterator
from itertools import count
from random import Random
from typing import Any

from attrs import evolve

from llmperf_sdk._core.loads import Concurrency, Replay
from llmperf_sdk._core.protocols import Context
from llmperf_sdk._core.request import Request
from llmperf_sdk._prompts.marks import marked
from llmperf_sdk._prompts.segments import Segment, SegmentWriter
from llmperf_sdk._prompts.writer import PromptWriter
from llmperf_sdk._traces.fitting import Fit
from llmperf_sdk._traces.formats import Format
from llmperf_sdk._traces.prefixes import Prefixes
from llmperf_sdk._traces.steps import Session, Step, only
from llmperf_sdk._traces.survey import Survey


class RequestMaker:
    def __init__(
        self, context: Context, seed: int, writer: PromptWriter, fit: Fit, survey: Survey, *, midway: bool
    ) -> None:
        self._context, self._seed, self._writer, self._fit, self._survey = context, seed, writer, fit, survey
        self._segments = SegmentWriter(writer, survey.longest, context.report)
        self._speed = context.load.speed if isinstance(context.load, Replay) else None
        self._streams = context.load.streams if isinstance(context.load, Concurrency) else 0
        self._midway, self._random = midway, Random(f"{seed} midway")
        self._steps_made = count()

    def requests(self, sessions: Iterable[Session], kind: Format) -> Iterator[Request]:
        """Yield this process's sessions. A trace of sessions goes on with copies as they are needed."""
        context, number = self._context, 0
        for copy in count():
            prefixes = Prefixes(hash((self._seed, copy)), self._fit, is_one_session=False)
            for recorded in sessions:
                if copy and not context.bounded and number >= self._streams:
                    return
                if not (session := self._part_to_send(recorded, number)):
                    continue
                if not kind.shares_across_sessions:
                    prefixes = Prefixes(hash((self._seed, copy, number)), self._fit, is_one_session=True)
                # Every worker follows all sessions, so that they agree on what is shared.
                plans = [(step, *self._plan(step, prefixes)) for step in session]
                if number in context.share:
                    yield self._session(plans, copy)
                number += 1
            if not kind.has_sessions:
                return

    def _part_to_send(self, session: Session, number: int) -> Session:
        session = only(session, lambda step: not self._survey.why_skipped(step))
        if session and self._midway and number < self._streams:
            starts = [index for index, step in enumerate(session) if step.subagent is None] or [0]
            return only(session, set(session[self._random.choice(starts) :]).__contains__)
        return session

    def _plan(self, step: Step, prefixes: Prefixes) -> tuple[int, int, list[Segment], int]:
        tokens = self._fit.prompt_tokens(step, self._writer.overhead + 1)
        return next(self._steps_made), tokens, *prefixes.add(step, tokens)

    def _session(self, plans: list[tuple[Step, int, int, list[Segment], int]], copy: int) -> Request:
        texts: dict[tuple[int, ...], str] = {}
        first, numbers = plans[0][0], {plan[0]: number for number, plan in enumerate(plans, 1)}
        turns = []
        for step, number, tokens, segments, shared in plans:
            if step.messages is not None and not self._fit.changes_prompts:
                fields = self._as_recorded(step, copy)
                shared = shared * fields["prompt_tokens"] // tokens
            elif segments:
                pieces = self._segments.pieces(segments, tokens, number, texts)
                fields = (
                    {"prompt": "".join(pieces)}
                    if step is first
                    else {"opening": pieces[:-1], "prompt": pieces[-1]}
                )
                fields["prompt_tokens"] = tokens
            else:
                fields = self._writer.fields(tokens, number)
            request = Request(
                **fields | self._timing(step, first, numbers),
                output_tokens=self._fit.output_tokens(step),
                intended_cached_tokens=shared if step.blocks else None,
                subagent=step.subagent,
                cache_salt=self._context.cache_salt or (None if step.messages is None else str(self._seed)),
            )
            turns.append(request)
        return evolve(turns[0], follow_ups=turns[1:]) if turns[1:] else turns[0]

    def _timing(self, step: Step, first: Step, numbers: dict[Step, int]) -> dict[str, Any]:
        """Return when a step is sent: after its pause, and in a replay also no sooner than it was."""
        if step is first:
            return {"at": step.start, "skipped_turns": step.skipped_turns}
        pause = step.pause if step.waits_for else None
        keeps_time = pause is None or (self._speed is not None and step.is_timed)
        return {
            "at": step.start if keeps_time else None,
            "think_time": (pause or 0.0) / (self._speed or 1),
            "waits_for": [numbers[other] for other in step.waits_for] or [0],
            "send_history": False,
        }

    def _as_recorded(self, step: Step, copy: int) -> dict[str, Any]:
        """Return a recorded chat. A copy opens with a mark that keeps it from the cache."""
        messages = list(step.messages or ())
        if copy:
            messages = marked(messages, f"{hash((self._seed, copy)) % 10**9} ")
        request = Request(messages=messages, tools=step.tools)
        return {"messages": messages, "tools": step.tools, "prompt_tokens": self._writer.count(request)}
