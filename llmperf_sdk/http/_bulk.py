"""Decodes many reads of a reply at once, where they hold only text. The reply ends up as if each were fed."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, repeat

from llmperf_sdk._core.reply import Reply, log_behind
from llmperf_sdk.http._dialect import Dialect
from llmperf_sdk.http._framing import ServerSentEvents
from llmperf_sdk.http._reads import PlainEvents, Reads

ReadPlain = Callable[[Sequence[bytes], Reply], PlainEvents | None]


def reads_in_bulk(dialect: Dialect) -> bool:
    """Tell whether a dialect's ``plain_events`` speaks for its ``read_event``: no subclass replaced that."""
    for owner in (dialect, *type(dialect).__mro__):
        if "plain_events" in vars(owner) or "read_event" in vars(owner):
            return "plain_events" in vars(owner) and owner is not Dialect
    return False


def take_plain(
    reads: Reads, first: int, framing: ServerSentEvents, read_plain: ReadPlain, reply: Reply
) -> Iterator[int]:
    """Report the reads from ``first`` on that are plain, and yield the number of each other in its turn."""
    data = reads.data
    events = framing.whole_events(b"".join(data[first:]))
    if events is None or not all(map(bytes.endswith, data[first:], repeat(b"\n\n"))):
        yield from range(first, len(data))
        return
    if len(events) == len(data) - first:
        starts: Sequence[int] = range(len(events) + 1)
        stamps = reads.arrivals[first:]
    else:
        counts = [read.count(b"\n\n") for read in data[first:]]
        starts = list(accumulate(counts, initial=0))
        stamps = [at for at, count in zip(reads.arrivals[first:], counts, strict=True) for _ in range(count)]
    done, log = 0, log_behind(reply)
    while (start := starts[done]) < len(events):
        plain = _checked(read_plain, events[start:], reply)
        # A read that has one event of another kind is left whole.
        whole = bisect_right(starts, start + len(plain.texts)) - 1
        if whole > done:
            for number, (stalled_since, exact) in reads.doubts.items():
                own = number - first
                if done <= own < whole and (starts[own + 1] - starts[own] > 1 or not exact):
                    before = reads.arrivals[number - 1] if number else log.arrival
                    log.note_lag(max(stalled_since, before or stalled_since), reads.arrivals[number])
            _report(plain, stamps[start : starts[whole]], reply)
        if starts[whole] == len(events):
            return
        yield first + whole
        done = whole + 1


def _checked(read_plain: ReadPlain, events: list[bytes], reply: Reply) -> PlainEvents:
    """Ask the dialect. If it fails, ``read_event`` gets the events, and tells what is wrong with them."""
    try:
        plain = read_plain(events, reply)
        if plain and len(plain.texts) <= len(events) and all(map(str.__len__, plain.texts)):
            return plain
    except Exception:
        pass
    return PlainEvents(())


def _report(plain: PlainEvents, stamps: list[float], reply: Reply) -> None:
    log, count = log_behind(reply), len(stamps)
    log.add_chunks(plain.texts[:count], stamps, plain.output_tokens[:count], is_reasoning=plain.is_reasoning)
    if plain.output_tokens or plain.prompt_tokens:
        so_far = plain.output_tokens[count - 1] if plain.output_tokens else None
        reply.usage(prompt_tokens=plain.prompt_tokens, output_tokens=so_far)
