"""The OpenAI-style objects in snapshots: chat replies and completions, whole or as chunks."""

from typing import Any

import msgspec
from attrs import Factory, define

from llmperf_sdk import types
from llmperf_tgi._native import Count


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: Any = None
    parameters: Any = None  # the early name for the arguments


class _Call(msgspec.Struct):
    function: _Function
    index: int | None = None


class _Message(msgspec.Struct):
    content: str | None = None
    tool_calls: list[_Call] | _Call | None = None  # older chunks have a lone call


class _Logprob(msgspec.Struct):
    token: str
    logprob: float | None = None


class _Logprobs(msgspec.Struct):
    content: list[_Logprob] | None = None


class _Choice(msgspec.Struct):
    index: int = 0
    text: str | None = None
    delta: _Message | None = None
    message: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None


class Item(msgspec.Struct):
    choices: list[_Choice]
    model: str | None = None
    usage: _Usage | None = None


@define
class _Reply:
    text: str = ""
    reason: str | None = None
    usage: _Usage = Factory(_Usage)
    calls: dict[int, types.ToolCall] = Factory(dict)
    tokens: list[types.Token] = Factory(list)

    def add(self, choice: _Choice) -> None:
        message = choice.delta or choice.message
        if message is None and choice.text is None:
            raise msgspec.ValidationError("a choice has no text, message or delta")
        message = message or _Message(choice.text)
        self.text += message.content or ""
        self.reason = choice.finish_reason
        calls = message.tool_calls or []
        for position, call in enumerate(calls if isinstance(calls, list) else [calls]):
            self._add_call(position if call.index is None else call.index, call.function)
        if choice.logprobs:
            self.tokens += [
                types.Token(text=t.token, logprob=t.logprob) for t in choice.logprobs.content or ()
            ]

    def _add_call(self, index: int, function: _Function) -> None:
        part = function.parameters if function.arguments is None else function.arguments
        if not isinstance(part, str | None):
            part = msgspec.json.encode(part).decode()
        before = self.calls.get(index, types.ToolCall("", ""))
        self.calls[index] = types.ToolCall(
            before.name or function.name or "", before.arguments + (part or "")
        )

    def fields(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "reason": self.reason,
            "prompt": self.usage.prompt_tokens,
            "output": self.usage.completion_tokens,
            "tool_calls": tuple(self.calls[index] for index in sorted(self.calls)),
            "output_detail": tuple(self.tokens),
        }


def replies(items: list[Item]) -> list[dict[str, Any]]:
    """Return a record's fields for each choice. Chunks are joined by their index, up to a finish reason."""
    requests: list[dict[int, _Reply]] = [{}]
    for item in items:
        earlier = [requests[-1].get(choice.index) for choice in item.choices]
        if any(reply and reply.reason for reply in earlier) or any(c.message for c in item.choices):
            requests.append({})
        current = requests[-1]
        for choice in item.choices:
            current.setdefault(choice.index, _Reply()).add(choice)
        # Usage that covers several choices is their sum, which says nothing about any one of them.
        covered = [choice.index for choice in item.choices] or list(current)
        if item.usage and len(covered) == 1:
            current[covered[0]].usage = item.usage
    return [request[index].fields() for request in requests for index in sorted(request)]
