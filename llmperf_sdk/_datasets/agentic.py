"""Reads MLPerf's agentic conversations, which have a row for each message.

Every turn carries the recorded history, since the recorded tool results answer the recorded calls.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.request import Message, Request
from llmperf_sdk._datasets.conversations import recorded_reply
from llmperf_sdk._datasets.rows import DatasetRow


class _Result(msgspec.Struct):
    tool_call_id: str
    content: Any = ""


class _Row(msgspec.Struct):
    conversation_id: str | int
    turn: int
    role: Literal["user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None
    system: str | None = None
    tools: list[dict[str, Any]] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_results: list[_Result] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    delay_seconds: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None


def is_message_row(row: object) -> bool:
    return isinstance(row, Mapping) and "role" in row and "conversation_id" in row and "turn" in row


def conversations(
    rows: Iterable[tuple[int, Any]], place: str, think_time: float
) -> Iterator[tuple[int, Any]]:
    """Yield each conversation as one row, with the number of its first. ``place`` names the file."""
    group: list[_Row] = []
    first = 0
    for number, value in rows:
        try:
            row = msgspec.convert(value, _Row, strict=False)
        except (msgspec.ValidationError, UnicodeEncodeError) as error:
            raise ConfigError(f"{place} {number}: {error}") from None
        if group and row.conversation_id != group[0].conversation_id:
            yield first, _conversation(group, think_time, f"{place} {first}")
            group = []
        if row.turn <= group[-1].turn if group else row.turn > 1:
            raise ConfigError(
                f"{place} {number}: turn {row.turn} does not follow the row above; sort the rows by "
                "conversation_id and turn"
            )
        first = first if group else number
        group.append(row)
    yield first, _conversation(group, think_time, f"{place} {first}")


def _conversation(rows: list[_Row], think_time: float, where: str) -> DatasetRow:
    history: list[Message] = [{"role": "system", "content": rows[0].system}] if rows[0].system else []
    turns: list[dict[str, Any]] = []
    replies: list[str | None] = []
    tools = None
    for row, following in zip(rows, [*rows[1:], None], strict=True):
        history, tools = [*history, *_messages(row)], row.tools or tools
        if row.role != "assistant" and (following is None or following.role == "assistant"):
            pause = think_time if row.delay_seconds is None else row.delay_seconds
            turns.append({"messages": history, "tools": tools, "think_time": pause if turns else 0.0})
            replies.append(recorded_reply(_messages(following)[0]) if following else None)
    try:
        if not turns:
            raise ConfigError("this conversation has no user message")
        later = [Request(**turn, send_history=False) for turn in turns[1:]]
        return DatasetRow(Request(**turns[0], follow_ups=later), replies)
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def _messages(row: _Row) -> list[Message]:
    if row.tool_results:
        return [
            {"role": "tool", "tool_call_id": r.tool_call_id, "content": r.content} for r in row.tool_results
        ]
    optional = {name: getattr(row, name) for name in ("reasoning_content", "tool_calls", "tool_call_id")}
    return [{"role": row.role, "content": row.content or "", **{k: v for k, v in optional.items() if v}}]
