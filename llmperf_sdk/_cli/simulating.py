"""``llmperf demo`` and ``llmperf simulate``."""

import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from llmperf_sdk._cli.flags import given
from llmperf_sdk._cli.measuring import Out, measure
from llmperf_sdk._cli.output import AsJson
from llmperf_sdk._plan.loads import Concurrency
from llmperf_sdk._plan.synthetic import Synthetic
from llmperf_sdk._registry import get_backend
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer


def demo(out: Out = None, as_json: AsJson = False) -> None:
    """Measure a simulated server. Needs no network, key or model."""
    print(
        "This server is simulated: the figures come from a model of batching, not from an LLM.\n",
        file=sys.stderr if as_json else sys.stdout,
    )
    os.environ["no_proxy"] = "*"
    with SimulatedServer(prefill_per_token=0.00001) as server:
        backend = get_backend("openai", url=server.url, model=server.model)
        workload = Synthetic(SimulatedTokenizer(), prompt_tokens=256, output_tokens=16)
        measure(backend, workload, Concurrency(16, ramp=0.2), as_json, requests=700, out=out)


def simulate(
    port: Annotated[int, typer.Option(help="On 127.0.0.1. 0 takes any free one.")] = 8000,
    tokenizer: Annotated[str | None, typer.Option(help="What it counts prompts with.")] = None,
    overhead: Annotated[float | None, typer.Option(help="Seconds for each request.")] = None,
    prefill_per_token: Annotated[float | None, typer.Option(help="Seconds an uncached prompt token.")] = None,
    decode_per_token: Annotated[
        float | None, typer.Option(help="Seconds a step, for a lone request.")
    ] = None,
    batch_slowdown: Annotated[float | None, typer.Option(help="What each further request adds.")] = None,
    max_batch: Annotated[int | None, typer.Option(help="Requests beyond this many queue.")] = None,
    context_tokens: Annotated[int | None, typer.Option(help="The most prompt and output tokens.")] = None,
    cache_tokens: Annotated[int | None, typer.Option(help="The size of the prefix cache.")] = None,
) -> None:
    """Serve the simulated, OpenAI-compatible server until Ctrl-C."""
    with suppress(KeyboardInterrupt), SimulatedServer(**given(**locals())) as server:
        print(f"A simulated server is at {server.url}", flush=True)
        print(
            f"Measure it: llmperf run --url {server.url} --tokenizer {tokenizer or 'simulated'}", flush=True
        )
        server.wait()
