"""Makes a run of some of another's records, measured over the same window."""

from collections.abc import Callable

from attrs import evolve

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.results.file import WholeRun
from llmperf_sdk._core.results.findings.parts import for_every_part
from llmperf_sdk._core.results.keys import called_on
from llmperf_sdk._core.results.objective import without_floors
from llmperf_sdk._core.results.record import RequestRecord
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._core.results.store import Records, decode_record


def filtered(run: RunData, keep: Callable[[RequestRecord], object]) -> RunData:
    """Return the part of a run that ``keep`` accepts. The warm-up counts in rates, so it is split too."""
    if not callable(keep):
        raise ConfigError(
            f"filter takes a function of a record, like lambda r: r.turn == 1, not {keep!r:.100}"
        )
    if run.ending.reported:
        raise ConfigError("this result has only a summary, and so no records to filter")

    def kept(records: Records, warmup: bool) -> Records:
        lines = records.each_encoded()
        return Records(line for line in lines if called_on(decode_record(line), keep, warmup=warmup))

    return evolve(
        run,
        settings=evolve(run.settings, objectives=without_floors(run.settings.objectives)),
        records=kept(run.records, warmup=False),
        warmup_records=kept(run.warmup_records, warmup=True),
        ending=evolve(run.ending, findings=run.stored_findings, part_of=run.ending.part_of or _whole(run)),
    )


def _whole(run: RunData) -> WholeRun:
    voiding = {found.code for found in run.voiding_findings}
    findings = for_every_part(run.findings[len(run.stored_findings) :], voiding)
    return WholeRun(
        requests=len(run.records),
        window=run.window,
        findings=findings,
        voiding=tuple(found.code for found in findings if found.code in voiding),
        overloaded_stages=run.overloaded_stages,
    )
