"""Hands a prediction's requests to the model, turn by turn, and makes a record of each."""

from array import array
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from attrs import define

from llmperf_sdk._core.engine.conversation import Conversation
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.loads import Replay
from llmperf_sdk._core.protocols import Form
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.row import Row
from llmperf_sdk._core.results.store import Records, encode_record
from llmperf_sdk._core.stagger import ReplySoFar
from llmperf_sdk._model.batching import Batcher, Job
from llmperf_sdk._model.prompts import Prompt, Prompts
from llmperf_sdk._model.traffic import Due, Traffic
from llmperf_sdk._model.traits import Reach

_NOTE = {"source": "predicted"}


@define(eq=False)
class _Session:
    first: Request
    conversation: Conversation
    began: float
    is_timed: bool
    on_end: Callable[[], None]
    unanswered: int
    prompts: dict[int, Prompt]
    open_turns: int = 1


class ModelSender:
    def __init__(
        self, traffic: Traffic, batcher: Batcher, prompts: Prompts, plan: RunPlan, form: Form
    ) -> None:
        self._traffic, self._batcher, self._prompts, self._plan, self._form = (
            traffic,
            batcher,
            prompts,
            plan,
            form,
        )
        self.records, self.warmup_records = Records(), Records()
        self.last_sent = 0.0
        self._ticks = array("d")
        self._in_flight: dict[Job, Callable[[], None]] = {}
        """Oldest first, each with what to do when it ends."""
        self._conversations = count()
        self._last_ended: ReplySoFar | None = None
        self._longest = self._most_streams = self._most_held = 0

    @property
    def reach(self) -> Reach:
        return Reach(prompt_tokens=self._longest, streams=self._most_streams, kv_tokens=self._most_held)

    def run(self) -> None:
        traffic, batcher = self._traffic, self._batcher

        def next_start() -> float:
            return batcher.next_start

        traffic.act_until(next_start)
        while batcher.waiting or batcher.running:
            step = batcher.begin_step()
            if step.streams:
                self._ticks.append(step.end)
            for job in batcher.end_step():
                self._most_streams = max(self._most_streams, step.streams)
                self._most_held = max(self._most_held, batcher.held_tokens + job.length)
                traffic.at(step.end, self._in_flight[job])
            traffic.act_until(next_start)
        traffic.finish()

    def send(self, due: Due, request: Request, on_end: Callable[[], None]) -> None:
        prompt = self._prompts.of(request)
        if not request.follow_ups:
            return self._submit(due, request, prompt, dict, on_end)
        conversation = Conversation(request, self._form, self._conversations.__next__)
        began, turns = self._traffic.now if due.at is None else due.at, 1 + len(request.follow_ups)
        session = _Session(request, conversation, began, due.at is not None, on_end, turns, {})
        self._start_followers(session, 0, began)
        self._send_turn(session, 1, due, request, prompt, None)

    def drop(self, due: Due, request: Request) -> None:
        self._keep(due, request, status="dropped")

    def replies(self) -> tuple[ReplySoFar | None, ReplySoFar | None]:
        if (job := next(iter(self._in_flight), None)) is None:
            return None, self._last_ended
        times = self._token_times(job)  # the model has run ahead, to the end of the step under way
        arrived = times[: bisect_right(times, self._traffic.now)]
        return ReplySoFar(job.output_tokens, job.arrived, arrived), self._last_ended

    def _send_turn(
        self, session: _Session, number: int, due: Due, request: Request, prompt: Prompt, pause: float | None
    ) -> None:
        def fields() -> dict[str, Any]:
            session.unanswered -= 1
            place, is_whole = session.conversation.places[number], not session.first.skipped_turns
            seconds = self._traffic.now - session.began if is_whole and not session.unanswered else None
            return place._asdict() | {
                "think_time": pause,
                "ends_session": not session.unanswered,
                "session_time": seconds,
            }

        def on_end() -> None:
            self._start_followers(session, number, self._traffic.now)
            _close_turn(session)

        session.prompts[number] = prompt
        self._submit(due, request, prompt, fields, on_end)

    def _start_followers(self, session: _Session, answered: int, ready_at: float) -> None:
        first, load = session.first, self._plan.load
        for number, turn in session.conversation.turns_after(answered, first, None):
            pause = turn.think_time
            if first.at is not None and turn.at is not None:
                offset = (turn.at - first.at) / (load.speed if isinstance(load, Replay) else 1)
                pause = max(pause, session.began + offset - ready_at)
            session.open_turns += 1
            due_at = max(self._traffic.now, min(ready_at + pause, self._traffic.deadline))
            self._traffic.at(due_at, partial(self._begin_turn, session, number, turn, pause))

    def _begin_turn(self, session: _Session, number: int, turn: Request, pause: float) -> None:
        if not (due := self._traffic.claim(self._traffic.now, is_timed=session.is_timed)):
            return _close_turn(session)
        planned = session.first.follow_ups[number - 2]
        earlier = (
            session.prompts.get(next(iter(planned.waits_for), number - 1)) if planned.send_history else None
        )
        prompt = self._prompts.after(earlier, turn) if earlier else self._prompts.of(turn)
        self._send_turn(session, number, due, turn, prompt, pause)

    def _submit(
        self,
        due: Due,
        request: Request,
        prompt: Prompt,
        more_fields: Callable[[], dict[str, Any]],
        on_end: Callable[[], None],
    ) -> None:
        self.last_sent, self._longest = self._traffic.now, max(self._longest, prompt.tokens)
        job = Job(prompt.tokens, prompt.output_tokens, self.last_sent, self._prompts.finder(prompt))
        self._batcher.waiting.append(job)

        def on_finish() -> None:
            del self._in_flight[job]
            moments = self._token_times(job)
            self._last_ended = ReplySoFar(job.output_tokens, job.arrived, moments, moments[-1])
            self._keep(
                due,
                request,
                status="ok",
                intended_cached_tokens=prompt.shared_tokens,
                **self._outcome(job, moments),
                **more_fields(),
            )
            on_end()

        self._in_flight[job] = on_finish

    def _token_times(self, job: Job) -> "array[float]":
        moments = array("d")
        for spell in job.spells:
            moments.append(spell.at)
            moments += self._ticks[spell.first_tick : spell.end_tick]
        return moments

    def _outcome(self, job: Job, moments: "array[float]") -> dict[str, Any]:
        times, tokens = np.round(np.frombuffer(moments) - job.arrived, 9).tolist(), job.output_tokens
        return {
            "sent_at": job.arrived,
            "ended_at": moments[-1],
            "ttft": times[0],
            "time_to_answer": times[0],
            "latency": times[-1],
            "tpot": (times[-1] - times[0]) / (tokens - 1) if tokens > 1 else None,
            "chunk_times": times,
            "chunk_tokens": [1] * tokens,
            "prompt_tokens": job.prompt_tokens,
            "output_tokens": tokens,
            "prompt_counted_by": "workload",
            "output_counted_by": "workload",
            "cached_tokens": job.cached_tokens,
            "finish_reason": "length",
        }

    def _keep(self, due: Due, request: Request, **fields: Any) -> None:
        is_warmup = due.number < self._plan.warmup
        row = Row(
            index=due.number if is_warmup else due.number - self._plan.warmup,
            due_at=due.at,
            in_ramp=due.in_ramp,
            stage=due.stage,
            label=request.label,
            model=request.model,
            requested_prompt_tokens=request.prompt_tokens,
            requested_output_tokens=request.output_tokens,
            extra=dict(_NOTE),
            **fields,
        )
        (self.warmup_records if is_warmup else self.records).append_encoded([encode_record(row)])


def _close_turn(session: _Session) -> None:
    session.open_turns -= 1
    if not session.open_turns:
        session.on_end()
