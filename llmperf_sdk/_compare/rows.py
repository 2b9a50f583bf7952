"""Builds a comparison's table for exports and pandas, with a row for each pair and metric."""

from collections.abc import Iterable

import attrs

from llmperf_sdk._compare.pair import Pair
from llmperf_sdk._compare.verdicts import Difference
from llmperf_sdk._tables.table import ExportTable, Kind, kinds_of, table_from


def difference_table(pairs: Iterable[Pair]) -> ExportTable:
    kinds: dict[str, Kind] = {"baseline_name": "text", "candidate_name": "text", "cell": "text"}
    for name, kind in kinds_of(Difference).items():
        kinds |= {"interval_low": "float", "interval_high": "float"} if name == "interval" else {name: kind}
    rows = [
        {"baseline_name": pair.baseline, "candidate_name": pair.candidate, "cell": pair.cell}
        | dict(zip(("interval_low", "interval_high"), found.interval or (None, None), strict=True))
        | attrs.asdict(found)
        for pair in pairs
        for found in pair.differences.values()
    ]
    return table_from(kinds, rows)
