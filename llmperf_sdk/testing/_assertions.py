"""Assertions about a server, for a test suite."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._core.protocols import Backend
from llmperf_sdk._core.request import Request
from llmperf_sdk._result import Result
from llmperf_sdk._studies.consistency import check_consistency
from llmperf_sdk.testing._conformance import require


def assert_not_worse(comparison: Comparison, *fail_if: str, ignore: Iterable[str] = ()) -> None:
    """Raise AssertionError, with the reasons and the table, unless ``comparison.gate`` passes."""
    __tracebackhide__ = True
    if not (gate := comparison.gate(*fail_if, ignore=ignore)):
        raise AssertionError(f"{gate}\n\n{comparison}")


def assert_consistent(
    subject: Backend | Result,
    request: Request | str | None = None,
    *,
    snapshot: str | PathLike[str] | None = None,
    update: bool = False,
    **options: Any,
) -> None:
    """Run ``check_consistency``, and raise AssertionError unless the replies are consistent.

    With ``update``, consistent replies become the new snapshot. A missing snapshot fails the test, so that a
    check cannot pass just because there is no file.
    """
    __tracebackhide__ = True
    missing = snapshot is not None and not update and not Path(snapshot).exists()
    require(not missing, f"there is no snapshot {snapshot}; write it with update=True")
    outcome = check_consistency(subject, request, snapshot=None if update else snapshot, **options)
    require(outcome, str(outcome))
    if update and snapshot is not None:
        outcome.result.save(snapshot, overwrite=True)
