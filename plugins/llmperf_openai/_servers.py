"""How each server's dialect differs from OpenAI's own."""

from collections.abc import Mapping
from typing import Any, Literal

from attrs import evolve, field, frozen

from llmperf_openai import _constraints as as_

_SCHEMA_ONLY = {"json_schema": as_.response_format}


@frozen(kw_only=True)
class Dialect:
    """The fields and features that one route of one server accepts."""

    limit: str = "max_tokens"
    """The field for the output length. Ollama and transformers ignore OpenAI's newer name for chat."""
    settings: tuple[str, ...] = ("temperature", "top_p", "seed", "stop")
    no_top_k: int | None = None
    """The one of 0 and -1 that turns top-k off, where the other is refused."""
    ignore_eos: bool = False
    min_tokens: bool = False
    generation_config: bool = False
    running_usage: bool = False
    """Usage in every chunk, which tells exactly how many tokens each held."""
    token_ids: bool = False
    logprobs: bool = True
    return_token_ids: bool = False
    rewrites_tools: bool = False
    """The chat template gets each tool in the form of ``as_rewritten``, and not as it was sent."""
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
    rewrites_tools=True,
    cache_field="cache_salt",
    constraints=_SCHEMA_ONLY | dict.fromkeys(("regex", "choice", "grammar"), as_.structured_outputs),
)
_SGLANG = evolve(
    _ENGINE,
    no_top_k=-1,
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


_RERANK = Dialect(settings=(), logprobs=False)
_POOLING = {"embeddings": evolve(_RERANK, token_ids=True), "rerank": _RERANK}


def _routes(chat: Dialect, completions: Dialect, responses: Dialect) -> dict[str, Dialect]:
    return {"chat": chat, "completions": completions, "responses": responses, **_POOLING}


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
    "tensorrt-llm": _routes(
        evolve(_ENGINE, no_top_k=0), evolve(_ENGINE, no_top_k=0, logprobs=False), _PLAIN_RESPONSES
    ),
    "transformers": _routes(_TRANSFORMERS, _TRANSFORMERS, evolve(_PLAIN_RESPONSES, constraints={})),
    "vllm": _routes(
        _VLLM, _VLLM, evolve(_RESPONSES, settings=_ENGINE.settings, ignore_eos=True, cache_field="cache_salt")
    ),
}
# Every server reads max_tokens, and OpenAI accepts it too, except for its reasoning models.
UNKNOWN = _routes(_CHAT, _COMPLETIONS, _RESPONSES)


def at_least(plain: Dialect, found: Dialect) -> Dialect:
    """Return a dialect that was found by asking. It refuses nothing that would be sent without asking."""
    return evolve(
        found,
        token_ids=plain.token_ids or found.token_ids,
        logprobs=plain.logprobs or found.logprobs,
        constraints={**plain.constraints, **found.constraints},
    )


def as_rewritten(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a tool as vLLM shows it to the model: its known fields in order, and null for a missing one."""
    if not isinstance(given := tool.get("function"), Mapping):
        return tool
    function = {name: given.get(name) for name in ("name", "description", "parameters")}
    function |= {name: given[name] for name in ("strict", "defer_loading") if given.get(name) is not None}
    return {"type": "function", "function": function}


# The prefixes keep the servers apart, so the metrics page itself says which one it is.
METRIC_NAMES = {
    "vllm:num_requests_waiting": "waiting",
    "vllm:num_requests_running": "running",
    "vllm:kv_cache_usage_perc": "kv_cache_usage",
    "vllm:gpu_cache_usage_perc": "kv_cache_usage",  # its former name
    "vllm:prefix_cache_hits_total": "cache_hits",
    "vllm:prefix_cache_queries_total": "cache_queries",
    "vllm:num_preemptions_total": "preemptions",
    "vllm:spec_decode_num_draft_tokens_total": "draft_tokens",
    "vllm:spec_decode_num_accepted_tokens_total": "accepted_tokens",
    "sglang:num_retracted_requests_total": "preemptions",
    "sglang:spec_accept_rate": "acceptance_rate",
    "sglang:num_queue_reqs": "waiting",
    "sglang:num_running_reqs": "running",
    "sglang:token_usage": "kv_cache_usage",
    "sglang:cache_hit_rate": "cache_hit_rate",
    "llamacpp:requests_deferred": "waiting",
    "llamacpp:requests_processing": "running",
    "llamacpp:spec_decode_num_draft_tokens_total": "draft_tokens",
    "llamacpp:spec_decode_num_accepted_tokens_total": "accepted_tokens",
}
