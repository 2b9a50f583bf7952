"""Findings about the lengths and content of prompts and replies."""

from collections.abc import Iterator

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.arrays import BoolArray, FloatArray, np
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan
from llmperf_sdk._core.results.findings.cache import TEMPLATE_TOKENS
from llmperf_sdk._core.results.findings.evidence import Evidence
from llmperf_sdk._core.results.output import BLOCK_TOKENS
from llmperf_sdk._core.results.pace import FLUSH_SHARE

_FEWEST_AT_A_LIMIT = 3


def output_lengths(run: Evidence) -> Iterator[Finding]:
    # A tokenizer's count of generated text can differ from the model's own, so "length" is taken on trust.
    ok = run.ok
    got, asked = fill_nan(ok.server_output_tokens, ok.output_tokens), ok.requested_output_tokens
    exact, total = not_nan(ok.server_output_tokens), not_nan(got + asked).sum()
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
            else "This server did not force the length. Name it if it can (server=), or set ignore_eos in "
            "extra_body, and use no stop sequences. Where that cannot be done, ask for fewer tokens.",
        )
    if (long := exact & (got > asked)).any():
        yield Finding(
            "long_outputs",
            f"{long.sum()} of {total} outputs were longer than asked, such as {got[long][0]:.0f} tokens for "
            f"{asked[long][0]:.0f}.",
            f"The server rounds up to blocks of {BLOCK_TOKENS} tokens: ask for a multiple of that."
            if not (got[long] % BLOCK_TOKENS).any()
            else 'The server ignored the limit. Name it (server="ollama", ...), to send the field it reads.',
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
    empty = (~not_nan(run.ok.latency) & not_nan(run.ok.sent_at)).sum()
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
    at_once = (not_nan(ok.latency) & (~not_nan(ok.ttft) | _came_at_once(ok))).sum()
    if at_once * 2 <= run.summary.succeeded:
        return None
    return Finding(
        "not_streamed",
        f"{at_once} replies arrived all at once, so their time per token is unknown.",
        "Turn off buffering in the server or in a proxy before it, or read latency alone.",
    )


def _came_at_once(ok: Columns) -> BoolArray:
    several = np.maximum(ok.chunks, ok.shown_tokens - fill_nan(ok.reasoning_tokens, 0)) >= 4
    return np.asarray(
        several & np.isnan(ok.tpot) & (ok.latency - ok.ttft <= FLUSH_SHARE * ok.ttft) & (ok.client_lag == 0)
    )


def tpot_unknown(run: Evidence) -> Finding | None:
    ok = run.ok
    unplaced = np.isnan(ok.tpot) & not_nan(ok.output_tokens) & (ok.latency - ok.ttft > FLUSH_SHARE * ok.ttft)
    if unplaced.sum() * 10 <= len(ok):
        return None
    return Finding(
        "tpot_unknown",
        f"Nothing shows when the tokens of {unplaced.sum()} of {len(ok)} replies were made, "
        "so they have no tpot.",
        "Name the model's own tokenizer. If the server counts tokens that it does not show, read chunk_gap. "
        "If it is so fast that it looks like a buffer, ask for longer replies.",
    )


def outputs_differ_much(run: Evidence) -> bool:
    """Tell whether outputs were shorter or longer than asked by enough to move the figures."""
    got, asked = fill_nan(run.ok.server_output_tokens, run.ok.output_tokens), run.ok.requested_output_tokens
    both = not_nan(got + asked)
    return bool(abs(got[both].sum() - asked[both].sum()) > 0.03 * asked[both].sum())


def prompts_were_cut(run: Evidence) -> bool:
    return bool(was_prompt_cut(run.ok).mean() > 0.01)


def was_prompt_cut(records: Columns) -> BoolArray:
    """Return where the server saw less of the prompt than another tokenizer or template would explain."""
    return looks_cut(records.server_prompt_tokens, records.requested_prompt_tokens)


def looks_cut(seen: FloatArray, sent: FloatArray) -> BoolArray:
    """Return the same for any two counts of the same prompts."""
    is_short = sent - seen > np.maximum(TEMPLATE_TOKENS, 0.03 * sent)
    # Another vocabulary would count each prompt differently, and a limit cuts all to one length.
    ends_at_limit = is_short & (seen == np.nanmax(seen, initial=0))
    is_limit = ends_at_limit.sum() >= max(_FEWEST_AT_A_LIMIT, 0.9 * is_short.sum())
    return np.asarray((seen < 0.8 * sent) | (ends_at_limit & is_limit))


def unknown_counts(run: Evidence) -> Finding | None:
    unknown = (~not_nan(run.ok.output_tokens)).sum()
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


def _is_estimated(run: Evidence) -> bool:
    return "server_scale" in (run.settings.tokenizer or {})


def prompts_approximate(run: Evidence) -> Finding | None:
    pairs = run.ok[not_nan(run.ok.requested_prompt_tokens + run.ok.server_prompt_tokens)]
    if not (_is_estimated(run) and pairs):
        return None
    off = pairs.server_prompt_tokens / np.maximum(pairs.requested_prompt_tokens, 1) - 1
    return Finding(
        "prompts_approximate",
        "No tokenizer was found that counts as the server does, so prompt lengths are approximate: by the "
        f"server's counts, from {off.min():+.1%} to {off.max():+.1%} of what was asked.",
        "For exact lengths, name the model's tokenizer (--tokenizer).",
    )


def prompt_count(run: Evidence) -> Finding | None:
    pairs = run.ok[not_nan(run.ok.requested_prompt_tokens + run.ok.server_prompt_tokens)]
    extra = pairs.server_prompt_tokens - pairs.requested_prompt_tokens - fill_nan(pairs.image_tokens, 0)
    # A bare-text count leaves out the template, which adds about the same to every prompt.
    bare = run.settings.workload.get("count") == "text"
    if _is_estimated(run) and not prompts_were_cut(run):
        return None
    if not extra.any() or (bare and extra.min() >= 0 and np.ptp(extra / fill_nan(pairs.inputs, 1)) <= 2):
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
