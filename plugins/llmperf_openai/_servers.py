"""How each server's dialect differs from OpenAI's own."""

from attrs import frozen


@frozen(kw_only=True)
class Server:
    chat_limit: str = "max_tokens"
    """The chat field for the output length. Ollama and transformers ignore OpenAI's newer name."""
    ignore_eos: bool = False
    min_tokens: bool = False
    running_usage: bool = False
    """Usage in every chunk, which tells exactly how many tokens each held."""
    top_k: bool = False
    token_ids: bool = False


SERVERS = {
    "openai": Server(chat_limit="max_completion_tokens", token_ids=True),
    "llama.cpp": Server(ignore_eos=True, top_k=True, token_ids=True),
    "ollama": Server(),
    "sglang": Server(ignore_eos=True, min_tokens=True, running_usage=True, top_k=True, token_ids=True),
    "tensorrt-llm": Server(ignore_eos=True, min_tokens=True, running_usage=True, top_k=True, token_ids=True),
    "transformers": Server(),
    "vllm": Server(ignore_eos=True, min_tokens=True, running_usage=True, top_k=True, token_ids=True),
}
# Every server reads max_tokens, and OpenAI accepts it too, except for its reasoning models.
UNKNOWN = Server(token_ids=True)

# The prefixes keep the servers apart, so the page itself says which one it is.
METRIC_NAMES = {
    "vllm:num_requests_waiting": "waiting",
    "vllm:num_requests_running": "running",
    "vllm:kv_cache_usage_perc": "kv_cache_usage",
    "vllm:gpu_cache_usage_perc": "kv_cache_usage",
    "vllm:prefix_cache_hits_total": "cache_hits",
    "vllm:prefix_cache_queries_total": "cache_queries",
    "sglang:num_queue_reqs": "waiting",
    "sglang:num_running_reqs": "running",
    "sglang:token_usage": "kv_cache_usage",
    "sglang:cache_hit_rate": "cache_hit_rate",
    "llamacpp:requests_deferred": "waiting",
    "llamacpp:requests_processing": "running",
}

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
    "sglang:cached_tokens_total": "cache_hits",
    "sglang:prompt_tokens_total": "cache_queries",
    "llamacpp:requests_deferred": "waiting",
    "llamacpp:requests_processing": "running",
}
