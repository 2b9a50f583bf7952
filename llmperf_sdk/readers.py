"""For plugins that open another tool's results."""

from llmperf_sdk._results.imported import imported
from llmperf_sdk._textfile import opening, read_text

__all__ = ["imported", "opening", "read_text"]
