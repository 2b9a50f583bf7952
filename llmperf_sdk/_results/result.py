"""A finished run."""

from collections.abc import Iterable
from functools import cached_property
from os import PathLike
from typing import Any, Literal

import msgspec
import numpy as np
from attrs import evolve, field, frozen

from llmperf_sdk._errors import check_choice
from llmperf_sdk._plan.counting import PromptCounter, check_tokenizer
from llmperf_sdk._protocols import Finding, Tokenizer
from llmperf_sdk._protocols.abilities import describe
from llmperf_sdk._results import file, table
from llmperf_sdk._results.columns import known
from llmperf_sdk._results.findings import examine
from llmperf_sdk._results.findings.evidence import Evidence
from llmperf_sdk._results.objective import Objective, Outcome, as_objective, as_texts
from llmperf_sdk._results.prices import Prices, check_prices
from llmperf_sdk._results.record import ServerSample, Settings
from llmperf_sdk._results.records import Records, as_records
from llmperf_sdk._results.recount import recounted, without_counts
from llmperf_sdk._results.summary import Summary, summarize
from llmperf_sdk._results.window import Window, find_window, stage_window

GROUPS: tuple[Literal["label", "stage", "turn"], ...] = ("stage", "label", "turn")


@frozen(kw_only=True, repr=False)
class Result:
    """The records of a run, and what follows from them. Printing it shows a table."""

    settings: Settings
    records: Records = field(converter=as_records)
    """A sequence of ``RequestRecord``. Those of a long run wait in a temporary file."""
    warmup_records: Records = field(factory=Records, converter=as_records)
    server_metrics: tuple[ServerSample, ...] = ()
    """Twice a second, if the backend was asked to read them."""
    _ending: file.Ending = field(factory=file.Ending)

    @cached_property
    def summary(self) -> Summary:
        if reported := self._ending.reported:
            unknown = (Outcome(objective, None, False) for objective in self.settings.objectives)
            return evolve(reported, objectives=tuple(unknown))
        return summarize(self.records._columns, [self.warmup_records._columns], self._window, self.settings)

    def summary_by(self, key: Literal["label", "stage", "turn"]) -> dict[Any, Summary]:
        """A summary for each label, stage or turn. Records that have none are left out.

        A label's or a turn's rates are its part of the run's. A stage's are measured over its own span.
        """
        check_choice("key", key, GROUPS)
        values = getattr(self.records._columns, key)
        names = set(values) - {None} if key == "label" else set(map(int, np.unique(values[known(values)])))
        return {name: self._summary_of(key, name) for name in sorted(names)}

    def _summary_of(self, key: str, name: Any) -> Summary:
        records, warmups, window = self.records._columns, self.warmup_records._columns, self._window
        if key == "stage" and window and (stages := self.settings.load.get("stages")):
            window = stage_window(window, [s["seconds"] for s in stages], name, self._ending.stopped_at)
            others = [part[~part.has(key, name) & window.meets(part)] for part in (warmups, records)]
        else:
            others = [warmups[warmups.has(key, name)]]
        shared = key != "stage" and "hour" in self.settings.prices  # no part can be charged the whole hour
        settings = evolve(self.settings, prices={}) if shared else self.settings
        return summarize(records[records.has(key, name)], others, window, settings)

    def reassess(
        self, *, objectives: Iterable[Objective | str] | None = None, prices: Prices | None = None
    ) -> "Result":
        """The same records under other objectives or prices."""
        settings = self.settings
        if objectives is not None:
            settings = evolve(
                settings, objectives=tuple(str(as_objective(text)) for text in as_texts(objectives))
            )
        if prices is not None:
            check_prices(prices)
            settings = evolve(settings, prices={name: float(price) for name, price in prices.items()})
        return evolve(self, settings=settings)

    def recount(self, tokenizer: Tokenizer, *, count: Literal["text", "model"] = "text") -> "Result":
        """A new result, measured in this tokenizer's tokens from the kept text. The server's counts are kept.

        ``count="model"`` adds special tokens and the chat template to each prompt.
        """
        check_tokenizer(tokenizer)
        check_choice("count", count, ("text", "model"))
        count_prompt = PromptCounter(
            tokenizer, self.settings.backend.get("form", "text"), bare=count == "text"
        )
        records, warmups = (
            as_records(recounted(record, tokenizer, count_prompt) for record in part)
            for part in (self.records, self.warmup_records)
        )
        reported = self._ending.reported
        return evolve(
            self,
            settings=evolve(self.settings, tokenizer=describe(tokenizer), recounted=count),
            records=records,
            warmup_records=warmups,
            ending=evolve(self._ending, reported=reported and without_counts(reported)),
        )

    @cached_property
    def _groups(self) -> dict[str, dict[Any, Summary]]:
        return {key: groups for key in GROUPS if (groups := self.summary_by(key))}

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """Why not to trust this run, the gravest first."""
        evidence = Evidence(self.settings, self.records, self.summary, self._window)
        return (*self._ending.findings, *examine(evidence))

    @cached_property
    def _window(self) -> Window | None:
        return find_window(
            self.records._columns, self.settings.load.get("ramp", 0.0), self._ending.stopped_at
        )

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the result as JSON Lines. An existing file is an error, unless ``overwrite`` is set."""
        with file.writing(path, overwrite=overwrite) as stream:
            stream.write(file.header_line(self.settings))
            for part, warmup in ((self.warmup_records, True), (self.records, False)):
                stream.writelines(file.record_line(record, warmup=warmup) for record in part._each_encoded())
            stream.writelines(file.line("server", sample) for sample in self.server_metrics)
            stream.write(file.line("end", self._ending))

    def to_dict(self, *, records: bool = False) -> dict[str, Any]:
        """JSON values. ``records`` adds each request, the warm-up ones and the server's metrics."""
        names = ["settings", "summary", "findings"]
        names += ["records", "warmup_records", "server_metrics"] if records else []
        groups = {f"by_{key}": groups for key, groups in self._groups.items()}
        whole = {"kind": "result", **{name: getattr(self, name) for name in names}, **groups}
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(whole, enc_hook=list))
        return plain

    def __str__(self) -> str:
        return table.as_text(self)

    def __repr__(self) -> str:
        return f"<Result of {len(self.records)} requests: {table.title(self.settings)}>"

    def _repr_html_(self) -> str:
        return table.as_html(self)
