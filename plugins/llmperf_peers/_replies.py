"""Measures an HTTP reply that another tool kept: OpenAI's form, or Triton's or TGI's generate form."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from attrs import Factory, define

from llmperf_peers._events import DONE, Event
from llmperf_peers._files import Count, shaped
from llmperf_peers._records import failure
from llmperf_sdk import types

_UNKNOWN_FORM = "the reply has no known form"


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | None = None


class _Call(msgspec.Struct):
    index: int | None = None
    function: _Function = msgspec.field(default_factory=_Function)


class _Delta(msgspec.Struct):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class _Details(msgspec.Struct):
    cached_tokens: Count | None = None
    reasoning_tokens: Count | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Token(msgspec.Struct):
    text: str
    special: bool = False


class _Chunk(msgspec.Struct):
    id: str | int | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    text_output: str | None = None
    token: _Token | None = None
    generated_text: str | None = None


@define
class _Reply:
    times: list[float] = Factory(list)
    chars: list[int] = Factory(list)
    text: list[str] = Factory(list)
    reasoning: list[str] = Factory(list)
    calls: dict[int, types.ToolCall] = Factory(dict)
    answered_at: float | None = None
    finish_reason: str | None = None
    response_id: str | None = None
    usage: _Usage = Factory(_Usage)
    understood: bool = False
    ended: bool = False
    several: bool = False

    def take(self, event: Event) -> dict[str, Any] | None:
        """Gives the failure, if the event is one."""
        value = event.value[0] if isinstance(event.value, list) and len(event.value) == 1 else event.value
        if value == DONE:
            self.ended = True
            return None
        if event.cut:
            return failure("the reply stops inside its JSON", kind="truncated")
        if not isinstance(value, dict):
            return failure(f"the reply is not a JSON object: {value!r:.200}", kind="protocol")
        if error := value.get("error") or value.get("detail") or (value.get("object") == "error" and value):
            details = error if isinstance(error, dict) else {}
            code = details.get("code")
            return failure(str(details.get("message", error)), code if type(code) is int else None, "server")
        try:
            self._add(event.at, shaped(value, _Chunk))
        except msgspec.ValidationError as problem:
            return failure(f"the reply is malformed: {problem}", kind="protocol")
        if self.finish_reason in ("error", "abort"):
            return failure(f"the finish reason is {self.finish_reason}", kind="server")
        return None

    def _add(self, at: float, chunk: _Chunk) -> None:
        self.usage = chunk.usage or self.usage
        self.response_id = self.response_id or (None if chunk.id is None else str(chunk.id))
        for choice in chunk.choices or ():
            self.several |= bool(choice.index)
            self.finish_reason = choice.finish_reason or self.finish_reason
            self._show(at, choice.delta or choice.message or _Delta(choice.text))
        if chunk.token:
            self._show(at, _Delta(None if chunk.token.special else chunk.token.text))
        elif (text := chunk.text_output or chunk.generated_text) is not None:
            self._show(at, _Delta(text))
        # Triton's stream has no end marker, so any event may be its last.
        last = chunk.text_output is not None or chunk.generated_text is not None
        self.ended |= last or bool(self.finish_reason)
        self.understood |= last or chunk.choices is not None or chunk.token is not None

    def _show(self, at: float, delta: _Delta) -> None:
        thought, text = delta.reasoning_content or delta.reasoning or "", delta.content or ""
        answer = len(text)
        for position, call in enumerate(delta.tool_calls or ()):
            name, arguments = call.function.name or "", call.function.arguments or ""
            index = position if call.index is None else call.index
            before = self.calls.get(index, types.ToolCall("", ""))
            self.calls[index] = types.ToolCall(before.name + name, before.arguments + arguments)
            answer += len(name) + len(arguments)
        if answer and self.answered_at is None:
            self.answered_at = at
        if answer or thought:
            self.times.append(at)
            self.chars.append(answer + len(thought))
            self.text.append(text)
            self.reasoning.append(thought)

    def counts(self) -> dict[str, Any]:
        prompt, output = self.usage.prompt_tokens, self.usage.completion_tokens
        if self.times and not output:  # some servers send zeros where they did not count
            prompt, output = prompt or None, None
        reasoning = (self.usage.completion_tokens_details or _Details()).reasoning_tokens
        fields: dict[str, Any] = {
            "prompt_tokens": prompt,
            "output_tokens": output,
            "server_prompt_tokens": prompt,
            "server_output_tokens": output,
            "prompt_counted_by": None if prompt is None else "server",
            "output_counted_by": None if output is None else "server",
            "cached_tokens": (self.usage.prompt_tokens_details or _Details()).cached_tokens,
            "reasoning_tokens": reasoning,
        }
        if output and self.times:
            hidden = 0 if any(self.reasoning) else min(reasoning or 0, output)
            shown = output - hidden
            shown -= self.finish_reason in ("stop", "tool_calls") and shown > len(self.times)  # the end token
            first, *later = _shares(shown, self.chars)
            fields["chunk_tokens"] = [first + hidden, *later]
        return fields


def _shares(tokens: int, chars: Sequence[int]) -> list[int]:
    """One token for each chunk, and any more by the chunks' lengths."""
    spare, whole, done, shares = tokens - len(chars), sum(chars), 0, []
    if spare < 0:
        return [1] * tokens + [0] * -spare
    for length in chars:
        shares.append(1 + round(spare * (done + length) / whole) - round(spare * done / whole))
        done += length
    return shares


def measure(events: Iterable[Event], streamed: bool) -> dict[str, Any]:
    """The fields of a record. The events' times count from the sending of the request."""
    reply = _Reply()
    failed = next(filter(None, map(reply.take, events := list(events))), None)
    if reply.several:
        raise ValueError("a reply in it has several choices, whose times and counts cannot be told apart")
    if not events:
        failed = failure("no reply was kept")
    elif not failed and not reply.understood:
        failed = failure(_UNKNOWN_FORM, kind="protocol")
    elif not failed and streamed and not reply.ended:
        failed = failure("the stream stops with no finish reason or end marker", kind="truncated")
    return {
        "ttft": reply.times[0] if streamed and reply.times else None,
        "time_to_answer": reply.answered_at if streamed else None,
        "chunk_times": reply.times,
        "chunk_chars": reply.chars,
        "text": "".join(reply.text),
        "reasoning": "".join(reply.reasoning) or None,
        "tool_calls": tuple(reply.calls.values()),
        "finish_reason": reply.finish_reason,
        "response_id": reply.response_id,
        **reply.counts(),
        **(failed or {"status": "ok"}),
    }


def check_understood(records: Sequence[dict[str, Any]]) -> None:
    """Replies of another API, such as embeddings, must not pass for a run in which everything failed."""
    if any(r.get("error") == _UNKNOWN_FORM for r in records) and all(r["status"] != "ok" for r in records):
        raise ValueError("its replies are not in the chat, completions or generate form")
