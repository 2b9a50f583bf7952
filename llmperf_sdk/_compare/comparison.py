"""The outcome of a comparison."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec
from attrs import frozen

from llmperf_sdk._compare import tables
from llmperf_sdk._compare.gate import Gate, decide
from llmperf_sdk._compare.pair import Pair
from llmperf_sdk._compare.rows import difference_table
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._render.notebook import pretty
from llmperf_sdk._render.text import printable
from llmperf_sdk._tables.frame import as_frame

if TYPE_CHECKING:
    from pandas import DataFrame


@frozen(kw_only=True, repr=False)
class Comparison:
    """The outcome of ``compare``. Printing it shows a table.

    With only one pair, ``comparison["ttft.p50"]`` returns that metric's ``Difference``.
    """

    pairs: tuple[Pair, ...]
    """One for each candidate, and in sweeps for each cell."""
    margin: float
    """The largest change that counts as "same", as a fraction."""
    confidence: float
    """The confidence level of the intervals."""
    tokenizer: str | None = None
    """The name of the tokenizer that every run was recounted with, if any."""

    def __getitem__(self, metric: str) -> Difference:
        if len(self.pairs) > 1:
            raise ConfigError(f"this comparison has {len(self.pairs)} pairs; use pairs[N][{metric!r}]")
        return self.pairs[0][metric]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The cautions of all pairs, which include each run's own findings."""
        return tuple(dict.fromkeys(caution for pair in self.pairs for caution in pair.cautions))

    def gate(self, *fail_if: str, ignore: Iterable[str] = ()) -> Gate:
        """Return a pass or fail decision for CI.

        The rule "ttft.p50" fails if that metric's verdict is "worse", and "ttft.p99 > 10%" if it is worse by
        more than 10%.

        ``ignore`` takes "inconclusive", and the codes of cautions that would make the decision "unusable".
        """
        return decide(self.pairs, self.margin, fail_if, {ignore} if isinstance(ignore, str) else set(ignore))

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as JSON values, without the runs."""
        names = ("baseline", "candidate", "cell", "cautions", "differences")
        pairs = [{name: getattr(pair, name) for name in names} for pair in self.pairs]
        method = {name: getattr(self, name) for name in ("margin", "confidence", "tokenizer")}
        whole = {"kind": "comparison", **method, "pairs": pairs}
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(whole))
        return plain

    def to_markdown(self, gate: Gate | None = None) -> str:
        """Return Markdown for a pull request. It opens with the ``gate``'s decision, if one is given."""
        return tables.as_markdown(self.pairs, method_of(self), gate)

    def to_pandas(self) -> "DataFrame":
        """Return a row for each pair and metric, as exports have. It needs the ``pandas`` extra."""
        return as_frame(difference_table(self.pairs))

    def __str__(self) -> str:
        return tables.as_text(self.pairs, method_of(self))

    def __repr__(self) -> str:
        what = tables.heading(self.pairs[0]) if len(self.pairs) == 1 else f"{len(self.pairs)} pairs"
        return f"<Comparison of {printable(what):.100}>"

    def _repr_html_(self) -> str:
        return tables.as_html(self.pairs, method_of(self))

    _repr_pretty_ = pretty


def method_of(comparison: Comparison) -> str:
    """Return a sentence on how the verdicts were reached."""
    recounted = f" Every run was recounted with {comparison.tokenizer}." if comparison.tokenizer else ""
    confidence, margin = (f"{share * 100:g}%" for share in (comparison.confidence, comparison.margin))
    return f"Verdicts are at {confidence} confidence, with a margin of {margin}.{recounted}"
