"""The summaries of a run's groups, as users see them."""

import reprlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from llmperf_sdk._core.results.metrics import Summary
from llmperf_sdk._core.results.record import Settings
from llmperf_sdk._render.notebook import pretty, section
from llmperf_sdk._render.summary import group_table
from llmperf_sdk._render.text import aligned
from llmperf_sdk._tables.frame import as_frame
from llmperf_sdk._tables.summaries import summary_table

if TYPE_CHECKING:
    from pandas import DataFrame


class Groups(dict[Any, Summary]):
    """The outcome of ``Result.summary_by``: a dict with a summary for each key. Printing it shows a table."""

    _key = "key"
    _settings = Settings()

    def to_pandas(self) -> "DataFrame":
        """Return a row for each group, with its ``key`` and its figures. It needs the ``pandas`` extra."""
        frame = as_frame(summary_table({}, (({}, summary) for summary in self.values())))
        frame.insert(0, "key", list(self))
        return frame

    def __str__(self) -> str:
        rows, legend = group_table(self._settings, self._key, self)
        return "\n".join([*aligned(rows), *legend])

    def __repr__(self) -> str:
        return f"<Groups by {self._key!r}: {reprlib.repr(list(self))}>"

    def _repr_html_(self) -> str:
        rows, legend = group_table(self._settings, self._key, self)
        return section(f"{len(self)} groups by {self._key}", tables=[rows], notes=legend)

    _repr_pretty_ = pretty


def as_groups(summaries: Mapping[Any, Summary], key: object, settings: Settings) -> Groups:
    groups = Groups(summaries)
    groups._key, groups._settings = key if isinstance(key, str) else "key", settings
    return groups
