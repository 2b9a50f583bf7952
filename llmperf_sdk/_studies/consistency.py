"""Is the server still right under load? Greedy replies should not depend on what else is in the batch."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle, repeat, zip_longest
from os import PathLike

from attrs import evolve, frozen

from llmperf_sdk._engine.run import run
from llmperf_sdk._errors import ConfigError, check_amount, check_count
from llmperf_sdk._plan.loads import Concurrency
from llmperf_sdk._protocols import Backend, Context, Request
from llmperf_sdk._protocols.reply import Token
from llmperf_sdk._registry import load_result
from llmperf_sdk._results.record import RequestRecord
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.table import printable

_DEFAULT_OUTPUT_TOKENS = 32


@frozen
class Mismatch:
    """``reply`` is an index into the records. ``position`` counts tokens from 0, or characters for "text"."""

    reply: int
    what: str
    position: int | None
    expected: object
    found: object

    def __str__(self) -> str:
        where = "" if self.position is None else f" at {self.position}"
        return f"reply {self.reply}, {self.what}{where}: expected {self.expected!r}, found {self.found!r}"


@frozen(kw_only=True, repr=False)
class Consistency:
    """It is true when the replies agree."""

    result: Result
    """The replies, the lone one first. Saving it makes a snapshot."""
    differences: tuple[Mismatch, ...]
    """The first in each reply that has any."""
    largest_drift: Mismatch | None
    """The largest gap between two logprobs of the same token, within the tolerance or not."""
    compared: tuple[str, ...]

    @property
    def consistent(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        return self.consistent

    def __repr__(self) -> str:
        verdict = "consistent" if self else "NOT consistent"
        lines = [f"{verdict}: {len(self.result.records)} replies, compared by {', '.join(self.compared)}"]
        lines += map(str, self.differences)
        if self.largest_drift:
            lines.append(f"largest drift: {self.largest_drift}")
        return "\n".join(map(printable, lines))


def check_consistency(
    subject: Backend | Result,
    request: Request | str | None = None,
    *,
    concurrency: int = 4,
    snapshot: Result | str | PathLike[str] | None = None,
    tolerance: float = 0.2,
    absolute_tolerance: float = 0.001,
    timeout: float = 600,
) -> Consistency:
    """Send one greedy request alone and then ``concurrency`` times at once, and compare the replies.

    Text and finish reason must be equal, and so must token ids where the backend gives them. Logprobs may
    differ by ``tolerance`` times the larger, or by ``absolute_tolerance``. Given a Result in place of a
    backend, it sends nothing and compares that result's replies.

    Replies are compared with the first, or with those of a ``snapshot``.
    """
    check_amount("tolerance", tolerance, zero=True)
    check_amount("absolute_tolerance", absolute_tolerance, zero=True)
    check_count("concurrency", concurrency)
    reference = load_result(snapshot) if isinstance(snapshot, str | PathLike) else snapshot
    if reference is not None and {record.status for record in reference.records} != {"ok"}:
        raise ConfigError("a snapshot must hold replies, all of them successful")
    if isinstance(subject, Result) != (request is None):
        raise ConfigError("give a backend and a request, or a result alone")
    if isinstance(subject, Result):
        result = subject
    else:
        result = _collect(
            subject, request if isinstance(request, Request) else Request(request), concurrency, timeout
        )
    if len(result.records) < (1 if reference else 2):
        raise ConfigError("there is nothing to compare: that takes two replies, or a snapshot")

    expected = reference.records if reference else result.records[:1]
    by_position = len(expected) == len(result.records)
    pairs = list(zip(cycle(expected if by_position else expected[:1]), result.records, strict=False))
    drifts = [drift for pair in pairs for drift in _drifts(*pair)]
    firsts = (next(_differences(*pair, tolerance, absolute_tolerance), None) for pair in pairs)
    detailed = any(first.output_detail and other.output_detail for first, other in pairs)
    return Consistency(
        result=result,
        differences=tuple(filter(None, firsts)),
        largest_drift=max(filter(_gap, drifts), key=_gap, default=None),
        compared=("text", "finish reason", *["tokens"] * detailed, *["logprobs"] * bool(drifts)),
    )


@frozen
class _Same:
    request: Request

    def requests(self, context: Context) -> Iterator[Request]:
        detailed = evolve(self.request, token_detail=True)
        try:
            context.check(detailed)
        except ConfigError:  # the text can still be compared
            return repeat(self.request)
        return repeat(detailed)


def _collect(backend: Backend, request: Request, concurrency: int, timeout: float) -> Result:
    if request.follow_ups or request.temperature:
        raise ConfigError("a consistency check takes one greedy request, with no temperature or later turns")
    same = _Same(
        evolve(request, temperature=0, output_tokens=request.output_tokens or _DEFAULT_OUTPUT_TOKENS)
    )
    alone = run(backend, same, Concurrency(1), requests=1, timeout=timeout).records[0]
    loaded = run(backend, same, Concurrency(concurrency), requests=concurrency, timeout=timeout)
    # The lone request ran on another clock, so it has no place on this run's timeline.
    first = evolve(alone, sent_at=None, ended_at=None)
    return evolve(loaded, records=(first, *(evolve(r, index=r.index + 1) for r in loaded.records)))


def _sequences(
    expected: RequestRecord, found: RequestRecord
) -> Iterator[tuple[str, Sequence[Token], Sequence[Token]]]:
    for name, part in (("prompt token", "prompt_detail"), ("token", "output_detail")):
        if getattr(expected, part) and getattr(found, part):
            yield name, getattr(expected, part), getattr(found, part)


def _same_token(first: Token | None, second: Token | None) -> bool:
    if first is None or second is None:
        return False
    known = ((first.id, second.id), (first.text, second.text), (first.special, second.special))
    return all(one == other for one, other in known if one is not None and other is not None)


def _drifts(expected: RequestRecord, found: RequestRecord) -> Iterator[Mismatch]:
    """Up to the first token that differs: after it, the two were asked different things."""
    for name, firsts, seconds in _sequences(expected, found):
        for position, (first, second) in enumerate(zip(firsts, seconds, strict=False)):
            if not _same_token(first, second):
                break
            if first.logprob is not None and second.logprob is not None:
                yield Mismatch(found.index, f"{name} logprob", position, first.logprob, second.logprob)


def _gap(drift: Mismatch) -> float:
    return abs(float(drift.expected) - float(drift.found))  # type: ignore[arg-type]


def _differences(
    expected: RequestRecord, found: RequestRecord, tolerance: float, absolute: float
) -> Iterator[Mismatch]:
    reply = found.index
    if found.status != "ok":
        yield Mismatch(reply, "status", None, "ok", found.error or found.status)
    if expected.status != "ok":
        return
    for name, firsts, seconds in _sequences(expected, found):
        for position, (first, second) in enumerate(zip_longest(firsts, seconds)):
            if not _same_token(first, second):
                yield Mismatch(reply, name, position, first, second)
    for name in ("reasoning", "text"):
        first, second = getattr(expected, name) or "", getattr(found, name) or ""
        if first != second:
            at = next(n for n, (one, other) in enumerate(zip_longest(first, second)) if one != other)
            yield Mismatch(reply, name, at, first[at : at + 40], second[at : at + 40])
    for name in ("tool_calls", "finish_reason"):
        if (first := getattr(expected, name)) != (second := getattr(found, name)):
            yield Mismatch(reply, name.replace("_", " "), None, first, second)
    for name, firsts, seconds in _sequences(expected, found):
        for position, (first, second) in enumerate(zip(firsts, seconds, strict=False)):
            if not _close(first.logprob, second.logprob, tolerance, absolute):
                yield Mismatch(reply, f"{name} logprob", position, first.logprob, second.logprob)


def _close(first: float | None, second: float | None, tolerance: float, absolute: float) -> bool:
    if first is None or second is None:
        return first is second
    return math.isclose(first, second, rel_tol=tolerance, abs_tol=absolute)
