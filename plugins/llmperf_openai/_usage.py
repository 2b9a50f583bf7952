"""Reads token counts and times, wherever a provider puts them in its usage."""

import msgspec

import llmperf_sdk as lp
from llmperf_openai import _timings


class _Details(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    reasoning_tokens: int | None = None  # SGLang
    cached_tokens: int | None = None  # Together
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    queue_time: object = None  # Groq
    prompt_time: object = None
    completion_time: object = None
    total_time: object = None


_NO_DETAILS = _Details()


def read(usage: Usage, reply: lp.Reply) -> None:
    prompt, output = usage.prompt_tokens or None, usage.completion_tokens
    if not (prompt or output):  # Ollama fills in zeros until the end
        return
    of_prompt = usage.prompt_tokens_details or _NO_DETAILS
    cached = _first(of_prompt.cached_tokens, usage.cached_tokens, usage.prompt_cache_hit_tokens)
    reasoning = _first(
        (usage.completion_tokens_details or _NO_DETAILS).reasoning_tokens, usage.reasoning_tokens
    )
    if prompt and output is not None and (beside := (usage.total_tokens or 0) - prompt - output) > 0:
        # Some gateways count the cache beside the prompt. Grok and Gemini count reasoning beside the answer.
        if beside != reasoning and beside == (cached or 0) + (of_prompt.cache_write_tokens or 0):
            prompt += beside
        else:
            output, reasoning = output + min(reasoning or beside, beside), reasoning or beside
    reply.usage(prompt_tokens=prompt, output_tokens=output, cached_tokens=cached, reasoning_tokens=reasoning)
    if usage.completion_time is not None:
        _timings.read_seconds(msgspec.structs.asdict(usage), reply)


def _first(*counts: int | None) -> int | None:
    return next((count for count in counts if count is not None), None)
