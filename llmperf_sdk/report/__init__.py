"""Makes reports: one HTML file that works offline, or its plots one by one. They need plotly."""

from llmperf_sdk.report._document import figures, write_html

__all__ = ["figures", "write_html"]
