"""A batching server in virtual time that shares no code with the SDK's model, and schedules in other ways."""

from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from random import Random

import anyio
from fakes import in_virtual_time

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

TOKENIZER = SimulatedTokenizer()
CAUSES = ("queue", "prefill", "decode", "batching", "others_prefill", "paused")


@dataclass(eq=False)
class Sequence:
    prompt: int
    output: int
    deliver: object
    truth: Counter = field(default_factory=Counter)
    done: int = 0
    made: int = 0
    since: float = 0.0
    paused: bool = False


@dataclass
class Engine:
    seats: int = 64
    budget: int = 10**9
    memory: int = 10**9
    prefill_first: bool = False
    """Prompts have steps of their own, as in TGI and SGLang."""
    reserve: bool = False
    """Room for the whole output is set aside. Otherwise the longest request may be swapped out."""
    roofline: bool = False
    """A step takes the longer of its memory's time and its arithmetic's, and not their sum."""
    noise: float = 0.03
    guesses: int = 0
    tenant_rate: float = 0.0
    tenant_prompts: tuple = (200, 600)
    slow_spells: float = 1.0
    """For every other two seconds of work, all takes so many times as long."""
    mixed_prefill: float = 1.0
    """A prompt's tokens cost so many times as much beside a stream, as they can in llama.cpp."""
    worked: float = 0.0
    step: float = 0.02

    def seconds(self, streams, context, prefill):
        prefill *= self.mixed_prefill if streams else 1
        memory, arithmetic = self.step + context * 4e-7, (streams + prefill) * 1.5e-4
        return (max(memory, arithmetic) if self.roofline else memory + arithmetic) + streams * 6e-4

    async def serve(self):
        self.queue, self.batch, self.swapped, self.chance = [], [], [], Random(0)
        while True:
            self.wake = anyio.Event()
            if not (self.queue or self.batch or self.swapped):
                await self.wake.wait()
            await self.one_step()

    async def tenant(self):
        chance, before = Random(1), self.worked
        while self.tenant_rate and self.worked == before:  # when the load begins depends on real time
            await anyio.sleep(0.001)
        while self.tenant_rate:
            await anyio.sleep(chance.expovariate(self.tenant_rate))
            self.add(
                Sequence(chance.randint(*self.tenant_prompts), chance.randint(20, 60), lambda tokens: None)
            )

    def add(self, sequence):
        sequence.since = anyio.current_time()
        self.queue.append(sequence)
        self.wake.set()

    def needs(self, sequences):
        return sum(s.prompt + (s.output if self.reserve else s.made + 1) for s in sequences)

    def schedule(self):
        while self.needs(self.batch) > self.memory:
            self.swapped.append(longest := max(self.batch, key=lambda s: s.prompt + s.made))
            self.batch.remove(longest)
            longest.paused = True
        while self.swapped and self.needs([*self.batch, self.swapped[0]]) <= self.memory * 0.97 + 10**9 * (
            not self.batch
        ):
            self.batch.append(self.swapped.pop(0))
        streams = [s for s in self.batch if s.made]
        room, chunks = self.budget - len(streams) * (not self.prefill_first), {}
        for sequence in [s for s in self.batch if not s.made] + self.queue * (not self.swapped):
            if sequence not in self.batch:
                if (
                    room <= 0
                    or len(self.batch) == self.seats
                    or self.needs([*self.batch, sequence]) > self.memory
                ):
                    break
                self.batch.append(self.queue.pop(0))
                self.credit(sequence, "queue")
            chunks[sequence] = min(room, sequence.prompt - sequence.done)
            room -= chunks[sequence]
        return [] if chunks and self.prefill_first else streams, chunks

    def credit(self, sequence, cause):
        sequence.truth[cause] += anyio.current_time() - sequence.since
        sequence.since = anyio.current_time()

    async def one_step(self):
        streams, chunks = self.schedule()
        context, factor = sum(s.prompt + s.made for s in streams), self.chance.gauss(1, self.noise)
        factor *= self.slow_spells if self.worked % 4 > 2 else 1
        seconds = self.seconds(len(streams), context, sum(chunks.values())) * factor
        self.worked += seconds
        await anyio.sleep(seconds)
        for sequence in streams:
            if not sequence.paused:
                lone = self.seconds(1, sequence.prompt + sequence.made, 0) * factor
                together = self.seconds(len(streams), context, 0) * factor
                sequence.truth.update(decode=lone, batching=together - lone)
                sequence.since += together
            self.credit(sequence, "paused" if sequence.paused else "others_prefill")
            sequence.paused = False
            self.give(sequence, 1 + self.chance.randint(0, self.guesses))
        for sequence, tokens in chunks.items():
            sequence.done += tokens
            if sequence.done == sequence.prompt:
                self.credit(sequence, "prefill")
                self.give(sequence, 1)

    def give(self, sequence, tokens):
        sequence.made += (tokens := min(tokens, sequence.output - sequence.made))
        sequence.deliver(tokens)
        if sequence.made == sequence.output:
            self.batch.remove(sequence)


class OtherServer:
    """A backend for some engines. ``jitter`` delays each token, and ``buffer`` holds so many back."""

    def __init__(self, *engines, jitter=0.0, buffer=1, stream=True):
        self.engines, self.jitter, self.buffer, self.stream = engines, jitter, buffer, stream
        self.truth, self.chance, self.runs = {}, Random(2), 0
        self.most_open = self.longest = self._open = 0

    @asynccontextmanager
    async def session(self):
        self.runs += 1
        async with anyio.create_task_group() as tasks:
            for engine in self.engines:
                tasks.start_soon(engine.serve)
                tasks.start_soon(engine.tenant)
            await anyio.sleep(0.001)
            yield self
            tasks.cancel_scope.cancel()

    async def generate(self, request, reply):
        send, receive = anyio.create_memory_object_stream(10**6)
        prompt = request.prompt_tokens or len(TOKENIZER.encode(request.prompt))
        sequence = Sequence(
            prompt, request.output_tokens, lambda n: send.send_nowait((anyio.current_time(), n))
        )
        reply.response_id = str(len(self.truth))
        self.truth[reply.response_id], self._open = sequence.truth, self._open + 1
        self.most_open, self.longest = max(self.most_open, self._open), max(self.longest, prompt)
        await anyio.sleep(0.002)
        self.engines[int(reply.response_id) % len(self.engines)].add(sequence)
        left, held = sequence.output, 0
        while left:
            made_at, tokens = await receive.receive()
            left, held = left - tokens, held + tokens
            if not left or (self.stream and held >= self.buffer):
                if self.jitter:
                    await anyio.sleep_until(made_at + self.chance.uniform(0, self.jitter))
                reply.text(" a" * held)
                held = 0
        self._open -= 1
        reply.finish("length", prompt_tokens=prompt, output_tokens=sequence.output)


def workload(prompts, outputs, seed=1, **options):
    lengths = (lp.Lengths.uniform(mean // 2, mean * 3 // 2) for mean in (prompts, outputs))
    return lp.Synthetic(
        TOKENIZER, prompt_tokens=next(lengths), output_tokens=next(lengths), seed=seed, **options
    )


def probe(server, **options):
    return in_virtual_time(partial(lp.aprobe, server, TOKENIZER, **options))


def true_shares(truth, records):
    totals = {cause: sum(truth[record.response_id][cause] for record in records) for cause in CAUSES}
    return {cause: total / sum(totals.values()) for cause, total in totals.items()} | {"unexplained": 0}


def errors(predicted, measured):
    figures = [(metric, statistic) for metric in ("latency", "tpot", "ttft") for statistic in ("p50", "p90")]
    return {
        f"{m}.{s}": getattr(getattr(predicted.summary, m), s) / getattr(getattr(measured.summary, m), s) - 1
        for m, s in figures
    }
