"""Places a reply's tokens in time, by the evidence.

The evidence, strongest first: the server's running count; one token for each chunk; the tokenizer's count of
what showed; and the gaps between arrivals, for tokens that never showed. Where it puts tokens nowhere, their
split is only a guess, and the time per token is unknown.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from operator import add
from statistics import median
from typing import NamedTuple

from llmperf_sdk._core.reply_log import ReplyLog
from llmperf_sdk._core.results.pace import TOLERANCE, arrival_end, together_within

CountText = Callable[[str], int | None]
"""Returns a text's tokens, or None if they cannot be counted."""
# Servers count the token with which a model ends its reply, although it shows nothing.
_REASONS_WITH_END_TOKEN = ("stop", "tool_calls")
_MOST_BETWEEN_VOCABULARIES = 1.5
_JITTER, _LONGER = 0.1, 1.5
_MOST_CHARS_A_TOKEN = 10  # on average over a reply


class Placement(NamedTuple):
    chunk_tokens: list[int]
    is_sure: bool


class _Gap(NamedTuple):
    """The time before an arrival, with that arrival's first chunk and its tokens."""

    chunk: int
    seconds: float
    tokens: int


def place_text_tokens(
    log: ReplyLog, in_text: int, count: CountText, *, limit: int | None = None
) -> Placement:
    """Place tokens that were counted from the text, and any blank events that the limit shows were tokens."""
    blanks = _blanks_that_took_time(log)
    ended_at = limit if log.finish_reason == "length" else None
    if blanks and ended_at == in_text + blanks:
        return place_server_tokens(log, in_text + blanks, count)
    unexplained = 0 if ended_at == in_text else min(blanks, len(log.chunk_times) + blanks - in_text)
    shown = _split_shown(log, in_text, _tokens_in_first_arrival(log, count))
    return Placement(shown, unexplained <= TOLERANCE * in_text)


def _blanks_that_took_time(log: ReplyLog) -> int:
    """Return the blank events between outputs that may have been tokens. A keep-alive lengthens no gap."""
    times = log.chunk_times
    if not (blanks := {chunk: n for chunk, n in log.blanks_after.items() if 0 < chunk < len(times)}):
        return 0
    plain = [times[n] - times[n - 1] for n in range(1, len(times)) if n not in blanks]
    usual = median(plain) if plain else 0.0
    return sum(n for chunk, n in blanks.items() if times[chunk] - times[chunk - 1] >= _LONGER * usual)


def place_server_tokens(
    log: ReplyLog, total: int, count: CountText, *, other_vocabulary: bool = False
) -> Placement:
    """Place the server's total. ``other_vocabulary``: the tokenizer is known not to be the server's."""
    chunks = len(log.chunk_times)
    if total == chunks and not log.usage.get("reasoning_tokens"):
        return Placement([1] * chunks, other_vocabulary or not _counts_chunks(log, count))
    if exact := _by_running_totals(log, total):
        return Placement(exact, True)
    hidden = min(_hidden_reasoning(log, count), total)
    remaining = _without_invisible_end(log, total - hidden, count)
    blanks = [log.blanks_after.get(chunk, 0) if chunk else 0 for chunk in range(chunks)]
    if remaining - sum(blanks) < chunks:  # so those events were keep-alives, and no tokens
        blanks = [0] * chunks
    shown, is_sure = _shown_tokens(log, remaining - sum(blanks), blanks, count, other_vocabulary)
    tokens = [own + blank for own, blank in zip(shown, blanks, strict=True)]
    unexplained = remaining - sum(tokens)
    if unexplained or (hidden and (any(log.reasoning) or _has_room_inside(log, tokens, hidden))):
        return _place_unshown(log, tokens, hidden + unexplained, is_sure)
    tokens[0] += hidden  # reasoning comes before the answer
    return Placement(tokens, is_sure)


def shown_texts(log: ReplyLog) -> list[str]:
    calls = [part for _, call in sorted(log.tool_calls.items()) for part in call]
    return ["".join(pieces) for pieces in (log.reasoning, log.text, *calls)]


def count_all(texts: Sequence[str], count: CountText) -> int | None:
    counts = [count(text) for text in texts if text]
    return None if None in counts else sum(filter(None, counts))


def _counts_chunks(log: ReplyLog, count: CountText) -> bool:
    """Tell whether a count that equals the chunks is a gateway's count of those, and far under the text's."""
    chunks = len(log.chunk_times)
    if chunks < 2 or sum(log.chunk_chars) <= _MOST_CHARS_A_TOKEN * chunks:  # tokenizing every reply is slow
        return False
    return (count_all(shown_texts(log), count) or 0) > _MOST_BETWEEN_VOCABULARIES * chunks


def _leaves_out_reasoning(log: ReplyLog, tokens: int, by_text: int, count: CountText) -> bool:
    """Tell whether the server's count is that of the answer alone, although reasoning showed too."""
    if not any(log.reasoning) or by_text <= (1 + TOLERANCE) * tokens + 1:
        return False
    of_answer = by_text - (count("".join(log.reasoning)) or 0)
    return abs(of_answer - tokens) <= TOLERANCE * tokens + 1


def _has_room_inside(log: ReplyLog, tokens: Sequence[int], hidden: int) -> bool:
    """Tell whether most hidden reasoning could have come after the first output, in a long gap."""
    return 2 * sum(_room_in_gaps(_gaps(log, tokens)).values()) > hidden


def _by_running_totals(log: ReplyLog, total: int) -> list[int] | None:
    """Return the tokens in each chunk, if the server sent its count so far with every one."""
    running = [log.running_totals.get(chunk, 0) for chunk in range(len(log.chunk_times) + 1)]
    tokens = [after - before for before, after in pairwise(running)]
    if min(tokens) <= 0 or running[-1] > total:
        return None
    last_has_end_token = log.finish_reason in _REASONS_WITH_END_TOKEN and running[-1] == total
    if last_has_end_token and tokens[-1] > 1:
        tokens[-1] -= 1
    return tokens


def _hidden_reasoning(log: ReplyLog, count: CountText) -> int:
    """Return the reasoning tokens that never showed. Some services stream none, and some only a summary."""
    reported = log.usage.get("reasoning_tokens", 0)
    shown = count_all(["".join(log.reasoning)], count) if reported else None
    return reported - shown if shown is not None and reported > _MOST_BETWEEN_VOCABULARIES * shown else 0


def _without_invisible_end(log: ReplyLog, tokens: int, count: CountText) -> int:
    """Return the tokens less those that came after the last output, such as the end token."""
    chunks = len(log.chunk_times)
    invisible = log.blanks_after.get(chunks, 0)
    if log.finish_reason in _REASONS_WITH_END_TOKEN:
        invisible += 1
    if not invisible or tokens <= chunks:
        return tokens
    if tokens - invisible <= chunks:
        return chunks
    # Not every server counts the end token, and the text shows where one did not.
    return tokens if count_all(shown_texts(log), count) == tokens else tokens - invisible


def _shown_tokens(
    log: ReplyLog, at_most: int, blanks: Sequence[int], count: CountText, other_vocabulary: bool
) -> Placement:
    """Return each chunk's share of the tokens that showed, which may be fewer than the server counted."""
    chunks = len(log.chunk_times)
    if at_most == chunks:
        return Placement([1] * chunks, True)
    if log.has_single_tokens and at_most > chunks:
        return Placement([1] * chunks, True)
    by_text = count_all(shown_texts(log), count)
    in_first = _tokens_in_first_arrival(log, count) if by_text else None
    plain = _split_shown(log, max(by_text or 0, chunks), in_first)
    if at_most > sum(plain) and _fit_in_gaps(at_most - sum(plain), _gaps(log, list(map(add, plain, blanks)))):
        return Placement(plain, True)  # the rest never showed
    if not by_text and at_most > chunks and (bounded := _first_arrival_by_wait(log, at_most)):
        return Placement(_split_shown(log, at_most, bounded), True)
    if not by_text or at_most < chunks:
        is_near_one_each = 0 <= at_most - chunks <= TOLERANCE * chunks
        return Placement(_split(at_most, log.chunk_chars), is_near_one_each)
    if _leaves_out_reasoning(log, at_most, by_text, count):
        return Placement(_split(at_most, log.chunk_chars), False)
    ratio = at_most / by_text
    one_each = by_text <= chunks
    could_be_vocabulary = 1 / _MOST_BETWEEN_VOCABULARIES <= ratio <= _MOST_BETWEEN_VOCABULARIES
    if ratio <= 1 + TOLERANCE or (other_vocabulary and could_be_vocabulary):
        return Placement(_split_shown(log, at_most, in_first), could_be_vocabulary)
    # A small surplus over chunks of several tokens may be unshown tokens, or another vocabulary.
    return Placement(plain, one_each or not could_be_vocabulary)


def _first_arrival_by_wait(log: ReplyLog, tokens: int) -> int | None:
    """Return the first arrival's tokens, if the wait for it left no time for enough to move the pace."""
    span, wait = log.chunk_times[-1] - log.chunk_times[0], log.chunk_times[0] - (log.sent or 0.0)
    if span <= 0:
        return None
    fewest = arrival_end(log, 0)
    most = max(fewest, 1 + int((tokens - 1) * wait / (wait + span)))
    guess = min(sum(_split(tokens, log.chunk_chars)[:fewest]), most)
    return guess if max(guess - fewest, most - guess) <= TOLERANCE * tokens else None


def _place_unshown(log: ReplyLog, tokens: list[int], unshown: int, is_sure: bool) -> Placement:
    """Put unshown tokens in the gaps that are too long for their own, or else before the first output."""
    arrivals = _gaps(log, tokens)
    later, inside = sum(gap.tokens for gap in arrivals), _room_in_gaps(arrivals)
    room = sum(inside.values())
    if _fit_in_gaps(unshown, arrivals):
        for chunk, more in inside.items():
            placed = min(more, unshown)
            tokens[chunk] += placed
            unshown -= placed
    elif unshown > TOLERANCE * later:
        # Long gaps that do not match may be stalls. Only between single tokens would one more stand out.
        one_by_one = len(arrivals) > 1 and later <= (1 + TOLERANCE) * len(arrivals)
        is_sure = is_sure and one_by_one and room <= TOLERANCE * later
        if is_sure and any(log.reasoning):  # a summary may have come while the rest was being thought
            wait = log.chunk_times[0] - (log.sent or 0.0)
            is_sure = unshown * min(gap.seconds for gap in arrivals) <= (1 + _JITTER) * wait
    tokens[0] += unshown
    return Placement(tokens, is_sure)


def _gaps(log: ReplyLog, tokens: Sequence[int]) -> list[_Gap]:
    times, together = log.chunk_times, together_within(log)
    starts = [n for n in range(1, len(times)) if times[n] - times[n - 1] > together]
    return [
        _Gap(n, times[n] - times[n - 1], max(1, sum(tokens[n:end])))
        for n, end in pairwise([*starts, len(times)])
    ]


def _fit_in_gaps(unshown: int, gaps: Sequence[_Gap]) -> bool:
    """Tell whether the gaps that are too long have just the room for these tokens.

    A gap that is too short has tokens that were made in a long one, and takes that much of the room.
    """
    room, later = sum(_spare_steps(gaps).values()), sum(gap.tokens for gap in gaps)
    return room > 0 and abs(room - unshown) <= max(1, TOLERANCE * (later + room))


def _room_in_gaps(gaps: Sequence[_Gap]) -> dict[int, int]:
    """Return how many more tokens would fit before each chunk that came much later than the pace explains."""
    return {chunk: steps for chunk, steps in _spare_steps(gaps).items() if steps > 0}


def _spare_steps(gaps: Sequence[_Gap]) -> dict[int, int]:
    """Return the steps beyond its own tokens in each gap that is much too long, or too short."""
    step = median(gap.seconds / gap.tokens for gap in gaps) if gaps else 0.0
    odd = (
        gap for gap in gaps if abs(gap.seconds - step * gap.tokens) > step * max(0.5, _JITTER * gap.tokens)
    )
    return {gap.chunk: round(gap.seconds / step) - gap.tokens for gap in odd}


def _tokens_in_first_arrival(log: ReplyLog, count: CountText) -> int | None:
    chunks = arrival_end(log, 0)
    tokens = count("".join(shown_texts(log))[: sum(log.chunk_chars[:chunks])])
    return None if tokens is None else max(tokens, chunks)


def _split_shown(log: ReplyLog, shown: int, in_first: int | None) -> list[int]:
    """Split tokens over the chunks: the first arrival's as counted, if they were, and the rest by length."""
    chars, first = log.chunk_chars, arrival_end(log, 0)
    if in_first is None or first == len(chars):
        return _split(shown, chars)
    in_first = min(in_first, max(shown - len(chars) + first, first), shown)
    return _split(in_first, chars[:first]) + _split(shown - in_first, chars[first:])


def _split(tokens: int, chunk_chars: Sequence[int]) -> list[int]:
    """Split tokens over chunks by their lengths, with one for each if there are enough."""
    chunks, lengths = len(chunk_chars), [max(chars, 1) for chars in chunk_chars]
    floor, whole = 1 if tokens >= chunks else 0, sum(lengths)
    edges = [0]
    for number, done in enumerate(accumulate(lengths), 1):
        edge = max(round(tokens * done / whole), edges[-1] + floor)
        edges.append(min(edge, tokens - floor * (chunks - number)))  # leave a token for each later chunk
    return [after - before for before, after in pairwise(edges)]
