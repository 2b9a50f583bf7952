"""Accounts for the requests of a worker that died."""

from collections.abc import Iterable, Iterator
from itertools import islice, repeat

from llmperf_sdk._engine.messages import Finished
from llmperf_sdk._engine.options import Options
from llmperf_sdk._engine.workers.remote import Remote
from llmperf_sdk._plan.loads import Replay
from llmperf_sdk._plan.schedule import OpenStage, timetable
from llmperf_sdk._results.records import Row, encode_row


def lost_requests(
    remote: Remote, options: Options, seed: int, elapsed: float, size: int | None
) -> Iterator[Finished]:
    """Those that it had begun are cancelled. The rest of its share is dropped, as far as the plan tells.

    ``size`` is how many requests the run is known to have, where the options do not decide that.
    """
    size = options.limit if size is None else size
    planned = islice(_due_times(options, seed, elapsed), remote.number, None, options.workers)
    own = 0
    while True:
        number, begun = remote.number + own * options.workers, own < remote.issued
        due = next(planned, False)
        if not begun and (due is False or (size is not None and number >= size)):
            return
        if not (begun and remote.reported[own]):
            row = Row(
                index=number if number < options.warmup else number - options.warmup,
                status="cancelled" if begun else "dropped",
                error=str(remote.fault),
                error_kind="worker",
                worker=remote.number,
                due_at=None if due is False else due,
            )
            yield Finished(number, encode_row(row), None)
        own += 1


def _due_times(options: Options, seed: int, elapsed: float) -> Iterable[float | None]:
    stages = [stage for stage in options.stages if isinstance(stage, OpenStage)]
    if stages and len(stages) == len(options.stages):
        return timetable(stages, seed, options.warmup, options.seconds, elapsed)
    # A closed loop that ends by the clock has no set number of requests.
    timed = options.duration is not None or options.staged
    return () if timed and not isinstance(options.load, Replay) else repeat(None)
