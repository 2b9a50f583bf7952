"""How each server's dialect differs from OpenAI's own."""

from collections.abc import Mapping
from typing import Literal

from attrs import evolve, field, frozen

from llmperf_openai import _constraints as as_

_SCHEMA_ONLY = {"json_schema": as_.response_format}


@frozen(kw_only=True)
class Dialect:
    """What one route of one server takes."""

    limit: str = "max_tokens"
    """The field for the output length. Ollama and transformers ignore OpenAI's newer name for chat."""
    settings: tuple[str, ...] = ("temperature", "top_p", "seed", "stop")
    ignore_eos: bool = False
    min_tokens: bool = False
    generation_config: bool = False
    running_usage: bool = False
    """Usage in every chunk, which tells exactly how many tokens each held."""
    token_ids: bool = False
    logprobs: bool = True
    return_token_ids: bool = False
    cache_field: Literal["cache_salt", "cache_prompt"] | None = None
    constraints: Mapping[str, as_.Translation] = field(factory=dict)


_CHAT = Dialect(constraints=_SCHEMA_ONLY)
_COMPLETIONS = Dialect(token_ids=True)
_RESPONSES = Dialect(
    limit="max_output_tokens", settings=("temperature", "top_p"), constraints={"json_schema": as_.text_format}
)
_PLAIN_RESPONSES = evolve(_RESPONSES, logprobs=False)

_ENGINE = Dialect(
    settings=(*_CHAT.settings, "top_k"), ignore_eos=True, min_tokens=True, running_usage=True, token_ids=True
)
_VLLM = evolve(
    _ENGINE,
    return_token_ids=True,
    cache_field="cache_salt",
    constraints=_SCHEMA_ONLY | dict.fromkeys(("regex", "choice", "grammar"), as_.structured_outputs),
)
_SGLANG = evolve(
    _ENGINE,
    cache_field="cache_salt",
    constraints=_SCHEMA_ONLY | {"regex": as_.regex, "choice": as_.regex, "grammar": as_.ebnf},
)
_LLAMA = evolve(
    _ENGINE,
    min_tokens=False,
    running_usage=False,
    cache_field="cache_prompt",
    constraints=_SCHEMA_ONLY | {"choice": as_.grammar, "grammar": as_.grammar},
)
_TRANSFORMERS = Dialect(generation_config=True, logprobs=False)


def _routes(chat: Dialect, completions: Dialect, responses: Dialect) -> dict[str, Dialect]:
    return {"chat": chat, "completions": completions, "responses": responses}


SERVERS = {
    "openai": _routes(evolve(_CHAT, limit="max_completion_tokens"), _COMPLETIONS, _RESPONSES),
    "llama.cpp": _routes(
        _LLAMA,
        evolve(_LLAMA, constraints={**_LLAMA.constraints, "json_schema": as_.schema_object}),
        # It hands the body on to its chat route, and does not read text.format.
        evolve(_LLAMA, limit=_RESPONSES.limit, logprobs=False),
    ),
    "ollama": _routes(_CHAT, Dialect(logprobs=False), _PLAIN_RESPONSES),
    "sglang": _routes(
        _SGLANG,
        evolve(_SGLANG, constraints={**_SGLANG.constraints, "json_schema": as_.schema_text}),
        _PLAIN_RESPONSES,
    ),
    "tensorrt-llm": _routes(_ENGINE, evolve(_ENGINE, logprobs=False), _PLAIN_RESPONSES),
    "transformers": _routes(_TRANSFORMERS, _TRANSFORMERS, evolve(_PLAIN_RESPONSES, constraints={})),
    "vllm": _routes(_VLLM, _VLLM, evolve(_RESPONSES, ignore_eos=True, cache_field="cache_salt")),
}
# Every server reads max_tokens, and OpenAI accepts it too, except for its reasoning models.
UNKNOWN = _routes(_CHAT, _COMPLETIONS, _RESPONSES)

# The prefixes keep the servers apart, so the page itself says which one it is.
METRIC_NAMES = {
    "vllm:num_requests_waiting": "waiting",
    "vllm:num_requests_running": "running",
    "vllm:kv_cache_usage_perc": "kv_cache_usage",
    "vllm:gpu_cache_usage_perc": "kv_cache_usage",  # its former name
    "vllm:prefix_cache_hits_total": "cache_hits",
    "vllm:prefix_cache_queries_total": "cache_queries",
    "sglang:num_queue_reqs": "waiting",
    "sglang:num_running_reqs": "running",
    "sglang:token_usage": "kv_cache_usage",
    "sglang:cache_hit_rate": "cache_hit_rate",
    "llamacpp:requests_deferred": "waiting",
    "llamacpp:requests_processing": "running",
}
