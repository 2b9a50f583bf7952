"""Exports results, comparisons, sweeps and capacity searches as JSON, CSV, Parquet or Arrow."""

from llmperf_sdk._core.writing import atomic_write
from llmperf_sdk.export._formats import to_arrow, write
from llmperf_sdk.export._schema import json_schema

__all__ = ["atomic_write", "json_schema", "to_arrow", "write"]
