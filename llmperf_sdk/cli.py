"""For plugins that add a command, which then treats signals, secrets and lost output as ours do."""

from llmperf_sdk._cli.outcomes import measure_and_print
from llmperf_sdk._cli.process import run_app

__all__ = ["measure_and_print", "run_app"]
