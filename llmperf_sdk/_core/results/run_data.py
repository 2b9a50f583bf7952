"""Everything that is known of a run, and what follows from it. ``Result`` is its public face."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from attrs import Factory, evolve, frozen

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results import file
from llmperf_sdk._core.results.columns import Columns
from llmperf_sdk._core.results.findings.evidence import Evidence
from llmperf_sdk._core.results.findings.outcomes import without_quoted_prompt
from llmperf_sdk._core.results.findings.overload import overloaded_stages
from llmperf_sdk._core.results.findings.parts import check_part
from llmperf_sdk._core.results.findings.table import FINDINGS, check_run, voids_figures
from llmperf_sdk._core.results.keys import GroupKey, check_key, distinct, equal_to, keys_of
from llmperf_sdk._core.results.metrics import Outcome, Summary
from llmperf_sdk._core.results.objective import ERROR_RATE, as_objective, meets_all, without_floors
from llmperf_sdk._core.results.rates import Traffic
from llmperf_sdk._core.results.record import ServerSample, Settings
from llmperf_sdk._core.results.server_samples import server_figures
from llmperf_sdk._core.results.steady_state import find_window, stage_window
from llmperf_sdk._core.results.store import Records, SharedStore
from llmperf_sdk._core.results.summary import summarize, without_voided_verdicts
from llmperf_sdk._core.results.window import Window, measured
from llmperf_sdk._core.writing import Sources

_MOST_TURNS_PRINTED = 12


@frozen(kw_only=True, eq=False)
class RunData:
    settings: Settings
    records: Records
    warmup_records: Records = Factory(Records)
    server_metrics: tuple[ServerSample, ...] = ()
    ending: file.Ending = Factory(file.Ending)
    sources: Sources = None
    """The files that the prompts were copied from."""

    @cached_property
    def window(self) -> Window | None:
        if whole := self.ending.part_of:
            return whole.window
        return find_window(
            self.records.columns, self.warmup_records.columns, self.settings.load, self.ending.stopped_at
        )

    @property
    def measured(self) -> Columns:
        """The requests that give the summary's percentiles: successes that met the whole load."""
        return measured(self.records.columns, self.window).ok

    def traffic(self, window: Window) -> Traffic:
        """Return the requests that the rates over this window are measured from."""
        objectives = [as_objective(text) for text in self.settings.objectives]
        parts = [self.warmup_records.columns, self.records.columns]
        return Traffic(parts, window, partial(meets_all, objectives=objectives))

    @cached_property
    def _evidence(self) -> Evidence:
        if reported := self.ending.reported:
            unknown = (
                Outcome(text, None, None, "the file has only a summary") for text in self.settings.objectives
            )
            summary = evolve(reported, objectives=tuple(unknown))
        else:
            settings = _without_hourly_price(self.settings) if self.ending.part_of else self.settings
            summary = summarize(self.records.columns, [self.warmup_records.columns], self.window, settings)
            if self.server_metrics and not self.ending.part_of:  # a part cannot be charged the whole server
                figures = server_figures(self.server_metrics, self.window, summary.output_tokens_per_second)
                summary = evolve(summary, **figures)
        was_staggered = any(part.columns.in_ramp.any() for part in (self.records, self.warmup_records))
        warmups = self.warmup_records.columns
        return Evidence(
            self.settings, self.records, warmups, summary, self.window, was_staggered, self.server_metrics
        )

    @cached_property
    def summary(self) -> Summary:
        summary = self._evidence.summary
        return without_voided_verdicts(summary, self.voided) if summary.objectives else summary

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        whole = self.ending.part_of
        found = check_part(self._evidence, whole.findings) if whole else check_run(self._evidence)
        return (*self.stored_findings, *found)

    @cached_property
    def stored_findings(self) -> tuple[Finding, ...]:
        """The findings that the records cannot show."""
        return tuple(without_quoted_prompt(finding, self.records) for finding in self.ending.findings)

    @cached_property
    def voiding_findings(self) -> list[Finding]:
        """The findings that void figures in this run, the gravest first."""
        whole = self.ending.part_of
        inherited = {f.code: f.code in whole.voiding for f in whole.findings} if whole else {}
        return [
            found
            for found in self.findings
            if found.code in FINDINGS
            and (inherited[found.code] if found.code in inherited else voids_figures(found, self._evidence))
        ]

    @property
    def is_overloaded(self) -> bool:
        """Whether the queue grew, in the run or in any of its stages."""
        return any(found.code == "queue_growing" for found in self.findings)

    @cached_property
    def overloaded_stages(self) -> tuple[int, ...]:
        """The stages whose queue grew."""
        whole = self.ending.part_of
        return whole.overloaded_stages if whole else tuple(overloaded_stages(self._evidence))

    @property
    def voided(self) -> dict[str, Finding]:
        """Each voided figure, with the gravest finding that voids it."""
        return self.voided_by(self.voiding_findings)

    def voided_by(self, findings: list[Finding]) -> dict[str, Finding]:
        limited = {
            as_objective(text).metric.partition(".")[0] for text in without_floors(self.settings.objectives)
        }
        voided: dict[str, Finding] = {}
        for found in reversed(findings):
            figures = FINDINGS[found.code].voids_under(self.settings.load)
            if figures & (limited - {ERROR_RATE}):  # these two count the requests that were within the limits
                figures |= {"goodput", "attainment"}
            voided |= dict.fromkeys(figures, found)
        return voided

    @cached_property
    def groups(self) -> dict[str, dict[Any, Summary]]:
        """The summaries by stage, label, model, URL, turn and kind of agent, where the records have those."""
        records = self.records.columns
        keys = {
            "stage": True,
            "label": True,
            "model": len(set(records.model)) > 1,
            "url": isinstance(self.settings.backend.get("urls"), list) and "url" in records.notes(),
            "is_first_turn" if (records.turn > _MOST_TURNS_PRINTED).any() else "turn": True,
            "is_subagent": (records.parent >= 0).any(),
        }
        return {key: groups for key in filter(keys.get, keys) if (groups := self.summary_by(key))}

    def summary_by(self, key: GroupKey) -> dict[Any, Summary]:
        records, warmups = self.records.columns, self.warmup_records.columns
        check_key(key, self.records)
        keys = keys_of(self.records, key, warmup=False)
        warmup_keys = keys_of(self.warmup_records, key, warmup=True)
        settings = evolve(self.settings, objectives=without_floors(self.settings.objectives))
        if key != "stage" or self.ending.part_of:  # a whole stage has its own span
            settings = _without_hourly_price(settings)
        stages = self.settings.load.get("stages", ())
        summaries = {}
        for name in distinct(keys):
            inside, window = equal_to(name, keys), self.window
            if key == "stage" and window and stages:
                window = stage_window(window, stages, name, records[inside], self.ending.stopped_at)
                others = [warmups[window.overlaps(warmups)], records[~inside & window.overlaps(records)]]
            else:
                others = [warmups[equal_to(name, warmup_keys)]]
            summary = summarize(records[inside], others, window, settings)
            summaries[name] = without_voided_verdicts(summary, self._voided_in(key, name))
        return summaries

    def _voided_in(self, key: GroupKey, name: Any) -> dict[str, Finding]:
        """Return the figures that are voided in one group. A stage answers only for its own queue."""
        voided = self.voided if self.settings.objectives else {}
        if key == "stage" and name not in self.overloaded_stages:
            return {figure: found for figure, found in voided.items() if found.code != "queue_growing"}
        return voided

    def compute_figures(self) -> None:
        """Fill the cached figures while the records' columns are at hand."""
        self.summary, self.voiding_findings, self.groups  # noqa: B018

    def move_to(self, store: SharedStore) -> None:
        """Give up the records' memory, for a study of many runs. The figures are computed first."""
        self.compute_figures()
        self.records.move_to(store)
        self.warmup_records.move_to(store)

    def lines(self) -> Iterator[bytes]:
        """Yield the lines of the result file."""
        yield file.header_line(self.settings)
        for part, warmup in ((self.warmup_records, True), (self.records, False)):
            yield from (file.record_line(record, warmup=warmup) for record in part.each_encoded())
        yield from (file.line("server", sample) for sample in self.server_metrics)
        yield file.line("end", self.ending)


def _without_hourly_price(settings: Settings) -> Settings:
    """Return the settings for a part of a run, which cannot be charged the whole hour."""
    return evolve(settings, prices={}) if "hour" in settings.prices else settings
