"""Every first-party tokenizer, backend and workload must survive the trip to a worker."""

import pickle

import pytest
import trustme
from fakes import Calls
from scripted import Server, chat, sse, stream, whole
from trained_tokenizers import KINDS, trained

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

WORDS = SimulatedTokenizer()


async def answer(request, reply):
    reply.text("the map of the town")
    reply.finish("length")  # with no counts, so that the worker's tokenizer makes them


def assert_same_as_one_process(workload, form="text", **limits):
    def outcome(workers):
        backend = Calls(answer, form=form)
        result = lp.run(backend, workload, lp.Concurrency(2), workers=workers, **limits)
        assert result.summary.succeeded == len(result.records) >= 4
        assert {record.worker for record in result.records} == ({0, 1} if workers == 2 else {None})
        records = (
            (
                r.prompt,
                r.messages,
                r.prompt_tokens,
                r.output_tokens,
                r.requested_output_tokens,
                r.label,
                r.turn,
            )
            for r in result.records
        )
        return sorted(map(repr, records)), result.settings.tokenizer

    assert outcome(1) == outcome(2)  # in this order, since use fills caches that must be pickled too


def synthetic(tokenizer, **options):
    return lp.Synthetic(tokenizer, prompt_tokens=[40, 50], output_tokens=[2, 3], seed=1, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_local_tokenizers(tmp_path, kind):
    assert_same_as_one_process(synthetic(trained(kind, tmp_path)[0]), "chat", requests=4)


def test_a_helm_alias(from_hub):
    from_hub("openai-community/gpt2")
    assert_same_as_one_process(synthetic(lp.get_tokenizer("helm:huggingface/gpt2")), requests=4)


def tokenize(seen):
    if seen.path == "/detokenize":
        return whole({"prompt": WORDS.decode(seen.json["tokens"])})
    tokens = WORDS.encode(seen.json["prompt"])
    return whole({"count": len(tokens), "tokens": tokens})


def test_the_server_tokenizer_keeps_its_key_and_its_trust(tmp_path):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Server(tokenize, tls=ca) as server:
        tokenizer = lp.get_tokenizer(
            f"server:{server.origin}", api_key="sk-dummy", verify=tmp_path / "ca.pem"
        )
        copy = pickle.loads(pickle.dumps(tokenizer))
        assert len(server.requests) == 1  # a copy does not probe again
        assert copy.encode("the map") == WORDS.encode("the map")
        assert_same_as_one_process(synthetic(tokenizer), requests=4)
    assert {seen.headers["authorization"] for seen in server.requests} == {"Bearer sk-dummy"}


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


ROWS = [f"question number {n}" for n in range(5)]
TRACE = "timestamp,prompt_tokens,output_tokens\n" + "".join(f"{n},{30 + n},{1 + n}\n" for n in range(5))
WORKLOADS = {
    "dataset file": lambda folder: lp.Dataset(written(folder / "a.txt", "\n".join(ROWS)), WORDS, seed=1),
    "dataset rows": lambda folder: lp.Dataset(ROWS, WORDS, output_tokens=[1, 2, 3], seed=1),
    "trace": lambda folder: lp.Trace(written(folder / "a.csv", TRACE), WORDS, seed=1),
    "corpus": lambda folder: synthetic(WORDS, text=written(folder / "a.txt", " ".join(ROWS * 99))),
    "random words": lambda folder: synthetic(WORDS, text="random"),
    "mix": lambda folder: lp.Mix({"a": synthetic(WORDS), "b": lp.Dataset(ROWS, WORDS)}, seed=1),
    "conversations": lambda folder: synthetic(WORDS, turns=2, turn_tokens=8),
    "constrained": lambda folder: lp.amend(synthetic(WORDS), constraint=lp.Constraint(regex="a+")),
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads(tmp_path, name):
    # With a stream in each worker and 8 requests, only whole conversations of two turns are sent.
    requests = 8 if name == "conversations" else 5
    assert_same_as_one_process(WORKLOADS[name](tmp_path), "chat", requests=requests)


def test_a_dataset_from_a_generator_is_refused():
    with pytest.raises(lp.ConfigError, match="pickling raised"):
        lp.run(Calls(answer), lp.Dataset(row for row in ROWS), lp.Concurrency(2), requests=4, workers=2)


REPLIES = {
    "anthropic": [
        sse({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}}),
        sse({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 1}}),
        sse({"type": "message_stop"}),
    ],
    "azure": chat("a"),
    "ollama": [b'{"message": {"content": "a"}, "done": true, "done_reason": "length", "eval_count": 1}\n'],
    "openai": chat("a"),
    "tgi": [
        sse(
            {
                "token": {"id": 1, "text": "a", "logprob": -1.0, "special": False},
                "generated_text": "a",
                "details": {"finish_reason": "length", "generated_tokens": 1},
            }
        )
    ],
    "together": chat("a"),
    "triton": [sse({"text_output": "a", "finish_reason": "length", "num_output_tokens": 1})],
}


@pytest.mark.parametrize("name", REPLIES)
def test_http_backends(name):
    options = {"server": "vllm"} if name == "triton" else {}
    with Server(stream(*REPLIES[name])) as server:
        backend = lp.get_backend(name, url=server.origin, model="m", api_key="sk-dummy", **options)
        result = lp.run(backend, lp.Dataset(ROWS[:2], output_tokens=1), lp.Concurrency(2), workers=2)
    assert [(r.status, r.text, r.worker) for r in result.records] == [("ok", "a", 0), ("ok", "a", 1)]
    assert all("sk-dummy" in str(seen.headers) for seen in server.requests)
