"""Checks that a backend bears cancellation, a second run and concurrent streams."""

import re
from collections.abc import Sequence

from llmperf_sdk._core.errors import LLMPerfError
from llmperf_sdk._core.request import Request
from llmperf_sdk.testing._conformance.observer import Observer
from llmperf_sdk.testing._conformance.output import check_reply
from llmperf_sdk.testing._conformance.probes import unrelated
from llmperf_sdk.testing._conformance.trial import Trial
from llmperf_sdk.testing._conformance.verdicts import only_when, require

MIXES_STREAMS = (
    "the backend mixes up concurrent streams; keep what belongs to one request in local variables or in "
    "reply.state, and not on self"
)
_ONE_RUN_ONLY = (
    "the backend does not survive a second run; each run has a new event loop, so make clients, locks and "
    "queues in session() or __aenter__, and keep nothing of one request for the next"
)


def run_again(observer: Observer, *requests: Request | Trial, at_once: bool = False) -> list[Trial]:
    """Make another run with a backend that has served one."""
    try:
        return observer.run(*requests, at_once=at_once)
    except LLMPerfError as error:
        raise AssertionError(f"{_ONE_RUN_ONLY}. The symptom: {error}") from None


def check_second_run(observer: Observer, request: Request) -> list[Trial]:
    """Cancel two requests in the middle of a second run, and return the two plain ones around them."""
    cancelled = [Trial(request, "cancel at once"), Trial(request, "cancel after output")]
    before, *_, after = run_again(observer, request, *cancelled, request)
    with only_when(_ONE_RUN_ONLY):
        check_reply(before, streaming=False)
    for trial in filter(_cancellation_fault, cancelled):
        # A library may lose one cancellation that comes together with its result.
        fault = _cancellation_fault(run_again(observer, Trial(request, trial.disturbance))[0])
        require(
            not fault,
            f"the backend swallows cancellation, so timeouts and Ctrl-C cannot stop it: generate {fault}; "
            "catch Exception and not BaseException, raise CancelledError again, and shield only clean-up",
        )
    with only_when("a cancelled request breaks the next one; release what it holds in a finally block"):
        check_reply(after, streaming=False)
    return [before, after]


def _cancellation_fault(trial: Trial) -> str | None:
    if trial.cancelled_at_step is None or trial.ending == "cancelled":
        return None
    if trial.cancellations:
        faults = {"returned": "returned as if it had not come", "raised": "raised another error in its place"}
        return faults.get(str(trial.ending), "went on without end")
    # Waiting for a thread, which nothing can interrupt, is one step. Reading on takes one for each piece.
    later_steps = {output.step for output in trial.outputs if (output.step or 0) > trial.cancelled_at_step}
    return "went on reading the reply" if len(later_steps) >= 3 else None


def check_concurrency(observer: Observer, request: Request, alone: Sequence[Trial]) -> None:
    """Send a request twice beside an unrelated one, and compare the replies with those it got ``alone``."""
    same = [trial for trial in alone if trial.request == request]
    prompt_counts = {trial.record.server_prompt_tokens for trial in same}

    def send_together(fault: str) -> bool:
        *copies, other = run_again(observer, request, request, unrelated(request), at_once=True)
        with only_when(fault):
            for trial in copies:
                check_reply(trial, streaming=False)
            if other.ok or other.record.error_kind not in (
                "http",
                "server",
            ):  # a stand-in may know one prompt
                check_reply(other, streaming=False, limited=False)
        has_other_count = len(prompt_counts) == 1 and any(
            trial.record.server_prompt_tokens == other.record.server_prompt_tokens not in prompt_counts
            for trial in copies
        )
        return has_other_count or any(_is_mixed(trial, same, [*alone, other]) for trial in copies)

    # A lock or a queue binds to the loop on which it is first contended, so only a second round shows that.
    mixed = [send_together(MIXES_STREAMS), send_together(_ONE_RUN_ONLY)]
    if any(mixed):
        mixed += [send_together(MIXES_STREAMS) for _ in range(2)]
    if sum(mixed) >= 3:
        # Sampling can give one reply several times by chance, but hardly again after other ones.
        again = run_again(observer, request, request)
        require(
            len({trial.text for trial in same}) == 1 and any(trial.text != same[0].text for trial in again),
            f"{MIXES_STREAMS}. The symptom: beside other requests, a reply gets their text or counts",
        )


def _is_mixed(trial: Trial, same: Sequence[Trial], others: Sequence[Trial]) -> bool:
    """Tell whether a reply that is always the same when alone has lost words, or taken another's.

    Batching may change a model's choice of a token, so a difference alone is no evidence.
    """
    if len({earlier.text for earlier in same}) > 1 or trial.text == same[0].text:
        return False
    expected, found = _words(same[0].text), _words(trial.text)
    if not (strays := [word for word, wanted in zip(found, expected, strict=False) if word != wanted]):
        return len(found) != len(expected)
    elsewhere = {word for other in others for word in _words(other.text)}
    elsewhere |= set(_words(str(others[-1].request.prompt)))
    return strays[0] in elsewhere and sum(word in elsewhere for word in strays) >= len(strays) / 2


def _words(text: str) -> list[str]:
    words = text.casefold().split()
    return words if len(words) > 1 else re.findall(r"\w", text)
