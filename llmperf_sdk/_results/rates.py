"""What got done inside the window, for each second of it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from llmperf_sdk._results.columns import Columns, Values, either, known
from llmperf_sdk._results.objective import Objective, meets_all
from llmperf_sdk._results.window import ROUNDING, Window

_MAX_SECONDS = 10**7  # beyond any real run: a damaged time must not claim gigabytes


def rates(parts: Sequence[Columns], window: Window, objectives: Sequence[Objective]) -> dict[str, Any]:
    """Fields of a summary."""

    def rate(total: float) -> float | None:
        return None if np.isnan(total) else float(total) / window.length

    spans = [part[known(part.sent_at) & known(part.ended_at)] for part in parts]
    ok = [part.ok for part in spans]
    wasted = [part[~part.has("status", "ok") & (part.chunks > 0)] for part in spans]
    completed = [part[window.holds(part.ended_at)] for part in ok]
    prefilled = [part[window.holds(part.sent_at + either(part.first_chunk_at, 0))] for part in ok]
    output = tokens_by_second(ok, window)
    whole_seconds = output[: int(window.length + ROUNDING) * placed_in_time(ok)]
    return {
        "window": window.length,
        "window_start": window.start,
        "requests_per_second": rate(sum(map(len, completed))),
        "goodput": rate(sum(meets_all(part, objectives).sum() for part in completed)),
        "prompt_tokens_per_second": rate(sum(part.prompt_tokens.sum() for part in prefilled)),
        "output_tokens_per_second": rate(output.sum()),
        "peak_output_tokens_per_second": float(whole_seconds.max())
        if len(whole_seconds) and known(output).all()
        else None,
        "failed_output_tokens_per_second": rate(tokens_by_second(wasted, window).sum()),
        "concurrency": rate(sum(window.overlap(part.sent_at, part.ended_at) for part in spans)),
    }


def placed_in_time(ok: Sequence[Columns]) -> bool:
    """A streamed reply whose chunks were not kept does not say when its tokens came."""
    return not any(((part.chunks == 0) & known(part.ttft)).any() for part in ok)


def tokens_by_second(parts: Sequence[Columns], window: Window, step: float = 1.0) -> Values:
    """The tokens that arrived in each ``step`` of the window. All NaN if a count is unknown."""
    totals = np.zeros(min(int(window.length / step), _MAX_SECONDS) + 1)
    if not all(known(part.output_tokens).all() for part in parts):
        return totals * np.nan
    for times, tokens in (batch for part in parts for batch in _arrivals(part)):
        if (inside := window.holds(times)).any():
            bins = np.clip((times[inside] - window.start - ROUNDING) / step, 0, len(totals) - 1).astype(
                np.intp
            )
            counts = np.bincount(bins - bins.min(), tokens[inside])
            totals[bins.min() : bins.min() + len(counts)] += counts
    return totals


def _arrivals(records: Columns) -> Iterator[tuple[Values, Any]]:
    sent_at = records.sent_at
    for rows, times, tokens in records.each_chunk():
        yield sent_at[rows] + times, tokens
    # Tokens that show nothing, such as the end token, are known to have arrived by the end of the stream.
    yield records.ended_at, records.output_tokens - records.shown_tokens
