"""``llmperf simulate``."""

from contextlib import suppress
from typing import Annotated

import typer

from llmperf_sdk._cli.flags import given
from llmperf_sdk.testing import SimulatedServer


def simulate(
    port: Annotated[
        int, typer.Option(help="The port to listen on, at 127.0.0.1. 0 takes any free port.")
    ] = 8000,
    tokenizer: Annotated[
        str | None, typer.Option(help="The tokenizer that the server counts prompts with.")
    ] = None,
    overhead: Annotated[
        float | None, typer.Option(help="The fixed overhead of each request, in seconds.")
    ] = None,
    prefill_per_token: Annotated[
        float | None, typer.Option(help="Seconds of prefill for each prompt token that is not cached.")
    ] = None,
    decode_per_token: Annotated[
        float | None, typer.Option(help="Seconds for each output token, with one request in the batch.")
    ] = None,
    batch_slowdown: Annotated[
        float | None,
        typer.Option(help="The fraction of --decode-per-token that each further request in the batch adds."),
    ] = None,
    max_batch: Annotated[
        int | None, typer.Option(help="The most requests that run at once. The rest wait in a queue.")
    ] = None,
    step_tokens: Annotated[
        int | None, typer.Option(help="The token budget of a step. Prompts are cut to fit it.")
    ] = None,
    kv_tokens: Annotated[
        int | None, typer.Option(help="The KV cache's capacity. When it is full, a request is preempted.")
    ] = None,
    decode_per_context_token: Annotated[
        float | None, typer.Option(help="Seconds that each token in the streams' contexts adds to a step.")
    ] = None,
    noise: Annotated[
        float | None, typer.Option(help="The standard deviation of a step's time, as a fraction of it.")
    ] = None,
    log: Annotated[
        str | None, typer.Option(help="A file to add each request's true seconds by cause to, as JSON Lines.")
    ] = None,
    context_tokens: Annotated[
        int | None, typer.Option(help="The most tokens in one request, prompt and output together.")
    ] = None,
    cache_tokens: Annotated[
        int | None, typer.Option(help="The size of the prefix cache, in tokens. 0 turns it off.")
    ] = None,
    adapters: Annotated[
        list[str] | None, typer.Option("--adapter", help="One more model name to serve. Repeatable.")
    ] = None,
) -> None:
    """Run a simulated, OpenAI-compatible server until Ctrl-C."""
    with suppress(KeyboardInterrupt), SimulatedServer(**given(**locals())) as server:
        print(f"A simulated server is at {server.url}", flush=True)
        print(
            f"Measure it: llmperf run --url {server.url} --tokenizer {tokenizer or 'simulated'}", flush=True
        )
        server.wait()
