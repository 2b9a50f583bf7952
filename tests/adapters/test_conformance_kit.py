"""Each check passes what conforms, and catches what does not."""

import pytest
from fakes import Calls

import llmperf_sdk as lp
from llmperf_openai import OpenAIBackend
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


def test_tokenizers(from_hub):
    for name in ("openai-community/gpt2", "google/flan-t5-small", "google-bert/bert-base-uncased"):
        check_tokenizer(from_hub(name)[0])
    with pytest.raises(AssertionError, match="no special tokens"):
        check_tokenizer(WithBos())
    with pytest.raises(AssertionError, match="truncate"):
        check_tokenizer(Truncating())


class OneShot:
    def __init__(self):
        self.left = iter([lp.Request("a")])

    def requests(self, context):
        return self.left


def test_workloads():
    synthetic = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=9, output_tokens=1)
    for workload in (
        synthetic,
        lp.Dataset(iter(["a", "b"])),
        lp.Mix({"a": synthetic}),
        lp.amend(synthetic, top_k=1),
    ):
        check_workload(workload)
    with pytest.raises(AssertionError, match="again for each run"):
        check_workload(OneShot())
