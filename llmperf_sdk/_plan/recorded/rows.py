"""Turns one row of a dataset into a request, without tokenizing."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import frozen

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._plan.recorded.conversations import Turn, turns_of
from llmperf_sdk._plan.recorded.fields import batch_fields, is_batch, row_fields
from llmperf_sdk._plan.recorded.values import native
from llmperf_sdk._protocols import Form, Request

_FIRST_TURN_ONLY = ("label", "at", "prompt_tokens", "intended_cached_tokens", "think_time")


@frozen
class Row:
    request: Request
    replies: Sequence[str | None] = ()
    """The recorded reply to each turn."""


@frozen(kw_only=True)
class RowReader:
    column: str | None
    strict: bool
    multi_turn: bool
    think_time: float
    form: Form

    def read(self, row: object) -> Row | None:
        """None for a row in which the user says nothing."""
        if isinstance(row, Request):
            return Row(row)
        fields, verbatim = self._fields(row, self.column)
        prompt, system = fields.pop("prompt"), fields.pop("system", None)
        later = [self._follow_up(turn) for turn in fields.pop("follow_ups", ())]
        if isinstance(prompt, str):
            if not prompt.strip():
                return None
            if not system or self.form == "text":
                return Row(Request(f"{system}\n\n{prompt}" if system else prompt, follow_ups=later, **fields))
            prompt = [{"role": "user", "content": prompt}]
        if not _is_chat(prompt):
            if system:
                raise ConfigError("a system prompt goes with text or messages")
            return Row(Request(prompt, follow_ups=later, **fields))
        if not (turns := turns_of(prompt, multi_turn=self.multi_turn and not later, verbatim=verbatim)):
            return None
        if system:
            if (first := turns[0].messages[0])["role"] != "system":
                turns[0].messages.insert(0, {"role": "system", "content": system})
            elif first["content"] != system:
                raise ConfigError("this row has both a system prompt and a system message; remove one")
        if len(turns) > 1:
            settings = {name: value for name, value in fields.items() if name not in _FIRST_TURN_ONLY}
            later = [Request(**_shape(turn), think_time=self.think_time, **settings) for turn in turns[1:]]
            fields.pop("prompt_tokens", None)
        return Row(Request(**_shape(turns[0]), follow_ups=later, **fields), [turn.reply for turn in turns])

    def _fields(self, row: object, column: str | None) -> tuple[dict[str, Any], bool]:
        """Also says whether a last assistant message is part of the request."""
        if not isinstance(row, Mapping):
            if not isinstance(row := native(row), str | list | tuple):
                raise ConfigError(f"a row must be text, an object or a list of messages, not {row!r:.60}")
            return {"prompt": row}, False
        if is_batch(row):
            return batch_fields(row), True
        fields = row_fields(row, column, strict=self.strict)
        extra = fields.get("extra_body")
        return fields, isinstance(extra, Mapping) and bool(extra.get("continue_final_message"))

    def _follow_up(self, row: Mapping[str, Any]) -> Request:
        fields = self._fields(row, None)[0]
        fields.setdefault("think_time", self.think_time)
        if "system" in fields or "follow_ups" in fields:
            raise ConfigError("a follow-up takes no system prompt and no follow-ups of its own")
        prompt = fields.pop("prompt")
        return Request(messages=prompt, **fields) if _is_chat(prompt) else Request(prompt, **fields)


def _is_chat(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and (not prompt or isinstance(prompt[0], Mapping))


def _shape(turn: Turn) -> dict[str, Any]:
    """A lone plain user message becomes a prompt, which backends without chat can send too."""
    match turn.messages:
        case [{"role": "user", "content": str(text), **rest}] if not rest:
            return {"prompt": text}
    return {"messages": turn.messages}
