"""``llmperf plugins``."""

from llmperf_sdk._cli.output import complain
from llmperf_sdk._registry import KINDS, discover
from llmperf_sdk._render.text import printable


def plugins() -> None:
    """List the backends, tokenizers, workloads and other parts that plugins offer, and broken plugins."""
    catalogue = discover()
    for kind in KINDS:
        for name in sorted(catalogue.factories[kind]):
            print(printable(f"{kind:<10} {name:<14} {catalogue.providers[kind, name]}"))
    for problem in catalogue.problems:
        complain("warning", problem)
