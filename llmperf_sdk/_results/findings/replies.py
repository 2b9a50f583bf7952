"""Findings about the lengths and content of prompts and replies."""

from collections.abc import Iterator

import numpy as np

from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.columns import either, known
from llmperf_sdk._results.findings.evidence import Evidence


def output_lengths(run: Evidence) -> Iterator[Finding]:
    # A tokenizer's count of generated text can differ from the model's own, so "length" is taken on trust.
    ok = run.ok
    got, asked = either(ok.server_output_tokens, ok.output_tokens), ok.requested_output_tokens
    exact, total = known(ok.server_output_tokens), known(got + asked).sum()
    short = (got < asked) & ok.has("conformance", None) & (exact | ~ok.has("finish_reason", "length"))
    if short.any():
        worst = np.flatnonzero(short)[np.argmin(got[short] / asked[short])]
        reason = ok.finish_reason[worst]
        yield Finding(
            "short_outputs",
            f"{short.sum()} of {total} outputs were shorter than asked, such as {got[worst]:.0f} tokens of "
            f"{asked[worst]:.0f} (finish reason: {reason}).",
            "The server ran out of context: shorten the request, or enlarge the context."
            if reason == "length"
            else 'Force the length: name the server (server="vllm", "sglang", "llama.cpp", ...), or set '
            "ignore_eos in extra_body, and use no stop sequences. Where that cannot be done, compare tpot.",
        )
    if (long := exact & (got > asked)).any():
        yield Finding(
            "long_outputs",
            f"{long.sum()} of {total} outputs were longer than asked, such as {got[long][0]:.0f} tokens for "
            f"{asked[long][0]:.0f}.",
            'The server ignored the limit. Name it (server="ollama", ...), to send the field it reads.',
        )


def constraints(run: Evidence) -> Iterator[Finding]:
    counts = run.summary.conformance
    for outcome, code, what, remedy in (
        (
            "violates",
            "violated",
            "break it",
            "The server may ignore this kind: name the server, or use another.",
        ),
        ("cut", "cut", "were cut by a limit before they met it", "Ask for more output tokens."),
        ("unchecked", "unchecked", "could not be checked", "Simplify it, and use no outside references."),
    ):
        if outcome in counts:
            message = f"{counts[outcome]} of {sum(counts.values())} replies under a constraint {what}."
            yield Finding(f"constraint_{code}", message, remedy)


def no_output(run: Evidence) -> Finding | None:
    empty = (~known(run.ok.latency) & known(run.ok.sent_at)).sum()
    if not empty:
        return None
    return Finding(
        "no_output",
        f"{empty} replies ended properly but showed no output, so they have no latency.",
        "Ask for more tokens: hidden reasoning or an immediate end token may have used them all.",
    )


def not_streamed(run: Evidence) -> Finding | None:
    if run.settings.backend.get("stream") is False:
        return None
    ok = run.ok
    together = (ok.chunks >= 4) & (ok.latency == ok.ttft) & (ok.client_lag == 0)
    at_once = (known(ok.latency) & (~known(ok.ttft) | together)).sum()
    if at_once * 2 <= run.summary.succeeded:
        return None
    return Finding(
        "not_streamed",
        f"{at_once} replies arrived all at once, so their first token and time per token say nothing.",
        "Turn off buffering in the server or in a proxy before it, or read latency alone.",
    )


def unknown_counts(run: Evidence) -> Finding | None:
    unknown = (~known(run.ok.output_tokens)).sum()
    if not unknown:
        return None
    return Finding(
        "unknown_counts",
        f"Neither the server nor a tokenizer counted the output of {unknown} replies, so tpot and token "
        "throughput are unknown.",
        "Name a tokenizer (recount, or --tokenizer), which needs the replies' text."
        if run.settings.tool or run.settings.recounted
        else "Give the workload a `tokenizer` attribute, or have the server report usage.",
    )


def prompt_count(run: Evidence) -> Finding | None:
    pairs = run.ok[known(run.ok.requested_prompt_tokens + run.ok.server_prompt_tokens)]
    extra = pairs.server_prompt_tokens - pairs.requested_prompt_tokens
    # A bare-text count leaves out the template, which adds about the same to every prompt.
    bare = run.settings.workload.get("count") == "text"
    if not extra.any() or (bare and extra.min() >= 0 and np.ptp(extra) <= 2):
        return None
    worst = np.argmax(abs(extra))
    asked, seen = int(pairs.requested_prompt_tokens[worst]), int(pairs.server_prompt_tokens[worst])
    return Finding(
        "prompt_count_differs",
        f"The server counted {np.count_nonzero(extra)} of {len(pairs)} prompts differently, such as "
        f"{seen} tokens for {asked}.",
        'Use the model\'s own tokenizer, and count="server" to allow for what the server adds. '
        "A much lower count means that the server cut the prompt short.",
    )


def cache(run: Evidence) -> Finding | None:
    told = run.ok[known(run.ok.cached_tokens)]
    if not (total := np.nansum(either(told.server_prompt_tokens, told.prompt_tokens))):
        return None
    cached, intended = told.cached_tokens.sum() / total, np.nansum(told.intended_cached_tokens) / total
    seen = f"{cached:.0%} of prompt tokens came from the server's cache"
    if cached > intended + 0.05:
        return Finding(
            "cache_hits",
            f"{seen}, where {intended:.0%} were shared on purpose."
            if intended
            else f"{seen}, which shortens ttft.",
            "Use a new seed, or turn the cache off. A chat template's opening is shared by every prompt: "
            "longer prompts make it matter less.",
        )
    if cached < min(intended / 2, intended - 0.05):
        return Finding(
            "cache_misses",
            f"{seen}, although {intended:.0%} were shared on purpose.",
            "Check that the server's prefix cache is on and large enough, and the routing to replicas.",
        )
    return None


def repeated_prompts(run: Evidence) -> Finding | None:
    repeats = int(run.due.repeated_prompt.sum())
    if not repeats:
        return None
    return Finding(
        "repeated_prompts",
        f"{repeats} of {len(run.records)} prompts repeat another, so the server's cache may have answered.",
        "Supply more prompts or longer ones, send fewer requests, or turn the cache off.",
    )
