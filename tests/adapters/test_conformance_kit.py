"""Each check passes what conforms, and catches what does not."""

import itertools
import json
import random
import threading
import time
import uuid
import zlib

import pytest
from fakes import Calls
from scripted import Server, stream

import llmperf_sdk as lp
from llmperf_openai import OpenAIBackend
from llmperf_sdk.http import HTTPBackend
from llmperf_sdk.testing import SimulatedTokenizer, check_backend, check_tokenizer, check_workload


@pytest.mark.parametrize("options", [{}, {"api": "completions"}, {"stream": False}, {"server": "vllm"}])
def test_the_openai_backend_conforms(simulated, options):
    assert check_backend(lp.get_backend("openai", url=simulated.url, **options)) is None


class Trusting(OpenAIBackend):
    ends_with_body = False

    def read_event(self, data, reply):
        reply.finish("length")
        return super().read_event(data, reply)


class Swallowing(OpenAIBackend):
    def read_event(self, data, reply):
        try:
            return super().read_event(data, reply)
        except ValueError:
            return False


class Doubling(OpenAIBackend):
    def read_event(self, data, reply):
        if b"content" in data or b"usage" in data:
            reply.text("again")
        return super().read_event(data, reply)


class Dropping(OpenAIBackend):
    def body(self, request):
        return super().body(request) | {"seed": None}


@pytest.mark.parametrize(
    ("dialect", "fault"),
    [
        (Trusting, "a cut reply counted as a success"),
        (Swallowing, "a malformed event counted as a success"),
        (Doubling, "more chunks than tokens"),
        (Dropping, "seed is neither sent nor refused"),
    ],
)
def test_a_faulty_dialect_is_caught(simulated, dialect, fault):
    with pytest.raises(AssertionError, match=fault):
        check_backend(dialect(url=simulated.url))


class Plain(HTTPBackend):
    """A correct dialect, of which each subclass changes one thing."""

    name = "plain"

    def path(self):
        return "/completions"

    def body(self, request):
        asked = {"prompt": request.prompt, "max_tokens": request.output_tokens, "user": uuid.uuid4().hex}
        return asked | {"stream": self.stream, "stream_options": {"include_usage": True}}

    def read_event(self, data, reply):
        if data == b"[DONE]":
            return True
        event = json.loads(data)
        if "error" in event:
            return reply.fail(self.error_message(event))
        for choice in event["choices"]:
            self.piece(choice["text"], reply, last=bool(choice["finish_reason"]))
            if choice["finish_reason"]:
                reply.finish(choice["finish_reason"])
        if usage := event.get("usage"):
            self.count(usage, reply)

    def piece(self, text, reply, last):
        reply.text(text)

    def count(self, usage, reply):
        reply.usage(prompt_tokens=usage["prompt_tokens"], output_tokens=usage["completion_tokens"])


class Buffering(Plain):
    def piece(self, text, reply, last):
        reply.state = [*(reply.state or ()), text]
        for piece in reply.state if last else ():
            reply.text(piece)


class Accumulating(Plain):
    def piece(self, text, reply, last):
        reply.state = (reply.state or "") + text
        reply.text(reply.state)


class Stripping(Plain):
    def piece(self, text, reply, last):
        reply.text(text.strip())


class Blocking(Plain):
    def piece(self, text, reply, last):
        time.sleep(0.003)
        reply.text(text)


class Sharing(Plain):
    def read_headers(self, headers, reply):
        self.reply = reply

    def piece(self, text, reply, last):
        self.reply.text(text)


class Miscounting(Plain):
    def count(self, usage, reply):
        reply.usage(prompt_tokens=usage["total_tokens"])


class OwnKey(Plain):
    tenant_secret = "invented-5be07a13"

    def body(self, request):
        return super().body(request) | {"user": self.tenant_secret}


def sending(**fields):
    class Sending(Plain):
        def body(self, request):
            return super().body(request) | {name: value(request) for name, value in fields.items()}

    return Sending


@pytest.mark.parametrize("stream", [True, False])
def test_a_dialect_with_an_id_in_each_body_conforms(simulated, stream):
    assert check_backend(Plain(url=simulated.url, stream=stream), tokenizer=SimulatedTokenizer()) is None


@pytest.mark.parametrize(
    ("dialect", "fault"),
    [
        (Buffering, "buffers the stream"),
        (Accumulating, "cumulative text"),
        (Stripping, "strips the spaces"),
        (Blocking, "blocks the event loop"),
        (Sharing, "mixes up concurrent streams"),
        (Miscounting, "prompt_tokens is false"),
        (OwnKey, "error message leaks"),
        (sending(prompt=lambda request: "hello"), "never sends the prompt"),
        (sending(prompt=lambda request: request.prompt[:500]), "never sends the end of a long prompt"),
        (sending(max_tokens=lambda request: None), "ignores the output limit"),
        (sending(max_tokens=lambda request: 4), "output_tokens is neither sent nor refused"),
    ],
)
def test_a_dialect_that_would_give_wrong_numbers_is_caught(simulated, dialect, fault):
    with pytest.raises(AssertionError, match=fault):
        check_backend(dialect(url=simulated.url))


class Frames:
    """A byte for the length, and then the event."""

    def __init__(self):
        self.rest = b""

    def feed(self, data):
        self.rest += data
        while self.rest and len(self.rest) > (size := self.rest[0]):
            event, self.rest = self.rest[1 : size + 1], self.rest[size + 1 :]
            yield event


class Binary(HTTPBackend):
    name, framing = "binary", Frames

    def path(self):
        return "/"

    def body(self, request):
        return bytes([request.output_tokens]) + zlib.compress(request.prompt.encode())

    def read_event(self, data, reply):
        if data == b"\xff":
            return reply.finish("length")
        reply.text(data.decode())


class WholeReadsOnly(Frames):
    def feed(self, data):
        self.rest = b""
        return super().feed(data)


def binary_service(seen):
    return stream(*(b"\x04 w%02d" % number for number in range(seen.body[0])), b"\x01\xff")


def test_a_binary_protocol_is_replayed_without_json():
    class Fragile(Binary):
        framing = WholeReadsOnly

    class Hasty(Binary):
        def read_event(self, data, reply):
            reply.finish("length")
            return super().read_event(data, reply)

    with Server(binary_service) as server:
        check_backend(Binary(url=server.url))
        with pytest.raises(AssertionError, match="how the reply's bytes are split"):
            check_backend(Fragile(url=server.url))
        with pytest.raises(AssertionError, match="a cut reply counted as a success"):
            check_backend(Hasty(url=server.url))


def test_a_wrapper_of_one_of_our_backends_conforms(simulated):
    inner = lp.get_backend("openai", url=simulated.url, api_key="invented-90d2c4e1")
    assert check_backend(Calls(inner.generate, form="chat"), tokenizer=SimulatedTokenizer()) is None


def test_a_backend_that_never_finishes_is_caught():
    async def generate(request, reply):
        reply.text("a")

    with pytest.raises(AssertionError, match="the reply was cut"):
        check_backend(Calls(generate))


class WithBos(SimulatedTokenizer):
    def encode(self, text):
        return [1, *super().encode(text)]


class Truncating(SimulatedTokenizer):
    def encode(self, text):
        return super().encode(text)[:512]


class AsciiOnly(SimulatedTokenizer):
    def encode(self, text):
        return super().encode(text.encode("ascii").decode())


class LastMessageOnly(SimulatedTokenizer):
    def encode_chat(self, messages, **options):
        return super().encode_chat(messages[-1:])


class Hashing(SimulatedTokenizer):
    def encode(self, text):
        return [token << 32 | hash("salt") % 2**32 for token in super().encode(text)]

    def decode(self, ids):
        return super().decode([token >> 32 for token in ids])


class OneBuffer(SimulatedTokenizer):
    def encode(self, text):
        self.text = text
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.05)
        return super().encode(self.text)


@pytest.mark.heavy
def test_tokenizers(from_hub):
    for name in ("openai-community/gpt2", "google/flan-t5-small", "google-bert/bert-base-uncased"):
        assert check_tokenizer(from_hub(name)[0]) is None


@pytest.mark.parametrize(
    ("tokenizer", "fault"),
    [
        (WithBos, "no special tokens"),
        (Truncating, "truncate"),
        (AsciiOnly, "any text"),
        (LastMessageOnly, "every message"),
        (OneBuffer, "two threads"),
        (Hashing, "another process"),
    ],
)
def test_a_broken_tokenizer_is_caught(tokenizer, fault):
    with pytest.raises(AssertionError, match=fault):
        check_tokenizer(tokenizer())


@pytest.mark.filterwarnings("error::UserWarning")
def test_workloads():
    synthetic = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=9, output_tokens=1)
    assert check_workload(lp.amend(lp.Mix({"a": synthetic, "b": lp.Dataset(["a", "b"])}), top_k=1)) is None


def test_a_workload_that_cannot_travel_passes_with_a_warning():
    workload = lp.Dataset(iter(["a", "b"]))
    with pytest.warns(UserWarning, match="not checked in another process"):
        check_workload(workload)


class Made:
    """A workload of whatever prompts or requests a function of the context gives."""

    def __init__(self, make, **attributes):
        vars(self).update(make=make, **attributes)

    def requests(self, context):
        return (item if isinstance(item, lp.Request) else lp.Request(item) for item in self.make(context))


class IgnoresItsShare:
    @lp.Context.uses_share
    def requests(self, context):
        return (lp.Request(str(number)) for number in itertools.count())


def seeds_the_module(context):
    random.seed(context.seed)
    while True:
        yield str(random.random())


def one_shot():
    left = iter("a")
    return Made(lambda context: left)


BROKEN_WORKLOADS = {
    "one shot": (one_shot, "again for each run"),
    "unseeded": (lambda: Made(lambda _: [uuid.uuid4().hex]), "one context.seed must give the same"),
    "global seed": (lambda: Made(seeds_the_module), "one context.seed must give the same"),
    "own seed": (
        lambda: Made(lambda _: [str(random.Random(7).random())], generates_prompts=True),
        "another context.seed gives the same prompts",
    ),
    "words as tokens": (
        lambda: Made(lambda _: [lp.Request("Well, go!", prompt_tokens=2)], tokenizer=SimulatedTokenizer()),
        "prompt_tokens is 2, and the tokenizer counts 4",
    ),
    "impossible length": (
        lambda: Made(lambda _: [lp.Request("Go", prompt_tokens=512)]),
        "no tokenizer would",
    ),
    "wrong id count": (lambda: Made(lambda _: [lp.Request([1, 2], prompt_tokens=3)]), "has 2 token ids"),
    "share": (IgnoresItsShare, "uses_share"),
    "set order": (lambda: Made(lambda _: set("abcdefgh")), "differ between processes"),
    "key": (lambda: Made(lambda _: "a", describe=lambda: {"token": "invented-41f6"}), r"describe\(\) leaks"),
}


@pytest.mark.parametrize(("workload", "fault"), BROKEN_WORKLOADS.values(), ids=BROKEN_WORKLOADS)
def test_a_broken_workload_is_caught(workload, fault):
    with pytest.raises(AssertionError, match=fault):
        check_workload(workload())
