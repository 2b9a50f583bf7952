"""For plugins that read files, and that open another tool's results."""

from llmperf_sdk._core.reading import opening, read_text
from llmperf_sdk._core.text import fix_surrogates
from llmperf_sdk._imported import decode_reply, imported
from llmperf_sdk._parsing.json_file import read_json, read_json_values
from llmperf_sdk._parsing.toml_file import read_toml
from llmperf_sdk._plan_paths import resolve_paths

__all__ = [
    "decode_reply",
    "fix_surrogates",
    "imported",
    "opening",
    "read_json",
    "read_json_values",
    "read_text",
    "read_toml",
    "resolve_paths",
]
