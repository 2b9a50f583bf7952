"""Findings about the server's prefix cache."""

import json
from itertools import islice, takewhile

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.arrays import np
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan
from llmperf_sdk._core.results.findings.evidence import Evidence
from llmperf_sdk._core.results.record import RequestRecord

_TOLERANCE = 0.05
TEMPLATE_TOKENS = 100
"""The most tokens with which a chat template opens every prompt, where no tokenizer tells."""
_BLOCK_CHARS, _CHARS_A_TOKEN = 32, 4
_SAMPLE = 2000


def hit_rate(run: Evidence) -> Finding | None:
    if not (shares := _shares(run)):
        return None
    cached, intended, template = shares
    seen = f"{cached:.0%} of prompt tokens came from the server's cache"
    if cached > intended + template + _TOLERANCE:
        return Finding(
            "cache_hits",
            f"{seen}, where {intended:.0%} were shared on purpose."
            if intended
            else f"{seen}, which shortens ttft.",
            "Unless your prompts start alike in real use, use a new seed or more prompts, "
            "or turn the cache off.",
        )
    if cached < min(intended / 2, intended - _TOLERANCE):
        return Finding(
            "cache_misses",
            f"{seen}, although {intended:.0%} were shared on purpose.",
            "Check that the server's prefix cache is on and large enough, and the routing to replicas.",
        )
    return None


def _shares(run: Evidence) -> tuple[float, float, float] | None:
    """Return the shares of prompt tokens that were cached, shared on purpose, and the chat template's."""
    told = run.ok[not_nan(run.ok.cached_tokens)]
    if not (total := float(np.nansum(told.prompt_tokens))):
        return None
    template = _template_tokens(run, told) * len(told)
    return told.cached_tokens.sum() / total, np.nansum(told.intended_cached_tokens) / total, template / total


def _template_tokens(run: Evidence, told: Columns) -> float:
    """Return the cached tokens of each prompt that are a template's opening, as they would be in real use."""
    beyond_intended = float(np.median(told.cached_tokens - fill_nan(told.intended_cached_tokens, 0)))
    known = (run.settings.tokenizer or {}).get("template_tokens")
    if isinstance(known, int) and run.settings.workload.get("count") != "server":
        of_text = told.server_prompt_tokens - fill_nan(told.image_tokens, 0)
        added = float(np.median(fill_nan(of_text - told.requested_prompt_tokens, 0)))
        return max(0, min(beyond_intended, known + max(added, 0)))
    uncached = float(np.median(told.prompt_tokens - told.cached_tokens))
    return beyond_intended if 0 < beyond_intended <= TEMPLATE_TOKENS and uncached >= 8 else 0


def hits_are_from_repeats(run: Evidence) -> bool:
    """Tell whether more was cached than the openings that different prompts of this run have in common."""
    cached, intended, template = _shares(run) or (0, 0, 0)
    seen, shared, whole = set[int](), 0, 0
    for record in islice(run.records, _SAMPLE):
        text = _text_of(record)
        keys, key = [], 0
        for start in range(0, len(text), _BLOCK_CHARS):
            keys.append(key := hash((key, text[start : start + _BLOCK_CHARS])))
        if not record.repeated_prompt:
            shared += len(list(takewhile(seen.__contains__, keys)))
        seen.update(keys)
        whole += len(keys)
    return cached > max(intended, shared / max(whole, 1)) + template + 2 * _TOLERANCE


def _text_of(record: RequestRecord) -> str:
    return record.prompt or json.dumps(record.messages or record.prompt_ids)


def repeated_prompts(run: Evidence) -> Finding | None:
    repeats = int(run.due.repeated_prompt.sum())
    if not repeats or run.settings.backend.get("cache") is False:
        return None
    return Finding(
        "repeated_prompts",
        f"{repeats} of {len(run.records)} prompts repeat another, so the server's cache may have answered.",
        "Supply more prompts or longer ones, send fewer requests, or turn the cache off.",
    )


def repeats_may_have_hit(run: Evidence) -> bool:
    """Tell whether many long prompts were repeated, on a server that does not say what it had cached."""
    ok = run.ok
    tokens = ok.prompt_tokens
    if np.isnan(tokens).any():
        chars = np.median([len(_text_of(record)) for record in islice(run.records, _SAMPLE)])
        tokens = fill_nan(tokens, float(chars) / _CHARS_A_TOKEN)
    doubtful = (ok.repeated_prompt == 1) & np.isnan(ok.cached_tokens) & (tokens > TEMPLATE_TOKENS)
    return bool(doubtful.sum() > _TOLERANCE * len(ok))
