"""``llmperf demo``."""

import sys

from llmperf_sdk._cli.output import AsJson
from llmperf_sdk._cli.run import Out, measure
from llmperf_sdk._core.loads import Concurrency
from llmperf_sdk._prompts.synthetic import Synthetic
from llmperf_sdk._registry import get_backend
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer


def demo(out: Out = None, as_json: AsJson = False) -> None:
    """Benchmark a simulated server, to see what a run prints. Needs no network, API key or model."""
    print(
        "This server is simulated: the figures come from a model of batching, not from an LLM.\n",
        file=sys.stderr if as_json else sys.stdout,
    )
    with SimulatedServer(prefill_per_token=0.00001) as server:
        backend = get_backend("openai", url=server.url, model=server.model)
        workload = Synthetic(SimulatedTokenizer(), prompt_tokens=256, output_tokens=16)
        measure(backend, workload, Concurrency(16), as_json, requests=700, warmup=16, out=out)
