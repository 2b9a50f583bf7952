"""check_backend on backends that are not HTTP: it names each broken one's fault, and passes the others."""

import asyncio
import itertools
import random
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio
import pytest
from fakes import Calls

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer, check_backend

KEY = "invented-7c1d90e4b2"
WORDS = "rain fell on quiet roofs while seven boats left their harbour before dawn broke over it".split()


class Sound:
    """A correct backend. Its model's reply depends on the prompt, and each subclass changes one thing."""

    gap = 0.001

    def prompt(self, request):
        return request.prompt or " ".join(message["content"] for message in request.messages)

    def vocabulary(self, request):
        start = len(self.prompt(request)) % len(WORDS)
        return (f" {word}" for word in itertools.cycle(WORDS[start:] + WORDS[:start]))

    def limit(self, request):
        return request.output_tokens

    async def pause(self):
        await asyncio.sleep(self.gap)

    async def pieces(self, request):
        for piece in itertools.islice(self.vocabulary(request), self.limit(request)):
            await self.pause()
            yield piece

    def counts(self, request, made):
        return {"prompt_tokens": len(self.prompt(request).split()), "output_tokens": made}

    async def generate(self, request, reply):
        made = 0
        async for piece in self.pieces(request):
            reply.text(piece)
            made += 1
        reply.finish("length" if made == request.output_tokens else "stop", **self.counts(request, made))


def changed(base=Sound, /, **members):
    return type("Changed", (base,), members)


def with_counts(**counts):
    """Return a backend class whose counts come from functions of the request and the true count."""

    def reported(self, request, made):
        true = Sound.counts(self, request, made)
        return true | {name: count(request, true[name]) for name, count in counts.items()}

    return changed(counts=reported)


def with_pieces(change):
    """Return a backend class that reports a changed list of pieces, each after its own pause."""

    def vocabulary(self, request):
        return change(list(itertools.islice(Sound.vocabulary(self, request), request.output_tokens)))

    return changed(vocabulary=vocabulary, limit=lambda *_: None, counts=lambda *_: {})


Uncounted = changed(counts=lambda *_: {})


class CollectsFirst(Sound):
    gap = 0.003

    async def pieces(self, request):
        for piece in [piece async for piece in super().pieces(request)]:
            yield piece
            await asyncio.sleep(0)


class FakesAStream(Sound):
    async def pieces(self, request):
        await asyncio.sleep(0.002 * request.output_tokens)
        for piece in itertools.islice(self.vocabulary(request), request.output_tokens):
            yield piece


class OneChunk(Sound):
    async def generate(self, request, reply):
        reply.text("".join([piece async for piece in self.pieces(request)]))
        reply.finish("length")


class HoldsAllButTheFirst(Sound):
    async def pieces(self, request):
        rest = super().pieces(request)
        yield await anext(rest)
        for piece in [piece async for piece in rest]:
            yield piece


class Sleeps(Sound):
    async def pause(self):
        time.sleep(0.003)
        await asyncio.sleep(0)


class ConnectsBlocking(Sound):
    async def generate(self, request, reply):
        time.sleep(0.025)
        await super().generate(request, reply)


class BlocksInATask(Sound):
    async def pause(self):
        async def read():
            time.sleep(0.003)

        await asyncio.create_task(read())


class Computes(Sound):
    async def pause(self):
        until = time.perf_counter() + 0.003
        while time.perf_counter() < until:
            pass


class ReturnsWhenCancelled(Sound):
    async def generate(self, request, reply):
        with suppress(asyncio.CancelledError):
            await super().generate(request, reply)


class FailsWhenCancelled(Sound):
    async def pause(self):
        try:
            await super().pause()
        except BaseException as error:
            raise RuntimeError("the stream broke") from error


class RetriesWhenCancelled(Sound):
    async def pause(self):
        while True:
            with suppress(asyncio.CancelledError):
                return await asyncio.sleep(0.001)


class Shielded(Sound):
    async def generate(self, request, reply):
        with anyio.CancelScope(shield=True):
            await super().generate(request, reply)


class KeepsItsSlot(Sound):
    busy = False

    async def generate(self, request, reply):
        if self.busy:
            return reply.fail("no slot is free")
        self.busy = True
        await super().generate(request, reply)
        self.busy = False


class SharesTheReply(Sound):
    async def generate(self, request, reply):
        self.reply = reply
        async for piece in self.pieces(request):
            self.reply.text(piece)
        reply.finish("length")


class SharesThePrompt(Uncounted):
    async def pieces(self, request):
        self.request = request
        for place in range(request.output_tokens):
            await self.pause()
            yield next(itertools.islice(self.vocabulary(self.request), place, None))


class SharesThePlace(Sound):
    async def pieces(self, request):
        self.words = self.vocabulary(lp.Request("-"))
        for _ in range(request.output_tokens):
            await self.pause()
            yield next(self.words)


class SharesTheCount(Sound):
    async def generate(self, request, reply):
        self.prompt_tokens = len(request.prompt.split())
        await super().generate(request, reply)
        reply.usage(prompt_tokens=self.prompt_tokens)


class AddsUpPrompts(Sound):
    total = 0

    def counts(self, request, made):
        self.total += len(request.prompt.split())
        return {"prompt_tokens": self.total}


class ClosesForGood(Sound):
    closed = False

    @asynccontextmanager
    async def session(self):
        if self.closed:
            raise RuntimeError("the client is closed")
        yield self
        self.closed = True


class KeepsTheLoop(Sound):
    loop = None

    async def pause(self):
        self.loop = self.loop or asyncio.get_running_loop()
        await self.loop.run_in_executor(None, int)


class KeepsALock(Sound):
    def __init__(self):
        self.lock = asyncio.Lock()

    async def generate(self, request, reply):
        async with self.lock:
            await super().generate(request, reply)


class Keyed(Sound):
    def __init__(self):
        self.headers = {"Authorization": f"Bearer {KEY}"}

    def tell(self, reply):
        reply.note(cache_key="prompts-2-of-9")

    async def generate(self, request, reply):
        self.tell(reply)
        await super().generate(request, reply)


class QuotesItsHeaders(Keyed):
    async def generate(self, request, reply):
        try:
            await super().generate(request, reply)
        except OSError as error:
            reply.fail(f"{error}, with {self.headers}")


@dataclass
class KeyInRepr(Sound):
    api_key: str = KEY


def blocking_client(request):
    for piece in itertools.islice(Sound().vocabulary(request), request.output_tokens):
        time.sleep(0.002)
        yield piece


async def blocking_in_async(request):
    for piece in blocking_client(request):
        yield piece


def quoting_its_key(api_key=KEY):
    async def answer(request):
        try:
            async for piece in Sound().pieces(request):
                yield piece
        except OSError as error:
            raise RuntimeError(f"no answer for {api_key}") from error

    return lp.from_function(answer)


BROKEN = {
    "a function that collects": (
        lambda: lp.from_function(lambda r: list(blocking_client(r))),
        "buffers the stream",
    ),
    "a function that blocks": (lambda: lp.from_function(blocking_in_async), "blocks the event loop"),
    "a function that quotes its key": (quoting_its_key, "error message leaks"),
    "collects first": (CollectsFirst, "buffers the stream"),
    "fakes a stream": (FakesAStream, "buffers the stream"),
    "one chunk": (OneChunk, "buffers the stream"),
    "holds all but the first": (HoldsAllButTheFirst, "buffers the stream"),
    "sleeps": (Sleeps, "blocks the event loop"),
    "connects blocking": (ConnectsBlocking, "blocks the event loop"),
    "blocks in a task": (BlocksInATask, "blocks the event loop in .*read"),
    "computes": (Computes, "blocks the event loop"),
    "cumulative": (with_pieces(itertools.accumulate), "cumulative text"),
    "final copy": (with_pieces(lambda pieces: [*pieces, "".join(pieces)]), "whole text again"),
    "strips": (with_pieces(lambda pieces: map(str.strip, pieces)), "strips the spaces"),
    "raw tokens": (with_pieces(lambda pieces: [f"▁{piece[1:]}" for piece in pieces]), "vocabulary entries"),
    "one too many": (changed(Uncounted, limit=lambda _, r: r.output_tokens + 1), "ignores the output limit"),
    "own limit": (changed(limit=lambda *_: 16), "ignores the output limit"),
    "own limit, no spaces": (
        with_pieces(lambda _: "雨落在安静的屋顶上七条船离开了港口"),
        "ignores the output limit",
    ),
    "own limit, whole": (changed(OneChunk, stream=False, limit=lambda *_: 20), "ignores the output limit"),
    "fixed prompt": (changed(prompt=lambda *_: "hi"), "never sends the prompt"),
    "cuts the prompt": (changed(prompt=lambda _, r: r.prompt[:40]), "never sends the whole prompt"),
    "drops chats": (changed(form="chat", prompt=lambda _, r: r.prompt or ""), "never read request.messages"),
    "fixed prompt count": (with_counts(prompt_tokens=lambda r, true: 9), "prompt_tokens is false"),
    "huge prompt count": (with_counts(prompt_tokens=lambda r, true: 10 * true), "prompt_tokens is false"),
    "adds up prompts": (AddsUpPrompts, "prompt_tokens is false"),
    "doubled output count": (with_counts(output_tokens=lambda r, true: 2 * true), "its count is false"),
    "fixed output count": (with_counts(output_tokens=lambda r, true: 6), "more chunks than tokens"),
    "limit as count": (
        changed(with_counts(output_tokens=lambda r, true: r.output_tokens), limit=lambda *_: 3),
        "output_tokens is false",
    ),
    "returns when cancelled": (ReturnsWhenCancelled, "swallows cancellation.*returned"),
    "fails when cancelled": (FailsWhenCancelled, "swallows cancellation.*another error"),
    "retries when cancelled": (RetriesWhenCancelled, "swallows cancellation"),
    "shielded": (Shielded, "swallows cancellation.*went on reading"),
    "keeps its slot": (KeepsItsSlot, "cancelled request breaks the next"),
    "unknown form": (changed(form="completion"), "unknown form"),
    "shares the reply": (SharesTheReply, "mixes up concurrent streams"),
    "shares the prompt": (SharesThePrompt, "mixes up concurrent streams"),
    "shares the place": (SharesThePlace, "mixes up concurrent streams"),
    "shares the count": (SharesTheCount, "mixes up concurrent streams"),
    "closes for good": (ClosesForGood, "second run"),
    "keeps the loop": (KeepsTheLoop, "second run"),
    "keeps a lock": (KeepsALock, "second run"),
    "key in describe": (changed(Keyed, describe=lambda self: self.headers), r"describe\(\) leaks"),
    "key in a URL": (changed(describe=lambda _: {"url": f"tcp://me:{KEY}@host"}), r"describe\(\) leaks"),
    "key in repr": (KeyInRepr, r"repr\(\) leaks"),
    "key in a note": (changed(Keyed, tell=lambda _, reply: reply.note(user=KEY)), "a note leaks"),
    "key in the id": (
        changed(Keyed, tell=lambda _, reply: setattr(reply, "response_id", f"{KEY}/1")),
        "response_id leaks",
    ),
    "key in an error": (QuotesItsHeaders, "error message leaks"),
}


@pytest.mark.parametrize(("backend", "fault"), BROKEN.values(), ids=BROKEN)
def test_a_broken_backend_is_told_its_fault(backend, fault):
    with pytest.raises(AssertionError, match=fault) as caught:
        check_backend(backend())
    assert KEY not in str(caught.value)


class Echo:
    async def generate(self, request, reply):
        for word in request.prompt.split():
            reply.text(f"{word} ")
        reply.finish("stop", output_tokens=len(request.prompt.split()))


class WaitsOnce(Sound):
    async def pause(self):
        pass

    async def generate(self, request, reply):
        await asyncio.sleep(0.004)
        await super().generate(request, reply)


class ThreadForEachPiece(Sound):
    async def pause(self):
        await asyncio.to_thread(time.sleep, 0.002)


class ThreadForTheReply(Sound):
    async def generate(self, request, reply):
        def read():
            for piece in itertools.islice(self.vocabulary(request), request.output_tokens):
                time.sleep(0.002)
                anyio.from_thread.run_sync(reply.text, piece)

        await anyio.to_thread.run_sync(read)
        reply.finish("length")


class StallsOnce(Sound):
    calls = 0

    async def generate(self, request, reply):
        self.calls += 1
        if self.calls == 2:
            time.sleep(0.03)
        await super().generate(request, reply)


class CleansUp(Sound):
    async def generate(self, request, reply):
        assert isinstance(reply, lp.Reply) and reply.request is request
        try:
            await super().generate(request, reply)
        finally:
            with anyio.CancelScope(shield=True):
                await self.pause()


class Samples(Sound):
    def __init__(self):
        self.random = random.Random(0)

    def vocabulary(self, request):
        return (f" {self.random.choice(WORDS[:3])}" for _ in itertools.count())


class Embeds:
    async def generate(self, request, reply):
        await asyncio.sleep(0.003)
        reply.output()
        reply.finish("stop", prompt_tokens=len(request.prompt.split()))


CORRECT = {
    "embeds": Embeds,
    "a blocking function": lambda: lp.from_function(blocking_client),
    "a function of whole texts": lambda: lp.from_function(lambda request: "".join(blocking_client(request))),
    "sound": Sound,
    "chat": changed(form="chat"),
    "echo": Echo,
    "waits once": WaitsOnce,
    "whole": changed(OneChunk, stream=False),
    "stops early": changed(limit=lambda _, request: min(request.output_tokens, 2)),
    "Chinese": with_pieces(lambda pieces: "雨落在安静的屋顶上七条船"[: len(pieces)]),
    "one token again and again": with_pieces(lambda pieces: ["tok"] * len(pieces)),
    "a letter at a time": changed(with_pieces("".join), gap=0),
    "counts bytes": with_counts(prompt_tokens=lambda request, true: len(request.prompt) + 30),
    "a thread for each piece": ThreadForEachPiece,
    "a thread for the reply": ThreadForTheReply,
    "stalls once": StallsOnce,
    "cleans up": CleansUp,
    "samples": Samples,
    "masks its errors": changed(QuotesItsHeaders, mask=lp.Mask(KEY)),
    "harmless names": changed(
        describe=lambda _: {"eos_token": "end_of_text_1", "key_variable": "MY_API_KEY"}
    ),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("backend", CORRECT.values(), ids=CORRECT)
def test_a_correct_backend_passes(backend):
    assert check_backend(backend()) is None


def test_a_tokenizer_shows_a_count_that_is_only_possible():
    def counting(count):
        return with_counts(prompt_tokens=lambda request, true: count(request.prompt) + 9)()

    tokenizer = SimulatedTokenizer()
    check_backend(counting(lambda text: len(tokenizer.encode(text))), tokenizer=tokenizer)
    with pytest.raises(AssertionError, match="prompt_tokens is false"):
        check_backend(counting(len), tokenizer=tokenizer)


def test_a_mock_that_reads_no_prompt_gets_a_warning():
    with pytest.warns(UserWarning, match="never read request.prompt") as caught:
        check_backend(changed(Uncounted, prompt=lambda *_: "")())
    assert caught[0].filename == __file__


def test_a_limit_that_was_never_read_cannot_have_been_reached():
    async def generate(request, reply):
        reply.text(request.prompt[:5])
        reply.finish("length")

    with pytest.raises(AssertionError, match=r"never read request\.output_tokens"):
        check_backend(Calls(generate))


@pytest.mark.parametrize(
    "request_",
    [
        lp.Request(messages=[{"role": "user", "content": "Hello"}], output_tokens=4),
        lp.Request([5, 6, 7], output_tokens=4),
    ],
)
def test_a_request_of_the_callers_is_varied_in_its_own_form_and_traffic_stays_small(request_):
    sent = []

    class Recording(Sound):
        def prompt(self, request):
            return " ".join(map(str, request.prompt)) if request.prompt else super().prompt(request)

        async def generate(self, request, reply):
            sent.append(request)
            await super().generate(request, reply)

    check_backend(Recording(), request_)
    assert {type(request.prompt) for request in sent} == {type(request_.prompt)}
    assert 13 <= len(sent) < 30  # a busy machine adds repeats
