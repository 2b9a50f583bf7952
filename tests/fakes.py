"""In-process backends and workloads, and a way to run them in virtual time."""

from functools import partial
from itertools import count, islice

import anyio
import pytest
import trio
import trio.testing

import llmperf_sdk as lp


def near(expected):
    """Exact, but for floating point."""
    return pytest.approx(expected, abs=1e-7)


def in_virtual_time(main):
    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def virtual_run(backend, workload, load, **options):
    """Prompts are made in real time, so keep to the 4096 that are ready when the clock starts."""
    return in_virtual_time(partial(lp.arun, backend, workload, load, **options))


def virtual_search(backend, workload, objectives, **options):
    return in_virtual_time(partial(lp.afind_capacity, backend, workload, objectives, **options))


def codes(result):
    return {finding.code for finding in result.findings}


class Words:
    """One token for each word."""

    name = "words"

    def encode(self, text):
        return [len(word) for word in text.split()]

    def decode(self, ids):
        return " ".join("x" * length for length in ids)


class Numbered:
    """The prompts "0", "1", ...: endless, or ``size`` of them."""

    def __init__(self, size=None, *, tokenizer=None, seed=0, **fields):
        self.size, self.finite, self.fields = size, size is not None, fields
        self.tokenizer, self.seed = tokenizer, seed

    def requests(self, context):
        return (lp.Request(str(n), **self.fields) for n in islice(count(), self.size))


class Talks:
    """Endless conversations."""

    def __init__(self, turns, think_time):
        self.turns, self.think_time = turns, think_time

    def describe(self):
        return {"name": "talks", **vars(self)}

    def requests(self, context):
        later = [lp.Request("more", think_time=self.think_time)] * (self.turns - 1)
        return (lp.Request(str(n), follow_ups=later) for n in count())


class Calls:
    """A backend made of one async function."""

    def __init__(self, generate, **attributes):
        vars(self).update(generate=generate, **attributes)


class Steady:
    """Sends ``tokens`` words: the first after ``ttft`` (or ``slow[number]``), then one each ``gap``."""

    def __init__(self, ttft=0.01, gap=0.01, tokens=2, *, slow=None, reason="length", **usage):
        self.ttft, self.gap, self.tokens, self.slow, self.reason = ttft, gap, tokens, slow or {}, reason
        self.usage = {"output_tokens": tokens, **usage}
        self.prompts = []
        self.open = self.most_open = 0

    async def generate(self, request, reply):
        self.prompts.append(request.prompt)
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            for token in range(self.tokens):
                await anyio.sleep(self.gap if token else self.slow.get(int(request.prompt), self.ttft))
                reply.text(" word")
            reply.finish(self.reason, **self.usage)
        finally:
            self.open -= 1


class Queue:
    """``slots`` requests at once, each for ``seconds``."""

    def __init__(self, slots, seconds):
        self.slots, self.seconds, self.runs = slots, seconds, 0

    async def __aenter__(self):
        self.limiter = anyio.Semaphore(self.slots)
        self.runs += 1

    async def __aexit__(self, *error):
        pass

    async def generate(self, request, reply):
        async with self.limiter:
            await anyio.sleep(self.seconds)
        reply.text("a")
        reply.finish("length", output_tokens=1)


def scripted(*steps, **attributes):
    """Each step is (milliseconds from the start, a method of Reply, its argument or None, keywords)."""

    async def generate(request, reply):
        start = anyio.current_time()
        for at, method, argument, *keywords in steps:
            await anyio.sleep_until(start + at / 1000)
            getattr(reply, method)(*([] if argument is None else [argument]), **dict(*keywords))

    return Calls(generate, **attributes)


def play(*steps, tokenizer=None, **attributes):
    """The result of one scripted request."""
    return virtual_run(scripted(*steps, **attributes), Numbered(1, tokenizer=tokenizer), lp.Concurrency(1))
