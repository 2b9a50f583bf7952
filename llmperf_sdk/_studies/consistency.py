"""Checks that greedy replies do not depend on what else is in the server's batch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle, repeat, zip_longest
from os import PathLike
from typing import Any, Unpack

from attrs import define, evolve, frozen

from llmperf_sdk._core.engine.options import SHARED_OPTIONS, SharedOptions, check_options, spell_out_options
from llmperf_sdk._core.errors import ConfigError, check_amount, check_count
from llmperf_sdk._core.loads import MAX_STREAMS, Concurrency
from llmperf_sdk._core.protocols import Backend, Context
from llmperf_sdk._core.reply_log import Token
from llmperf_sdk._core.request import Request
from llmperf_sdk._core.results.prices import Prices
from llmperf_sdk._core.results.privacy import shareable_error
from llmperf_sdk._core.results.record import RequestRecord
from llmperf_sdk._registry import load_result
from llmperf_sdk._render.notebook import pretty, section
from llmperf_sdk._render.text import printable
from llmperf_sdk._result import Result
from llmperf_sdk._studies.driver import RunWanted, Steps, Study, asynchronous, blocking
from llmperf_sdk._studies.folder import StudyFolder

_DEFAULT_OUTPUT_TOKENS = 32


@frozen
class Mismatch:
    """One difference between a reply and the reply that it was compared with."""

    reply: int
    """The reply's index in the result's records."""
    what: str
    """What differs, such as "text", "token", "token logprob" or "finish reason"."""
    position: int | None
    """Where it differs, from 0: in characters for "text" and "reasoning", and otherwise in tokens."""
    expected: object
    """The value in the first reply, or in the snapshot."""
    found: object
    """The value in this reply."""

    def __str__(self) -> str:
        where = "" if self.position is None else f" at {self.position}"
        return f"reply {self.reply}, {self.what}{where}: expected {self.expected!r}, found {self.found!r}"


@frozen(kw_only=True, repr=False)
class Consistency:
    """The outcome of ``check_consistency``. It is true when the replies agree."""

    result: Result
    """The replies, starting with the one that was sent alone. Saving it makes a snapshot."""
    differences: tuple[Mismatch, ...]
    """The first mismatch in each reply that has any."""
    largest_drift: Mismatch | None
    """The largest gap between two logprobs of the same token, within the tolerance or not."""
    compared: tuple[str, ...]
    """What was compared: "text" and "finish reason", and "tokens" and "logprobs" where replies have them."""

    @property
    def consistent(self) -> bool:
        """Whether all replies agree."""
        return not self.differences

    def __bool__(self) -> bool:
        return self.consistent

    def _lines(self) -> list[str]:
        verdict = "consistent" if self else "NOT consistent"
        lines = [f"{verdict}: {len(self.result.records)} replies, compared by {', '.join(self.compared)}"]
        lines += map(str, self.differences)
        if self.largest_drift:
            lines.append(f"largest drift: {self.largest_drift}")
        return lines

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def __repr__(self) -> str:
        verdict = "consistent" if self else f"NOT consistent, {len(self.differences)} differ"
        return f"<Consistency of {len(self.result.records)} replies: {verdict}>"

    def _repr_html_(self) -> str:
        verdict, *details = self._lines()
        return section(verdict, details)

    _repr_pretty_ = pretty


@spell_out_options
def _plan_check(
    subject: Backend | Result,
    request: Request | str | None = None,
    *,
    concurrency: int = 4,
    snapshot: Result | str | PathLike[str] | None = None,
    tolerance: float = 0.2,
    absolute_tolerance: float = 0.001,
    prices: Prices | None = None,
    **options: Unpack[SharedOptions],
) -> Study[Consistency]:
    """Send one greedy request alone and then ``concurrency`` times at once, and compare the replies.

    Text and finish reason must be equal, and so must token ids where the backend gives them. Logprobs may
    differ by ``tolerance`` times the larger, or by ``absolute_tolerance``. Given a Result in place of a
    backend, it sends nothing and compares that result's replies.

    Replies are compared with the first, or with those of a ``snapshot``. On Ctrl-C, the KeyboardInterrupt's
    ``result`` attribute holds the replies so far, as a ``Result``.
    """
    check_amount("tolerance", tolerance, zero=True)
    check_amount("absolute_tolerance", absolute_tolerance, zero=True)
    check_count("concurrency", concurrency, maximum=MAX_STREAMS)
    reference = load_result(snapshot) if isinstance(snapshot, str | PathLike) else snapshot
    if reference is not None and {record.status for record in reference.records} != {"ok"}:
        raise ConfigError("a snapshot must hold replies, all of them successful")
    needs_request, has_request = not isinstance(subject, Result), request is not None
    if needs_request != has_request:
        raise ConfigError("give a backend and a request, or a result alone")
    check_options(options, SHARED_OPTIONS)
    compare = partial(
        _compare, reference=reference, tolerance=tolerance, absolute_tolerance=absolute_tolerance
    )
    return _Check(subject, request, concurrency, {**options, "prices": prices}, compare)


check_consistency = blocking("check_consistency", _plan_check)
acheck_consistency = asynchronous("acheck_consistency", _plan_check)


@define(slots=False, repr=False)
class _Check(Study[Consistency]):
    subject: Backend | Result
    request: Request | str | None
    concurrency: int
    options: Mapping[str, Any]
    compare: Callable[[Result], Consistency]
    _alone: Result | None = None

    def steps(self, folder: StudyFolder) -> Steps[Consistency]:
        if isinstance(self.subject, Result):
            return self.compare(self.subject)
        same = _RepeatedRequest(
            _greedy(self.request if isinstance(self.request, Request) else Request(self.request))
        )

        def at_once(backend: Backend, streams: int) -> RunWanted:
            # It compares replies and no times, so it needs no warm-up.
            options = {"warmup": 0, **self.options, "requests": streams}
            return RunWanted(backend, same, Concurrency(streams, ramp=0), options)

        self._alone = alone = yield at_once(self.subject, 1)
        together = yield at_once(self.subject, self.concurrency)
        return self.compare(_joined(alone, together))

    def so_far(self, error: BaseException, last_run: Result | None) -> Result | None:
        if self._alone and last_run:
            return _joined(self._alone, last_run)
        return self._alone or last_run


def _compare(
    result: Result, reference: Result | None, tolerance: float, absolute_tolerance: float
) -> Consistency:
    if len(result.records) < (1 if reference else 2):
        raise ConfigError("there is nothing to compare: a check needs two replies, or one and a snapshot")

    expected = reference.records if reference else result.records[:1]
    by_position = len(expected) == len(result.records)
    pairs = list(zip(cycle(expected if by_position else expected[:1]), result.records, strict=False))
    drifts = [drift for pair in pairs for drift in _drifts(*pair)]
    firsts = (next(_differences(*pair, tolerance, absolute_tolerance), None) for pair in pairs)
    compared = ["text", "finish reason"]
    if any(first.output_detail and other.output_detail for first, other in pairs):
        compared.append("tokens")
    if drifts:
        compared.append("logprobs")
    return Consistency(
        result=result,
        differences=tuple(filter(None, firsts)),
        largest_drift=max(filter(_gap, drifts), key=_gap, default=None),
        compared=tuple(compared),
    )


@frozen
class _RepeatedRequest:
    request: Request

    def requests(self, context: Context) -> Iterator[Request]:
        detailed = evolve(self.request, token_detail=True)
        try:
            context.check(detailed)
        except ConfigError:  # the text can still be compared
            return repeat(self.request)
        return repeat(detailed)


def _greedy(request: Request) -> Request:
    if request.follow_ups or request.temperature:
        raise ConfigError("a consistency check takes one greedy request, with no temperature or later turns")
    return evolve(request, temperature=0, output_tokens=request.output_tokens or _DEFAULT_OUTPUT_TOKENS)


def _joined(alone: Result, together: Result) -> Result:
    # The lone request ran on another clock, so it has no place on the other run's timeline.
    first = evolve(alone.records[0], sent_at=None, ended_at=None)
    return evolve(together, records=(first, *(evolve(r, index=r.index + 1) for r in together.records)))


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
    """Yield the logprobs of both replies, up to the first token that differs: then their contexts differ."""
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
        yield Mismatch(reply, "status", None, "ok", shareable_error(found) or found.status)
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
