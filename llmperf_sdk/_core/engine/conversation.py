"""Works out which turns of a conversation can be sent after each reply, and what they carry."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, chain, repeat, takewhile
from typing import NamedTuple

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import Form
from llmperf_sdk._core.reply_log import ReplyLog
from llmperf_sdk._core.request import Message, Request
from llmperf_sdk._core.text import fix_surrogates
from llmperf_sdk._core.thinking import without_tags

NO_ANSWER: Message = {"role": "assistant", "content": "..."}  # services refuse an empty message
_TOOL_RESULT = "OK"


class Place(NamedTuple):
    """Where a turn stands, as its record says it."""

    conversation: int
    turn: int
    parent: int | None


class Conversation:
    """Holds the turns that still wait for replies. Turns are numbered from 1, and 0 is the start."""

    def __init__(self, first: Request, form: Form, new_number: Callable[[], int]) -> None:
        """``new_number`` gives the number of a conversation, for this one and for each subagent's."""
        self._form = form
        self._unsent = dict(enumerate(first.follow_ups, 2))
        self._awaited = {number: set(_awaited_by(number, turn)) for number, turn in self._unsent.items()}
        self._followers = defaultdict[int, list[int]](list)
        for number, awaited in self._awaited.items():
            for earlier in awaited:
                self._followers[earlier].append(number)
        self.places = _places(first, new_number)

    def turns_after(self, answered: int, sent: Request, reply: ReplyLog | None) -> list[tuple[int, Request]]:
        """Take note of a turn's reply, and return the turns that waited for nothing else."""
        ready = []
        for number in self._followers.pop(answered, ()):
            turn = self._unsent[number]
            if _awaited_by(number, turn)[0] == answered:
                self._unsent[number] = self._as_sent(turn, sent, reply)
            self._awaited[number].remove(answered)
            if not self._awaited[number]:
                ready.append((number, self._unsent.pop(number)))
        return ready

    def _as_sent(self, turn: Request, earlier: Request, reply: ReplyLog | None) -> Request:
        if reply is None:
            return next_turn(earlier, NO_ANSWER, evolve(turn, send_history=False), self._form)
        if turn.send_history:
            return next_turn(earlier, _as_message(reply), turn, self._form, _tokens_so_far(earlier, reply))
        history = earlier.messages
        if (
            turn.intended_cached_tokens is None
            and history
            and (turn.messages or ())[: len(history)] == history
        ):
            shared = reply.usage.get("prompt_tokens", earlier.prompt_tokens)
            turn = evolve(turn, intended_cached_tokens=shared)
        return next_turn(earlier, NO_ANSWER, turn, self._form)


def _awaited_by(number: int, turn: Request) -> Sequence[int]:
    return turn.waits_for or [number - 1]


def _places(first: Request, new_number: Callable[[], int]) -> list[Place]:
    places = [Place(new_number(), first.skipped_turns, None)]
    latest: dict[str | None, Place] = {None: places[0]}
    for number, turn in enumerate([first, *first.follow_ups], 1):
        if (before := latest.get(turn.subagent)) is None:
            starter = places[_awaited_by(number, turn)[0] if number > 1 else 0]
            before = Place(new_number(), 0, starter.conversation)
        latest[turn.subagent] = place = Place(before.conversation, before.turn + 1, before.parent)
        places.append(place)
    return places


def _as_message(reply: ReplyLog) -> Message:
    """Return a reply as it goes into the history. Reasoning is left out, unless there was nothing else."""
    text = fix_surrogates("".join(reply.text))
    calls = [
        {
            "id": reply.call_ids.get(number) or secrets.token_hex(5)[:9],
            "type": "function",
            "function": {
                "name": fix_surrogates("".join(name)),
                "arguments": fix_surrogates("".join(arguments)) or "{}",
            },
        }
        for number, (name, arguments) in sorted(reply.tool_calls.items())
    ]
    if calls and reply.finish_reason != "length":
        return {"role": "assistant", "content": text or None, "tool_calls": calls}
    # A call that was cut short is no valid call, and so stays text.
    cut = "".join(piece for _, arguments in reply.tool_calls.values() for piece in arguments)
    text = text + fix_surrogates(cut) or fix_surrogates(without_tags("".join(reply.reasoning)))
    return {"role": "assistant", "content": text} if text.strip() else NO_ANSWER


def _tokens_so_far(sent: Request, reply: ReplyLog) -> int | None:
    """Return how much of what the server has just seen is sent back: the prompt, and the answer."""
    prompt_tokens = reply.usage.get("prompt_tokens", sent.prompt_tokens)
    if prompt_tokens is None:
        return None
    answer = "".join(
        [*reply.text, *(piece for call in reply.tool_calls.values() for part in call for piece in part)]
    )
    tokens = reply.usage.get("output_tokens", 0)
    if reply.usage.get("reasoning_tokens"):
        tokens -= reply.usage["reasoning_tokens"]
    elif reply.reasoning and reply.chunk_chars:
        totals = accumulate(reversed(reply.chunk_chars))
        tokens = round(tokens * sum(total <= len(answer) for total in totals) / len(reply.chunk_chars))
    return prompt_tokens + max(0, min(tokens, len(answer.encode(errors="replace"))))


def next_turn(
    earlier: Request, reply: Message, turn: Request, form: Form, cached: int | None = None
) -> Request:
    """Return a turn as it is sent: after the earlier request and its reply, unless it sends no history."""
    turn = evolve(
        turn,
        prompt="".join([*turn.opening, _text(turn)]) if turn.opening else turn.prompt,
        opening=(),
        label=turn.label or earlier.label,
        model=turn.model or earlier.model,
        headers=earlier.headers if turn.headers is None else turn.headers,
        session=earlier.session,
    )
    if not turn.send_history:
        return turn
    prompt = messages = shared_chars = None
    if form == "chat" or earlier.messages or turn.messages:
        messages = [*_as_messages(earlier), reply, *_with_results(reply, _as_messages(turn))]
    else:
        history = f"{_text(earlier)}{reply['content'] or ''}"
        prompt, shared_chars = f"{history}\n\n{_text(turn)}", len(history)
    return evolve(
        turn,
        prompt=prompt,
        messages=messages,
        prompt_tokens=None,
        prefix_chars=shared_chars,
        intended_cached_tokens=cached,
    )


def _with_results(reply: Message, following: Sequence[Message]) -> list[Message]:
    """Return a turn's messages with a result for each of the reply's tool calls, as services require."""
    if not (calls := reply.get("tool_calls")):
        return list(following)
    given = list(takewhile(lambda message: message["role"] == "tool", following))
    results = chain(given, repeat({"role": "tool", "content": _TOOL_RESULT}))
    answered = [{**result, "tool_call_id": call["id"]} for call, result in zip(calls, results, strict=False)]
    return [*answered, *following[len(given) :]]


def _as_messages(request: Request) -> Sequence[Message]:
    return request.messages or [{"role": "user", "content": _text(request)}]


def _text(request: Request) -> str:
    if not isinstance(request.prompt, str):
        raise ConfigError("a conversation cannot be sent as token ids")
    return request.prompt
