"""Measures what got done inside the window.

A request is credited by the share of its time that lies inside, so that the window's edges cut nothing. In a
closed loop that is its whole time, which gives Little's law. Under a timetable it is the time in service,
since a growing queue is no work done, and output tokens count as they are made.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

from attrs import frozen

from llmperf_sdk._core.results.arrays import AnyArray, BoolArray, FloatArray, np
from llmperf_sdk._core.results.columns import Columns, fill_nan, not_nan
from llmperf_sdk._core.results.edges import shares_of_earlier_arrivals, spans_at_inside_pace
from llmperf_sdk._core.results.window import ROUNDING, Window, service_starts

Work = Iterator[tuple[FloatArray, FloatArray, AnyArray]]
"""Batches of starts, ends, and the amounts that were done evenly between them. NaN is an unknown amount."""
_MAX_STEPS = 10**7  # beyond any real run: a damaged time must not claim gigabytes
_INSTANT = 1e-6
_UNPLACED_SHARE = 0.03


@frozen
class Traffic:
    """The requests that may have done work inside a window, warm-up ones included."""

    parts: Sequence[Columns]
    window: Window
    meets_objectives: Callable[[Columns], BoolArray]

    @cached_property
    def sent(self) -> list[Columns]:
        return [part.timed for part in self.parts]

    @cached_property
    def ok(self) -> list[Columns]:
        if (began_at := self.window.rate_began_at) is None:
            return [part.ok for part in self.sent]
        return [part[part.began_at >= began_at - ROUNDING].ok for part in self.sent]

    @cached_property
    def _spans(self) -> list[tuple[Columns, FloatArray, FloatArray]]:
        """The successes that overlap the window, with the starts and ends between which they are credited."""
        window = self.window
        parts = (part[window.overlaps(part)] for part in self.ok)
        if window.is_closed_loop:
            return [(part, *spans_at_inside_pace(part, window)) for part in parts]
        return [(part, service_starts(part, window), part.ended_at) for part in parts]

    def for_each_success(self, amounts: Callable[[Columns], AnyArray]) -> Work:
        for part, starts, ends in self._spans:
            yield starts, ends, amounts(part)
        yield from self.of_earlier_arrivals(amounts)

    def of_earlier_arrivals(self, amounts: Callable[[Columns], AnyArray]) -> Work:
        """Yield what more would have been done in the window, had a rate that was kept up always run."""
        for part, shares in self._earlier_arrivals:
            total = np.sum(amounts(part) * shares)
            yield np.array([self.window.start]), np.array([self.window.end]), np.array([total])

    @cached_property
    def _earlier_arrivals(self) -> list[tuple[Columns, FloatArray]]:
        """The successes that stand for earlier arrivals, each with how many."""
        if (began_at := self.window.rate_began_at) is None:
            return []
        every = ((part, shares_of_earlier_arrivals(part, self.window, began_at)) for part in self.ok)
        return [(part[shares > 0], shares[shares > 0]) for part, shares in every]


def completions(traffic: Traffic) -> Work:
    return traffic.for_each_success(lambda part: np.ones(len(part)))


def good_completions(traffic: Traffic) -> Work:
    return traffic.for_each_success(traffic.meets_objectives)


def prefilled_tokens(traffic: Traffic) -> Work:
    return traffic.for_each_success(lambda part: part.prompt_tokens)


def inputs(traffic: Traffic) -> Work:
    if any(not_nan(part.inputs).any() for part in traffic.parts):
        return traffic.for_each_success(lambda part: part.inputs)
    unknown = np.array([np.nan])
    return iter([(unknown, unknown, unknown)])


def good_tokens(traffic: Traffic) -> Work:
    if traffic.window.is_closed_loop:
        return traffic.for_each_success(lambda part: part.output_tokens)
    earlier = traffic.of_earlier_arrivals(lambda part: part.output_tokens)
    return chain(tokens_as_made(traffic.ok, traffic.window), earlier)


def failed_tokens(traffic: Traffic) -> Work:
    failed = (part[~part.has("status", "ok") & (part.chunks > 0)] for part in traffic.sent)
    return tokens_as_made(failed, traffic.window)


def tokens_as_made(parts: Iterable[Columns], window: Window) -> Work:
    """Yield output tokens by when they were made. Several that arrive at once were made since the last."""
    for part in parts:
        sent_at, tpot = part.sent_at, part.tpot
        for rows, times, tokens in part.each_chunk():
            if not len(rows):
                continue
            if tokens.max() <= 1 and not (times[1:] == times[:-1]).any():  # the usual stream, and quicker
                arrived_at = sent_at[rows] + times
                yield arrived_at, arrived_at, tokens.astype(float)
                continue
            opens_reply = np.append(True, rows[1:] != rows[:-1])
            arrivals = np.flatnonzero(opens_reply | np.append(True, times[1:] != times[:-1]))
            rows, ends, tokens = (
                rows[arrivals],
                times[arrivals],
                np.add.reduceat(tokens, arrivals, dtype=float),
            )
            # With no pace to go by, the first tokens took the time in service, and none of that in a queue.
            making = fill_nan(np.maximum(tokens, 1) * tpot[rows], window.own_wait(tokens))
            at_its_pace = np.maximum(0, ends - making)
            starts = np.where(opens_reply[arrivals], at_its_pace, np.roll(ends, 1))
            yield sent_at[rows] + np.where(tokens > 1, starts, ends), sent_at[rows] + ends, tokens
        # Tokens that show nothing, such as the end token, are known to have arrived by the end of the stream.
        yield part.ended_at, part.ended_at, part.output_tokens - part.shown_tokens


def at_their_ends(work: Work) -> Work:
    """Count all work at the moment that it ended. Neighbouring steps then share none of it."""
    return ((ends, ends, amounts) for _, ends, amounts in work)


def totals_by_step(work: Work, window: Window, step: float = 1.0) -> FloatArray:
    """Return the amount done in each ``step`` seconds of the window. All are NaN if any amount is unknown."""
    totals = np.zeros(min(int(window.length / step), _MAX_STEPS) + 1)
    edges = np.append(window.start + step * np.arange(len(totals)), window.end)
    for starts, ends, amounts in work:
        if np.isnan(amounts).any():
            return totals * np.nan
        if starts is not ends and (lasting := ends - starts > _INSTANT).any():
            totals += np.diff(_done_by(edges, starts[lasting], ends[lasting], amounts[lasting]))
            ends, amounts = ends[~lasting], amounts[~lasting]
        if not (inside := window.contains(ends)).all():
            ends, amounts = ends[inside], amounts[inside]
        if len(ends):
            steps = np.clip((ends - window.start - ROUNDING) / step, 0, len(totals) - 1).astype(np.intp)
            sums = np.bincount(steps - (first := steps.min()), amounts)
            totals[first : first + len(sums)] += sums
    return np.maximum(totals, 0)


def _done_by(moments: FloatArray, starts: FloatArray, ends: FloatArray, amounts: AnyArray) -> FloatArray:
    """Return how much of the work was done by each moment."""
    changes_at, paces = np.concatenate([starts, ends]), amounts / (ends - starts)
    order = np.argsort(changes_at)
    pace_after = np.cumsum(np.concatenate([paces, -paces])[order])
    done = np.append(0, np.cumsum(pace_after[:-1] * np.diff(changes_at[order])))
    return np.asarray(np.interp(moments, changes_at[order], done))


def peak_per_second(traffic: Traffic, mean: float | None) -> float | None:
    """Return the most output tokens that were made in one whole second, if that is known."""
    whole_seconds = int(traffic.window.length + ROUNDING)
    if mean is None or not whole_seconds or not tokens_have_times(traffic.ok):
        return None
    unplaced = sum(
        part.output_tokens[np.isnan(part.tpot) & (part.shown_tokens > 1)].sum() for part in traffic.ok
    )
    if unplaced > _UNPLACED_SHARE * sum(part.output_tokens.sum() for part in traffic.ok):
        return None
    made = tokens_as_made(traffic.ok, traffic.window)
    most = float(totals_by_step(made, traffic.window)[:whole_seconds].max())
    return None if np.isnan(most) else max(most, mean)  # a few whole seconds may all miss the busiest part


def mean_concurrency(traffic: Traffic) -> float:
    window = traffic.window
    return sum(window.seconds_inside(part.sent_at, part.ended_at) for part in traffic.sent) / window.length


def tokens_have_times(ok: Sequence[Columns]) -> bool:
    """Tell whether every streamed reply's chunks were kept. Other tools' files may lack them."""
    return not any(((part.chunks == 0) & not_nan(part.ttft)).any() for part in ok)
