"""Reads Gemini's replies. Each event is a whole response, and only a finish reason marks the end."""

import secrets
from collections.abc import Callable
from typing import Any

import msgspec

import llmperf_sdk as lp
from llmperf_gemini._contents import SIGNATURE_MARK

_BLOCKED = "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR".split()
_REASONS = {"STOP": "stop", "MAX_TOKENS": "length", **dict.fromkeys(_BLOCKED, "content_filter")}
_FAULTS = ("UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE")  # and any MALFORMED


class _Camel(msgspec.Struct, rename="camel", gc=False):
    pass


class _Call(_Camel):
    id: str | None = None
    name: str = ""
    args: Any = None


class _Part(_Camel):
    text: str | None = None
    thought: bool | None = None
    function_call: _Call | None = None
    thought_signature: str | None = None


class _Content(_Camel):
    parts: list[_Part] | None = None


class _Candidate(_Camel):
    content: _Content | None = None
    finish_reason: str | None = None


class _Usage(_Camel):
    """A count of zero may be left out."""

    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0
    traffic_type: str | None = None


class _Feedback(_Camel):
    block_reason: str | None = None


class _Response(_Camel):
    response_id: str | None = None
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: _Feedback | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Response | list[_Response]).decode


def read(data: bytes, reply: lp.Reply, error_message: Callable[[Any], str]) -> None:
    found = _decode(data)
    for response in found if isinstance(found, list) else [found]:
        if error := response.error:
            code = error.get("code") if isinstance(error, dict) else None
            status = code if type(code) is int and 400 <= code < 600 else None
            return reply.fail(
                error_message(error), kind="server", http_status=status, rate_limited=status == 503
            )
        if response.prompt_feedback and (reason := response.prompt_feedback.block_reason):
            return reply.fail(f"the prompt was blocked: {reason}")
        reply.response_id = response.response_id or reply.response_id
        candidate = (response.candidates or [_Candidate()])[0]
        for part in (candidate.content.parts or ()) if candidate.content else ():
            _report(part, reply)
        if response.usage_metadata:
            _report_counts(response.usage_metadata, reply)
        if candidate.finish_reason in _FAULTS:
            return reply.fail(f"the model gave up (finish reason: {candidate.finish_reason})")
        if (reason := candidate.finish_reason) and reason != "FINISH_REASON_UNSPECIFIED":
            reply.finish("tool_calls" if reason == "STOP" and reply.state else _REASONS.get(reason, reason))


def _report(part: _Part, reply: lp.Reply) -> None:
    if call := part.function_call:
        calls, call_id = reply.state or 0, call.id or secrets.token_hex(5)
        if part.thought_signature:  # a later turn must send it back, and its history keeps only the id
            call_id += SIGNATURE_MARK + part.thought_signature
        reply.tool_call(
            name=call.name, arguments=msgspec.json.encode(call.args or {}).decode(), index=calls, id=call_id
        )
        reply.state = calls + 1
    elif part.text:
        (reply.reasoning if part.thought else reply.text)(part.text)


def _report_counts(usage: _Usage, reply: lp.Reply) -> None:
    if usage.traffic_type:
        reply.note(traffic_type=usage.traffic_type)
    if usage.prompt_token_count:
        prompt = usage.prompt_token_count + usage.tool_use_prompt_token_count
        reply.usage(prompt_tokens=prompt, cached_tokens=usage.cached_content_token_count)
    if output := usage.candidates_token_count + usage.thoughts_token_count:
        reply.usage(output_tokens=output, reasoning_tokens=usage.thoughts_token_count)
