"""Builds TGI's request bodies. What TGI would refuse is refused here, before any traffic."""

import re
from collections.abc import Mapping
from typing import Any

import llmperf_sdk as lp
from llmperf_sdk.types import BaseConstraint

# Not re.escape: it escapes spaces and more, which not every regex engine allows.
_METACHARACTER = re.compile(r"[\\.+*?()|\[\]{}^$]")


def native(request: lp.Request, *, best_of: int, stream: bool) -> dict[str, Any]:
    if not request.prompt:
        raise lp.ConfigError("TGI refuses an empty prompt")
    top_k = request.top_k if (request.top_k or 0) > 0 else None
    # A temperature of 0 is refused, and top_k would turn sampling back on.
    samples = request.temperature != 0 and bool(request.temperature or request.top_p or top_k)
    if best_of > 1 and (not samples or request.seed is not None):
        raise lp.ConfigError("best_of needs a temperature above 0, and no seed")
    parameters = {
        "max_new_tokens": request.output_tokens,
        "details": True,
        "decoder_input_details": request.token_detail and not stream,
        "return_full_text": False,
        "do_sample": samples,
        "temperature": request.temperature or None,
        "top_k": top_k if samples else None,
        "best_of": best_of if best_of > 1 else None,
        "grammar": _grammar(request.constraint),
        "adapter_id": request.model,
        **_common(request),
    }
    return {"inputs": request.prompt, "parameters": _without_none(parameters)}


def chat(request: lp.Request, *, model: str | None, stream: bool) -> dict[str, Any]:
    if request.tools and request.constraint:
        raise lp.ConfigError("TGI takes tools or a constraint, not both")
    return {
        "model": model or "tgi",
        "messages": request.messages or [{"role": "user", "content": request.prompt}],
        "max_tokens": request.output_tokens,
        "stream": stream,
        "stream_options": {"include_usage": True} if stream else None,
        "temperature": request.temperature,
        "logprobs": request.token_detail or None,
        "tools": [_tool(tool) for tool in request.tools or ()] or None,
        "response_format": _grammar(request.constraint),
        **_common(request),
    }


def _common(request: lp.Request) -> dict[str, Any]:
    top_p, seed = request.top_p, request.seed
    if top_p is not None and not 0 < top_p <= 1:
        raise lp.ConfigError(f"TGI takes a top_p above 0 and up to 1, not {top_p}")
    if seed is not None and not (isinstance(seed, int) and 0 <= seed < 2**64):
        raise lp.ConfigError(f"TGI takes a seed from 0 to 2**64 - 1, not {seed!r}")
    # A top_p of 1 is refused, and any other would turn a greedy request into a sampled one.
    needless = top_p == 1 or request.temperature == 0
    return {"top_p": None if needless else top_p, "seed": seed, "stop": request.stop or None}


def _grammar(constraint: BaseConstraint | None) -> dict[str, Any] | None:
    if constraint is None:
        return None
    if constraint.json_schema is not None:
        if "properties" not in constraint.json_schema:
            raise lp.ConfigError('TGI takes only a JSON schema with "properties" at its top level')
        return {"type": "json", "value": constraint.json_schema}
    if constraint.choice is not None:
        choices = "|".join(_METACHARACTER.sub(r"\\\g<0>", choice) for choice in constraint.choice)
        return {"type": "regex", "value": f"({choices})"}
    return {"type": "regex", "value": constraint.regex}


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    """Return a tool in TGI's form. Its spec calls the schema "arguments", and requires it."""
    function = tool.get("function") if isinstance(tool, Mapping) else None
    if not isinstance(function, Mapping) or "name" not in function:
        raise lp.ConfigError('TGI takes only tools with a "function" that has a "name"')
    schema = function.get("parameters") or function.get("arguments") or {"type": "object", "properties": {}}
    defined = {"name": function["name"], "description": function.get("description"), "arguments": schema}
    return {"type": "function", "function": _without_none(defined)}


def _without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
