"""Runs without sockets, on a virtual clock, so that times can be asserted exactly."""

import httpx
import trio
import trio.testing
from scripted import Listed

import llmperf_sdk as lp


class Words:
    """A token for each word, and a BOS before a prompt."""

    name = "words"

    def encode(self, text):
        return [1] * len(text.split())

    def encode_prompt(self, text):
        return [0, *self.encode(text)]

    def decode(self, ids):
        return " w" * len(ids)


def replay(*bodies, status=200, tokenizer=None, request=None, make=None, **options):
    """One request for each body: a list of bytes, pauses, and exceptions to raise."""
    waiting = iter(bodies)

    async def play(steps):
        for step in steps:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, bytes):
                yield step
            else:
                await trio.sleep(step)

    def respond(request):
        if request.method == "GET":
            return httpx.Response(404)
        if isinstance(body := next(waiting), Exception):
            raise body
        return httpx.Response(status, content=play(body))

    async def main():
        async with httpx.AsyncClient(transport=httpx.MockTransport(respond)) as client:
            settings = {"url": "http://127.0.0.1/v1", "model": "m", "client": client, **options}
            backend = make(**settings) if make else lp.get_backend("openai", **settings)
            workload = Listed(*filter(None, [request]), count=len(bodies), tokenizer=tokenizer)
            return await lp.arun(backend, workload, lp.Concurrency(1))

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def record_of(*steps, **options):
    return replay(steps, **options).records[0]
