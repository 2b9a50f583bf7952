"""The result of a run, as users see it."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

import msgspec
from attrs import asdict, evolve, field, frozen

from llmperf_sdk._core.errors import ConfigError, LLMPerfError, check_choice
from llmperf_sdk._core.protocols import Finding, Tokenizer
from llmperf_sdk._core.results.file import Ending
from llmperf_sdk._core.results.filter import filtered
from llmperf_sdk._core.results.metrics import Summary
from llmperf_sdk._core.results.objective import Objective, as_objective, as_texts
from llmperf_sdk._core.results.prices import Prices, check_prices
from llmperf_sdk._core.results.privacy import shareable
from llmperf_sdk._core.results.reading import read_run_data, read_run_data_from
from llmperf_sdk._core.results.record import Note, RequestRecord, ServerSample, Settings
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._core.results.store import Records, SharedStore, as_records
from llmperf_sdk._core.results.value import value_of
from llmperf_sdk._core.streams import Writable, check_writable, copy_to, name_of, scratch_file
from llmperf_sdk._core.writing import Sources, atomic_write
from llmperf_sdk._groups import Groups, as_groups
from llmperf_sdk._prompts.counting import check_tokenizer
from llmperf_sdk._recount import recount
from llmperf_sdk._render import summary as render
from llmperf_sdk._render.notebook import pretty
from llmperf_sdk._tables.frame import as_frame
from llmperf_sdk._tables.requests import request_table

if TYPE_CHECKING:
    from pandas import DataFrame


@frozen(kw_only=True, repr=False)
class Result:
    """The records of a run, and what follows from them. Printing it shows a table."""

    settings: Settings
    """How the run was set up."""
    records: Records = field(converter=as_records)
    """A sequence of ``RequestRecord``. Those of a long run wait in a temporary file."""
    warmup_records: Records = field(factory=Records, converter=as_records)
    """The same for the warm-up requests."""
    server_metrics: tuple[ServerSample, ...] = ()
    """The server's metrics, twice a second, if the backend was asked to read them."""
    _ending: Ending = field(factory=Ending)
    _sources: Sources = field(default=None, eq=False)

    @cached_property
    def _data(self) -> RunData:
        return RunData(
            settings=self.settings,
            records=self.records,
            warmup_records=self.warmup_records,
            server_metrics=self.server_metrics,
            ending=self._ending,
            sources=self._sources,
        )

    @property
    def tags(self) -> dict[str, Note]:
        """The run's ``tags``."""
        return self.settings.tags

    @property
    def predicted(self) -> bool:
        """Whether a model made the records, and nothing was measured."""
        return self.settings.predicted

    @property
    def summary(self) -> Summary:
        """The run's figures."""
        return self._data.summary

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Reasons not to trust this run, the gravest first."""
        return self._data.findings

    def value(self, name: str) -> float:
        """Return one figure, such as "ttft.p99.9", "latency.mean", "goodput" or "extra.cost.p50".

        Times are seconds. A figure that this run cannot show raises ``LLMPerfError`` with the reason: too
        few values, a tail that timeouts cut off, or a finding that voids it. A bad name is a ``ConfigError``.
        """
        return value_of(self._data, name)

    def filter(self, keep: Callable[[RequestRecord], object]) -> "Result":
        """Return a result of the records that ``keep`` accepts. It is given the warm-up ones too.

        The window stays the same, so the rates of parts add up to the run's. The run's findings stay where
        they void figures or concern the load. Floors on rates, being about the whole run, are left out.
        """
        return as_result(filtered(self._data, keep))

    def summary_by(self, key: str | Callable[[RequestRecord], Hashable]) -> Groups:
        """Return a dict with a summary for each value of a key. Records that have none are left out.

        The key is a field such as "label", "stage" or "turn", a name in ``record.extra``, or a function of a
        record. A group's rates are its part of the run's, but a stage's are measured over its own span.
        """
        return as_groups(self._data.summary_by(key), key, self.settings)

    def reassess(
        self, *, objectives: Iterable[Objective | str] | None = None, prices: Prices | None = None
    ) -> "Result":
        """Return the same records under other objectives or prices."""
        settings = self.settings
        if objectives is not None:
            texts = tuple(str(as_objective(text)) for text in as_texts(objectives))
            settings = evolve(settings, objectives=texts)
        if prices is not None:
            check_prices(prices)
            settings = evolve(settings, prices={name: float(price) for name, price in prices.items()})
        return evolve(self, settings=settings)

    def recount(self, tokenizer: Tokenizer, *, count: Literal["text", "model"] = "text") -> "Result":
        """Return the result in this tokenizer's tokens, counted from the kept text.

        The server's counts are kept. ``count="model"`` adds special tokens and the chat template to prompts.
        """
        check_tokenizer(tokenizer)
        check_choice("count", count, ("text", "model"))
        return as_result(recount(self._data, tokenizer, count))

    def save(self, path: str | PathLike[str] | Writable, *, overwrite: bool = False) -> None:
        """Write the result as JSON Lines, whole or not at all. The file is read back before it appears.

        An existing file is an error, unless ``overwrite`` is set. ``path`` may be a binary file object, which
        is written from its position, flushed and left open.
        """
        if isinstance(path, str | PathLike):
            with atomic_write(path, overwrite=overwrite, sources=self._sources) as stream:
                self._write(stream, fspath(path), lambda: read_run_data(Path(stream.name)), stream.name)
            return
        check_writable(path)
        name = name_of(path)
        with scratch_file() as draft:
            self._write(draft, name, lambda: read_run_data_from(draft, name), name)
            draft.seek(0)
            copy_to(path, draft)

    def _write(self, draft: IO[bytes], name: str, read_back: Callable[[], object], draft_name: str) -> None:
        try:
            for line in self._data.lines():
                draft.write(line)
            draft.flush()
            if read_back() is None:
                raise ValueError("its first line is not a header")
        except (LLMPerfError, TypeError, ValueError, RecursionError) as error:
            cause = str(error).removeprefix(f"{draft_name}, ")
            raise ConfigError(f"{name} is not written, since it would not open: {cause}") from None

    def to_pandas(self) -> "DataFrame":
        """Return a row for each request, with a column "extra.NAME" for each note.

        The rows where ``measured`` is true give the summary's percentiles. It needs the ``pandas`` extra.
        """
        if self._ending.reported:
            raise ConfigError("this result has only a summary, and so no rows for a table; use to_dict")
        return as_frame(request_table({}, [({}, self._data)]))

    def to_dict(self, *, records: bool = False) -> dict[str, Any]:
        """Return JSON values that hold no prompts.

        ``records`` adds the prompts with the rest: each request, the warm-up ones and the server's metrics.
        """
        whole = {
            "kind": "result",
            "settings": self.settings if records else shareable(self.settings),
            "summary": self.summary,
            "findings": self.findings,
        }
        if records:
            whole |= {name: getattr(self, name) for name in ("records", "warmup_records", "server_metrics")}
        for key, groups in self._data.groups.items():  # JSON's keys are text, and its truths are lower case
            whole[f"by_{key}"] = {str(k).lower() if isinstance(k, bool) else k: v for k, v in groups.items()}
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(whole, enc_hook=list))
        return plain

    def __str__(self) -> str:
        return render.as_text(self._data)

    def __repr__(self) -> str:
        return f"<Result of {len(self.records)} requests: {render.title(self.settings)}>"

    def _repr_html_(self) -> str:
        return render.as_html(self._data)

    _repr_pretty_ = pretty


def data_of(result: Result) -> RunData:
    """Return what comparisons, reports, exports and studies compute with: columns, window and groups."""
    return result._data


def as_result(data: RunData) -> Result:
    return Result(**asdict(data, recurse=False))


def moved_to(store: SharedStore, result: Result) -> Result:
    """Return the result, which now keeps its records in the store and not in memory."""
    result._data.move_to(store)
    return result


def read_result(path: Path) -> Result | None:
    """Open a result file, or return None if it is not ours."""
    data = read_run_data(path)
    return None if data is None else as_result(data)
