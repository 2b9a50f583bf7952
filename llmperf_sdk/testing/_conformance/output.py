"""Checks the text and the token counts that a backend reports."""

import re
from collections.abc import Sequence
from itertools import pairwise

from llmperf_sdk._core.protocols import Tokenizer
from llmperf_sdk._core.request import Request
from llmperf_sdk._prompts.counting import PromptCounter
from llmperf_sdk.testing._conformance.probes import FILLER
from llmperf_sdk.testing._conformance.trial import Trial
from llmperf_sdk.testing._conformance.verdicts import require

STRIPPED = "the backend strips the spaces from its pieces; report each piece exactly as it came"
_PROSE_PIECE = re.compile(r"[\w,.;:!?'\"()*#-]+")
_REPORT_THE_SERVERS = "report the server's count for this request, or none"


def check_reply(trial: Trial, *, streaming: bool, limited: bool = True) -> None:
    """Check that a request succeeded, with pieces and counts that fit each other and, if asked, the limit."""
    record = trial.record
    require(trial.ok, f"a plain request failed: {record.error}")
    require(record.latency is not None, "the backend reported no output; call reply.text as it arrives")
    require(
        not streaming or record.ttft is not None,
        "the backend streams, but reported no chunks; set stream = False if replies come whole",
    )
    _check_pieces(trial.pieces)
    if (counted := record.server_output_tokens) is not None:
        require(
            len(record.chunk_times) <= counted,
            f"more chunks than tokens were reported: {len(record.chunk_times)} chunks, and output_tokens is "
            f"{counted}; report each piece once, and {_REPORT_THE_SERVERS}",
        )
        require(
            (words := len(trial.text.split())) <= 2 * counted,
            f"output_tokens is false: it is {counted} for {words} words; {_REPORT_THE_SERVERS}",
        )
        require(
            counted != trial.request.output_tokens
            or record.finish_reason in (None, "stop", "length", "tool_calls"),
            f'a reply that reaches output_tokens must finish with "length", not {record.finish_reason!r}',
        )
    if limited and trial.request.output_tokens and record.inputs is None:
        _check_limit(trial, trial.request.output_tokens)
    cached, prompt = record.cached_tokens, record.server_prompt_tokens
    require(not cached or cached <= (prompt or cached), "cached tokens must be a part of the prompt's")


def _check_pieces(pieces: Sequence[str]) -> None:
    if len(distinct := list(dict.fromkeys(pieces))) < 3:
        return
    require(
        not all(later.startswith(earlier) for earlier, later in pairwise(distinct)),
        "the backend reports cumulative text: each piece repeats all before it; report only what is new",
    )
    require(
        pieces[-1].strip() != "".join(pieces[:-1]).strip(),
        "the backend reports the whole text again after its pieces; leave out the service's final copy",
    )


def _check_limit(trial: Trial, limit: int) -> None:
    words, pieces = len(trial.text.split()), len(trial.pieces)
    # A token may hold two words, and a piece one letter, so either measure alone needs a wide margin.
    measure = words if words > 1 else pieces
    require(
        min(words, pieces) <= limit and measure <= 2 * limit,
        f"the backend ignores the output limit: {words} words came in {pieces} pieces, for "
        f"output_tokens={limit}; send request.output_tokens to the model, and report each piece once",
    )
    counted = trial.record.server_output_tokens or 0
    require(
        counted <= limit,
        f"output_tokens was not sent, or its count is false: {counted} tokens were reported for a limit of "
        f"{limit}; send request.output_tokens, and {_REPORT_THE_SERVERS}",
    )


def check_spaces(trials: Sequence[Trial]) -> None:
    """Check that words come with their spaces. Symbols, or a script that has none, show nothing."""
    pieces = [piece for trial in trials if len(trial.pieces) > 1 for piece in trial.pieces]
    require(
        sum(piece[0] in "▁Ġ" for piece in pieces) <= len(pieces) / 3,
        "the backend reports vocabulary entries, with ▁ or Ġ for spaces; report the decoded text",
    )
    if any(piece != piece.strip() for piece in pieces):
        return
    # Scripts that have capital letters also put spaces between their words.
    words = {piece for piece in pieces if len(piece) > 1 and piece[0].lower() != piece[0].upper()}
    prose = [
        piece for piece in pieces if _PROSE_PIECE.fullmatch(piece) and (piece in words or piece.isascii())
    ]
    require(len(words) < 3 or len(prose) < 0.9 * len(pieces), f"{STRIPPED}: {''.join(pieces[:6])!r:.60}")


def check_output_count(plain: Trial, longer: Trial, tokenizer: Tokenizer | None) -> None:
    """Check the counts of two replies to one prompt, of which the second had the higher limit."""
    counts = [trial.record.server_output_tokens for trial in (plain, longer)]
    limits = [trial.request.output_tokens for trial in (plain, longer)]
    all_shown = not any(
        t.blanks or t.record.reasoning or t.record.reasoning_tokens or t.record.tool_calls
        for t in (plain, longer)
    )
    if not (all_shown and plain.text and all(counts)):
        return
    require(
        counts != limits or plain.text != longer.text,
        f"output_tokens is false: one text was counted as {counts[0]} and as {counts[1]} tokens, which were "
        f"the limits; {_REPORT_THE_SERVERS}",
    )
    if tokenizer:
        # A model may split a text otherwise than its tokenizer, and the end token shows nothing.
        ours, theirs = len(tokenizer.encode(longer.text)), counts[1] or 0
        require(
            abs(theirs - ours) <= 1 + ours / 4 or "\ufffd" in longer.text,
            f"output_tokens is false: it is {theirs}, and the tokenizer counts {ours}; {_REPORT_THE_SERVERS}",
        )


def check_prompt_count(plain: Trial, longer: Trial, tokenizer: Tokenizer | None) -> None:
    """Check that the count grows with the prompt. The growth is the same under any template."""
    before, after = plain.record.server_prompt_tokens, longer.record.server_prompt_tokens
    if before is None or after is None:
        return
    least, most = _growth(plain.request, longer.request, tokenizer)
    seen = f"prompt_tokens went from {before} to {after} when the prompt grew by {least} to {most} tokens"
    require(
        after - before >= least,
        f"the backend never sends the whole prompt, or its prompt_tokens is false: {seen}; send "
        f"request.prompt or request.messages, and {_REPORT_THE_SERVERS}",
    )
    require(after - before <= most, f"prompt_tokens is false: {seen}; {_REPORT_THE_SERVERS}")


def check_repeated_prompt_count(first: Trial, again: Trial) -> None:
    """Check the counts of one prompt. They may differ a little, as when a template holds the time."""
    counts = [count for trial in (first, again) if (count := trial.record.server_prompt_tokens)] or [0]
    require(
        max(counts) <= 1.5 * min(counts),
        f"prompt_tokens is false: one prompt was counted as {counts[0]} and then as {counts[-1]} tokens; "
        "report this request's count alone, with its cached tokens",
    )


def _growth(plain: Request, longer: Request, tokenizer: Tokenizer | None) -> tuple[int, int]:
    if not isinstance(plain.prompt, str | None):
        return len(plain.prompt), len(plain.prompt)
    if tokenizer is None:
        return len(FILLER.split()) // 2, len(FILLER) + 2  # two words for a token, to one byte
    count = PromptCounter(tokenizer, "text", bare=True)
    added = count(longer) - count(plain)
    return added - 2, added + 2  # the texts may join the template in other ways
