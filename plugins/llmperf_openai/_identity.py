"""Tells which kind of server is behind a URL, and what it says of itself."""

import re
from typing import Any
from urllib.parse import urlsplit

from llmperf_sdk.http import Asking, Route, ServerInfo

_APIS = ("chat", "completions", "embeddings", "responses")
_BY_OWNER = {
    "vllm": "vllm",
    "sglang": "sglang",
    "llamacpp": "llama.cpp",
    "tensorrt_llm": "tensorrt-llm",
    "library": "ollama",
}
_PROVIDERS = re.compile(
    r"(.+\.)?(openai\.com|azure\.com|anthropic\.com|together\.(ai|xyz)|groq\.com|fireworks\.ai|openrouter\.ai"
    r"|deepseek\.com|mistral\.ai|x\.ai|cerebras\.ai|deepinfra\.com|sambanova\.ai|perplexity\.ai|cohere\.(ai|com)"
    r"|googleapis\.com|api\.nvidia\.com|router\.huggingface\.co|bedrock[\w.-]+\.(amazonaws\.com|api\.aws))\.?"
)


def is_provider(url: str) -> bool:
    """Tell whether this is a provider's own API, which takes no self-hosted server's fields."""
    host = urlsplit(url).hostname or ""
    return bool(_PROVIDERS.fullmatch(host)) and not host.endswith(".cloudapp.azure.com")  # anyone's machine


def server_of(listing: Any, model: str | None) -> str | None:
    """Return the server that owns this model, or all models if it is not listed. None if that is unknown."""
    owners = {str(entry.get("owned_by")) for entry in _entries_for(listing, model)}
    return _BY_OWNER.get(owners.pop()) if len(owners) == 1 else None


def context_of(listing: Any, model: str | None) -> int | None:
    """Return the model's context length, if the listing tells."""
    lengths = set()
    for entry in _entries_for(listing, model):
        meta = entry["meta"] if isinstance(entry.get("meta"), dict) else {}  # llama.cpp's
        if type(length := entry.get("max_model_len") or meta.get("n_ctx")) is int and length > 0:
            lengths.add(length)
    return lengths.pop() if len(lengths) == 1 else None


def find_route(url: str) -> Asking[Route | None]:
    """Return the route at which there is a list of models: the URL as it is, or else with /v1."""
    has_version = urlsplit(url).path.rstrip("/").endswith("/v1")
    for path in ("/v1",) if has_version else ("", "/v1"):
        listing = yield f"{path}/models"
        if isinstance(listing, list) or (isinstance(listing, dict) and "data" in listing):
            if has_version:
                return Route(apis=_APIS)
            server = server_of(listing, None)
            if server == "llama.cpp":  # outside /v1, its embeddings have another form
                return Route(path="/v1", apis=_APIS)
            # Through this API, Ollama cuts a long prompt without a word.
            return Route(path=path, apis=_APIS, better_backend="ollama" if server == "ollama" else None)
    return None


def read_server_info(url: str, model: str | None) -> Asking[ServerInfo]:
    if is_provider(url):
        return ServerInfo(model_names=[model])
    listing = yield "/v1/models" if urlsplit(url).path.rstrip("/").endswith("/v1") else "/models"
    entry = next(iter(_entries_for(listing, model)), {})
    kind, context = server_of(listing, model), context_of(listing, model)
    paths = {"vllm": "/version", "sglang": "/server_info", "llama.cpp": "/props", "ollama": "/api/version"}
    answer = yield paths.get(kind or "", "/info")
    facts = answer if isinstance(answer, dict) else {}
    if kind is None and "router" in facts:
        kind, context = "tgi", facts.get("max_total_tokens")
    if isinstance(settings := facts.get("default_generation_settings"), dict):
        context = settings.get("n_ctx")
    return ServerInfo(
        kind=kind,
        version=(facts.get("build_info") or facts.get("version")) if kind else None,
        slots=facts.get("total_slots") or facts.get("max_running_requests"),
        context_tokens=context,
        model_names=[facts.get("tokenizer_path"), entry.get("root"), model or entry.get("id")],
    )


def _entries_for(listing: Any, model: str | None) -> list[dict[str, Any]]:
    entries = listing.get("data") if isinstance(listing, dict) else listing
    models = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    return [entry for entry in models if entry.get("id") == model] or models
