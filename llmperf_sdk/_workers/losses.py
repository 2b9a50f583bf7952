"""Accounts for the requests of a worker that died."""

from collections.abc import Iterable, Iterator
from itertools import islice, repeat

from llmperf_sdk._core.engine.messages import EncodedRecord
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.loads import Replay
from llmperf_sdk._core.results.record import RequestRecord
from llmperf_sdk._core.results.store import encode_record
from llmperf_sdk._core.schedule import OpenStage, timetable
from llmperf_sdk._workers.remote import Remote


def lost_requests(
    remote: Remote, plan: RunPlan, seed: int, elapsed: float, size: int | None
) -> Iterator[EncodedRecord]:
    """Yield a record for each request that a lost worker never reported.

    Those that it had begun are cancelled. The rest of its share is dropped, as far as the plan tells.

    ``size`` is how many requests the run is known to have, where the options do not decide that.
    """
    size = plan.limit if size is None else size
    planned = islice(_due_times(plan, seed, elapsed), remote.number, None, plan.workers)
    own = 0
    while True:
        number, begun = remote.number + own * plan.workers, own < remote.issued
        due = next(planned, False)
        if not begun and (due is False or (size is not None and number >= size)):
            return
        if not (begun and remote.reported[own]):
            record = RequestRecord(
                index=number if number < plan.warmup else number - plan.warmup,
                status="cancelled" if begun else "dropped",
                error=str(remote.fault),
                error_kind="worker",
                worker=remote.number,
                due_at=None if due is False else due,
            )
            yield EncodedRecord(number, encode_record(record), None)
        own += 1


def _due_times(plan: RunPlan, seed: int, elapsed: float) -> Iterable[float | None]:
    stages = [stage for stage in plan.stages if isinstance(stage, OpenStage)]
    if stages and len(stages) == len(plan.stages):
        return timetable(stages, seed, plan.warmup, plan.seconds, elapsed)
    # A closed loop that ends by the clock has no set number of requests.
    timed = plan.options["duration"] is not None or plan.staged
    return () if timed and not isinstance(plan.load, Replay) else repeat(None)
