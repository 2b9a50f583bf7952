"""Works out how many tokens each chunk held. A chunk is not a token, and not every token shows."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

_STOPPED_BY_ITSELF = ("stop", "tool_calls")


def share_out(shown: int, chunk_chars: Sequence[int], in_first: int | None = None) -> list[int]:
    """Split ``shown`` tokens over chunks: the first as counted, if it was, and the rest by their lengths."""
    chunks = len(chunk_chars)
    if shown == chunks and in_first is None:
        return [1] * chunks
    if chunks > 1 and in_first is not None:
        first = min(in_first, max(shown - chunks + 1, 1), shown)
        return [first, *share_out(shown - first, chunk_chars[1:])]
    floor, chars = int(shown >= chunks), sum(chunk_chars)
    edges = [0]
    for number, done in enumerate(accumulate(chunk_chars), 1):
        edge = max(round(shown * done / chars), edges[-1] + floor)
        edges.append(min(edge, shown - floor * (chunks - number)))  # leave a token for each later chunk
    return [after - before for before, after in pairwise(edges)]


def has_end_token(finish_reason: str | None) -> bool:
    """Servers count the token with which a model ends its reply, although it shows nothing."""
    return finish_reason in _STOPPED_BY_ITSELF


def time_per_token(chunk_times: Sequence[float], chunk_tokens: Sequence[int]) -> float | None:
    later = sum(chunk_tokens[1:])
    return (chunk_times[-1] - chunk_times[0]) / later if later else None
