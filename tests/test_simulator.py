import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from llmperf_sdk._core.errors import ConfigError, LLMPerfError
from llmperf_sdk._model.batching import Batcher
from llmperf_sdk._model.costs import Limits, StepCosts
from llmperf_sdk._model.prefix_cache import PrefixCache
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer
from llmperf_sdk.testing._generations import Generations

FREE = {"overhead": 0, "prefill_per_token": 0, "decode_per_token": 0}
HELLO = [{"role": "user", "content": "Hello there"}]
tokenizer = SimulatedTokenizer()


def connect(server):
    return httpx.Client(base_url=server.url.removesuffix("/v1"), trust_env=False, timeout=60)


@pytest.fixture(scope="module")
def client():
    with SimulatedServer(**FREE) as server, connect(server) as client:
        yield client


def metrics(client):
    lines = [line for line in client.get("/metrics").text.splitlines() if not line.startswith("#")]
    return {line.partition("{")[0].removeprefix("vllm:"): float(line.split()[-1]) for line in lines}


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx.URL(url).port)) != 0


@given(st.text(st.characters()))
@example("\0a \0\ud800  " + "x" * 100)
def test_tokenizer_is_lossless(text):
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_tokenizer_pieces():
    pieces = [tokenizer.decode([token]) for token in tokenizer.encode("Hi, big world\n" + "x" * 17)]
    assert pieces == ["Hi", ",", " big", " world", "\n", "x" * 16, "x"]
    assert len(tokenizer.encode_chat(HELLO)) == 2 + 5 + 4
    assert tokenizer.decode([255]) == "\ufffd"


def token_times(requests, **limits):
    """Play (arrival, prompt, output tokens) triples through the model, in virtual time."""
    batcher = Batcher(StepCosts(overhead=1, per_prefill_token=2, decode=((1, 10), (2, 15))), Limits(**limits))
    generations, times = Generations(batcher, PrefixCache(1000), None), [[] for _ in requests]
    for own, (arrived, prompt, output_tokens) in zip(times, requests, strict=True):
        generations.submit("", prompt, output_tokens, arrived, "", lambda _, own=own: own.append(step.end))
    while batcher.running or batcher.waiting:
        generations.end_step(step := batcher.begin_step())
    return times


def test_a_prompt_is_cut_to_what_the_streams_leave_of_the_budget():
    # The second prompt goes in three, three and one, each beside a token of the first.
    assert token_times([(0, [1], 5), (1, range(7), 1)], step_tokens=4) == [[3, 19, 35, 47, 57], [47]]


def test_a_full_cache_puts_the_newest_back_and_it_computes_again():
    # After two tokens each they hold 8 of 9. The second then waits, and prefills its 4 tokens again.
    times = token_times([(0, [1, 2], 4), (0, [3, 4], 4)], kv_tokens=9)
    assert times == [[9, 24, 34, 44], [9, 24, 52, 62]]


def test_lone_request_follows_the_formula():
    assert token_times([(100, [1, 2, 3], 3)]) == [[107, 117, 127]]


def test_prefill_stalls_the_batch_and_a_larger_batch_decodes_slower():
    assert token_times([(0, [1], 4), (1, [2, 3], 2)]) == [[3, 17, 32, 42], [17, 32]]


def test_full_batch_queues_in_order():
    assert token_times([(0, [1], 2)] * 3, max_batch=1) == [[3, 13], [15, 25], [27, 37]]


def test_cached_tokens_cost_nothing():
    assert token_times([(0, range(40), 1), (100, range(40), 1)]) == [[81], [117]]


def cached_tokens(capacity, *prompts):
    batcher = Batcher(StepCosts(decode=((1, 1), (2, 1))), Limits())
    generations = Generations(batcher, PrefixCache(capacity), None)
    submitted = [generations.submit("", prompt, 1, 0, "", lambda _: None) for prompt in prompts]
    generations.end_step(batcher.begin_step())
    return [generation.job.cached_tokens for generation in submitted]


def test_cache_matches_whole_blocks_from_the_start():
    assert cached_tokens(1000, range(48), range(48), [*range(31), *[0] * 30], range(16, 49)) == [0, 32, 16, 0]


def test_cache_evicts_the_oldest_tail_first():
    old, new = range(33), range(100, 133)
    assert cached_tokens(64, new, old, new, range(200, 217), old) == [0, 0, 32, 0, 16]
    assert cached_tokens(0, old, old) == [0, 0]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body", "prompt_tokens"),
    [
        ("/v1/chat/completions", {"messages": HELLO, "max_completion_tokens": 20}, 11),
        ("/v1/completions", {"prompt": "Hello there", "max_tokens": 20}, 2),
        ("/v1/completions", {"prompt": tokenizer.encode("an extraordinary id"), "max_tokens": 20}, 3),
    ],
)
def test_generates_the_asked_length(client, path, body, prompt_tokens, stream):
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    response = client.post(path, json={"model": "simulated", **body, **options})
    if stream:
        *events, done = response.text.removesuffix("\n\n").split("\n\n")
        replies = [json.loads(event.removeprefix("data: ")) for event in events]
        assert (done, len(replies), replies[-1]["choices"]) == ("data: [DONE]", 21, [])
    else:
        replies = [response.json()]
    choices = [choice for reply in replies for choice in reply["choices"]]
    field = "delta" if stream else "message"
    text = "".join(choice[field]["content"] if "chat" in path else choice["text"] for choice in choices)
    assert len(tokenizer.encode(text)) == 20
    assert [choice["finish_reason"] for choice in choices] == [None] * (len(choices) - 1) + ["length"]
    assert len({reply["id"] for reply in replies}) == 1
    assert replies[-1]["usage"] == {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": 20,
        "total_tokens": prompt_tokens + 20,
        "prompt_tokens_details": {"cached_tokens": 0},
    }


def test_streams_usage_only_when_asked_and_keeps_the_connection(client):
    responses = [client.post("/v1/completions", json={"prompt": "a", "stream": True}) for _ in range(2)]
    assert "usage" not in responses[0].text
    assert responses[0].extensions["network_stream"] is responses[1].extensions["network_stream"]


def test_long_prompt_hits_the_cache_the_second_time(client):
    before = metrics(client)
    body = {"prompt": " long" * 131_073, "max_tokens": 1}
    usages = [client.post("/v1/completions", json=body).json()["usage"] for _ in range(2)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 131_072]
    change = {name: value - before[name] for name, value in metrics(client).items()}
    assert (change["prefix_cache_queries_total"], change["prefix_cache_hits_total"]) == (262_146, 131_072)


def test_side_routes(client):
    assert client.get("/health").status_code == 200
    assert [model["id"] for model in client.get("/v1/models").json()["data"]] == [SimulatedServer.model]
    reply = client.post("/tokenize", json={"prompt": "a b"}).json()
    assert reply == {"count": 2, "max_model_len": 262_144, "tokens": tokenizer.encode("a b")}
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hello there"}]}]
    assert client.post("/tokenize", json={"messages": parts}).json()["tokens"] == tokenizer.encode_chat(HELLO)


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/completions", "{", 400, "bad request body"),
        ("/v1/completions", '{"prompt": ""}', 400, "empty"),
        ("/v1/completions", '{"prompt": "a", "max_tokens": 0}', 400, "max_tokens"),
        ("/v1/completions", '{"prompt": "a", "n": 2}', 400, "$.n"),
        ("/v1/completions", '{"prompt": "a", "max_tokens": 262144}', 400, "maximum context length"),
        ("/v1/completions", '{"prompt": "a", "model": "other"}', 404, "`other` does not exist"),
        ("/v1/chat/completions", '{"prompt": "a"}', 400, "`messages` is required"),
        ("/v1/moderations", "{}", 404, "no such route"),
    ],
)
def test_errors(client, path, body, status, message):
    response = client.post(path, content=body)
    assert response.status_code == status
    assert message in response.json()["error"]["message"]


def test_bad_http_is_refused_and_closed(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as raw, raw.makefile("rb") as reply:
        raw.sendall(b"hello\r\n\r\n")
        assert reply.read().startswith(b"HTTP/1.1 400 ")


def test_replies_are_never_early():
    costs = {"overhead": 0.02, "prefill_per_token": 0.001, "decode_per_token": 0.01}
    with SimulatedServer(**costs) as server, connect(server) as client:
        start = time.monotonic()
        client.post("/v1/completions", json={"prompt": list(range(30)), "max_tokens": 6})
        assert time.monotonic() - start >= 0.1


def test_disconnecting_frees_the_slot_and_the_queue():
    def load():
        now = metrics(client)
        return now["num_requests_running"], now["num_requests_waiting"]

    body = {"prompt": "a", "max_tokens": 100_000, "stream": True}
    with (
        SimulatedServer(max_batch=1) as server,
        connect(server) as client,
        client.stream("POST", "/v1/completions", json=body) as first,
    ):
        with client.stream("POST", "/v1/completions", json=body):
            eventually(lambda: load() == (1, 1))
            assert metrics(client)["kv_cache_usage_perc"] > 0
        eventually(lambda: load() == (1, 0))
        first.close()
        assert client.post("/v1/completions", json={"prompt": "a", "max_tokens": 1}).status_code == 200
        assert load() == (0, 0)


@pytest.mark.parametrize(
    "options", [{"port": 70_000}, {"max_batch": 0}, {"overhead": -1}, {"tokenizer": tokenizer}]
)
def test_bad_options(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        SimulatedServer(**options)


def test_port_in_use(client):
    with pytest.raises(ConfigError, match="choose another"), SimulatedServer(port=client.base_url.port):
        pass


def test_stops_with_its_block():
    with SimulatedServer() as server:
        url = server.url
    assert is_closed(url)
    with pytest.raises(LLMPerfError, match="not running"):
        server.wait()


def test_wait_reports_a_dead_server():
    with ThreadPoolExecutor() as pool, SimulatedServer() as server:
        waiting = pool.submit(server.wait)
        server._child.process.kill()
        with pytest.raises(LLMPerfError, match="ended with status"):
            waiting.result()


def test_stops_when_its_parent_is_killed():
    code = "from llmperf_sdk.testing import *\nwith SimulatedServer() as s: print(s.url); s.wait()"
    with subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE, text=True) as parent:
        url = parent.stdout.readline().strip()
        parent.kill()
    eventually(lambda: is_closed(url))
