"""Turns one row of a dataset into a request, without tokenizing."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import frozen

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import Form
from llmperf_sdk._core.request import REQUEST_FIELDS, Request
from llmperf_sdk._datasets.conversations import Turn, turns_of
from llmperf_sdk._datasets.fields import batch_fields, is_batch, row_fields
from llmperf_sdk._datasets.layouts import ordinary_row
from llmperf_sdk._datasets.values import native

# A later turn takes its label from the first when it is sent, so that a mix can rename both.
_SHARED_BY_TURNS = {name for name, about in REQUEST_FIELDS.items() if about.is_setting} - {"label"}


@frozen
class DatasetRow:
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

    def read(self, row: object) -> DatasetRow | None:
        """Return the row's request and recorded replies, or None if it has no user message."""
        if isinstance(row, DatasetRow):
            return row
        if isinstance(row, Request):
            return DatasetRow(row)
        fields, verbatim = self._fields(row, self.column)
        prompt, system = fields.pop("prompt"), fields.pop("system", None)
        reply = fields.pop("reply", None)
        later = [self._follow_up(turn) for turn in fields.pop("follow_ups", ())]
        if isinstance(prompt, str):
            if not prompt.strip():
                return None
            if not system or self.form == "text":
                text = f"{system}\n\n{prompt}" if system else prompt
                return DatasetRow(Request(text, follow_ups=later, **fields), [reply])
            prompt = [{"role": "user", "content": prompt}]
        if not _is_chat(prompt):
            if system:
                raise ConfigError("a system prompt goes with text or messages")
            return DatasetRow(Request(prompt, follow_ups=later, **fields), [reply])
        if reply and not verbatim:
            prompt = [*prompt, {"role": "assistant", "content": reply}]
        if not (turns := turns_of(prompt, multi_turn=self.multi_turn and not later, verbatim=verbatim)):
            return None
        if system:
            if (first := turns[0].messages[0])["role"] != "system":
                turns[0].messages.insert(0, {"role": "system", "content": system})
            elif first["content"] != system:
                raise ConfigError("this row has both a system prompt and a system message; remove one")
        if len(turns) > 1:
            settings = {name: value for name, value in fields.items() if name in _SHARED_BY_TURNS}
            later = [
                Request(**_prompt_fields(turn), think_time=self.think_time, **settings) for turn in turns[1:]
            ]
            fields.pop("prompt_tokens", None)
        return DatasetRow(
            Request(**_prompt_fields(turns[0]), follow_ups=later, **fields), [turn.reply for turn in turns]
        )

    def _fields(self, row: object, column: str | None) -> tuple[dict[str, Any], bool]:
        """Return the row's fields, and whether a last assistant message is part of the request."""
        if not isinstance(row, Mapping):
            if not isinstance(row := native(row), str | list | tuple):
                raise ConfigError(f"a row must be text, an object or a list of messages, not {row!r:.60}")
            return {"prompt": row}, False
        if is_batch(row):
            return batch_fields(row), True
        row, reply = ordinary_row(row, column)
        fields = row_fields(row, column, strict=self.strict) | {"reply": reply}
        extra = fields.get("extra_body")
        return fields, isinstance(extra, Mapping) and bool(extra.get("continue_final_message"))

    def _follow_up(self, row: Mapping[str, Any]) -> Request:
        fields = self._fields(row, None)[0]
        fields.pop("reply", None)
        fields.setdefault("think_time", self.think_time)
        if "system" in fields or "follow_ups" in fields:
            raise ConfigError("a follow-up takes no system prompt and no follow-ups of its own")
        prompt = fields.pop("prompt")
        return Request(messages=prompt, **fields) if _is_chat(prompt) else Request(prompt, **fields)


def _is_chat(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and (not prompt or isinstance(prompt[0], Mapping))


def _prompt_fields(turn: Turn) -> dict[str, Any]:
    """Return a turn's messages, or a lone user message as a prompt, which any backend can send."""
    match turn.messages:
        case [{"role": "user", "content": str(text), **rest}] if not rest:
            return {"prompt": text}
    return {"messages": turn.messages}
