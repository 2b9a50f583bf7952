"""The outcome of a comparison."""

from collections.abc import Iterable
from typing import Any

import msgspec
from attrs import field, frozen

from llmperf_sdk._compare import tables
from llmperf_sdk._compare.gate import Gate, decide
from llmperf_sdk._compare.metrics import METRICS
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._errors import ConfigError, check_choice
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results.result import Result


@frozen(kw_only=True)
class Pair:
    """One candidate against the baseline, in one cell if they are sweeps. Index it by metric."""

    baseline: str
    candidate: str
    cell: str | None
    cautions: tuple[Finding, ...]
    """How the runs differ, and each one's own findings. Read these first."""
    differences: dict[str, Difference] = field(repr=False)
    baseline_runs: tuple[Result, ...] = field(repr=False, eq=False)
    candidate_runs: tuple[Result, ...] = field(repr=False, eq=False)

    def __getitem__(self, metric: str) -> Difference:
        check_choice("metric", metric, METRICS)
        return self.differences[metric]


@frozen(kw_only=True, repr=False)
class Comparison:
    """``comparison["ttft.p50"]`` is a metric of its only pair. Printing it shows a table."""

    pairs: tuple[Pair, ...]
    margin: float
    confidence: float
    tokenizer: str | None = None
    """The one that every run was recounted with."""

    def __getitem__(self, metric: str) -> Difference:
        if len(self.pairs) > 1:
            raise ConfigError(f"this comparison has {len(self.pairs)} pairs; use pairs[N][{metric!r}]")
        return self.pairs[0][metric]

    def gate(self, *fail_if: str, ignore: Iterable[str] = ()) -> Gate:
        """Decide for CI, by rules such as "ttft.p50" (its verdict) or "ttft.p99 > 10%" (worse by more).

        ``ignore`` takes the codes of cautions that would make it unusable, and "inconclusive".
        """
        return decide(self, fail_if, {ignore} if isinstance(ignore, str) else set(ignore))

    def to_dict(self) -> dict[str, Any]:
        """JSON values, without the runs."""
        names = ("baseline", "candidate", "cell", "cautions", "differences")
        pairs = [{name: getattr(pair, name) for name in names} for pair in self.pairs]
        method = {name: getattr(self, name) for name in ("margin", "confidence", "tokenizer")}
        whole = {"kind": "comparison", **method, "pairs": pairs}
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(whole))
        return plain

    def to_markdown(self, gate: Gate | None = None) -> str:
        """For a pull request. It opens with the ``gate``'s decision, if one is given."""
        return tables.as_markdown(self, gate)

    def __repr__(self) -> str:
        return tables.as_text(self)
