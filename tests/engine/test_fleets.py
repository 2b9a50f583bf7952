"""Several replicas in one backend, headers for each request, and mixes of models."""

import json
from collections import Counter, defaultdict

import pytest
from command_line import llmperf
from scripted import Listed, Server, chat, stream, whole

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer

GOOD = stream(*chat("a"))
TALKS = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=20, output_tokens=1, turns=3)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_conversation_stays_on_one_replica_under_one_id(workers):
    with Server(GOOD) as a, Server(GOOD) as b:
        backend = lp.get_backend("openai", url=[a.url, b.url], model="m", session_header="X-Session-Id")
        result = lp.run(backend, TALKS, lp.Concurrency(2), requests=24, workers=workers)
    places = defaultdict(set)
    for server in (a, b):
        for seen in server.requests:
            places[seen.json["messages"][0]["content"]].add((server.url, seen.headers["x-session-id"]))
    assert all(len(place) == 1 for place in places.values())
    assert len({session for ((_, session),) in places.values()}) == len(places)
    for record in result.records:
        opening = record.prompt or record.messages[0]["content"]
        assert {record.extra["url"]} == {url for url, _ in places[opening]}
    counts = {url: part.succeeded for url, part in result.summary_by("url").items()}
    assert counts == {a.url: len(a.requests), b.url: len(b.requests)}
    assert min(counts.values()) >= 9
    assert "url (times in ms)" in str(result)


def test_lone_requests_go_round_and_no_run_reuses_an_id():
    with Server(GOOD) as a, Server(GOOD) as b, Server(GOOD) as c:
        backend = lp.get_backend("openai", url=[a.url, b.url, c.url], model="m", session_header="x-id")
        for workload in (Listed(count=9), TALKS, TALKS):
            lp.run(backend, workload, lp.Concurrency(1), requests=9)
    assert [len(server.requests) for server in (a, b, c)] == [9, 9, 9]
    assert len({seen.headers["x-id"] for server in (a, b, c) for seen in server.requests}) == 9 + 3 + 3


def test_a_replicas_password_goes_to_it_alone_and_is_masked():
    with Server(whole({"error": "no hunter2hunter2"}, 500)) as a, Server(GOOD) as b:
        urls = [a.url.replace("//", "//me:hunter2hunter2@"), b.url]
        result = lp.run(lp.get_backend("openai", url=urls, model="m"), Listed(count=2), lp.Concurrency(1))
    assert ["authorization" in server.requests[0].headers for server in (a, b)] == [True, False]
    assert [record.status for record in result.records] == ["failed", "ok"]
    assert "hunter2" not in json.dumps(result.to_dict(records=True))


def test_replicas_must_agree_on_the_model_and_their_metrics_add_up():
    def listing(name):
        return Server(whole({"data": [{"id": name}]}), lists_models=True)

    with (
        listing("x") as a,
        listing("y") as b,
        pytest.raises(lp.ConfigError, match=r"different models \(x, y\)"),
    ):
        lp.run(lp.get_backend("openai", url=[a.url, b.url]), Listed(), lp.Concurrency(1))
    with SimulatedServer() as a, SimulatedServer() as b:
        backend = lp.get_backend("openai", url=[a.url, b.url], metrics=True)
        result = lp.run(
            backend,
            lp.Synthetic(SimulatedTokenizer(), prompt_tokens=20, output_tokens=1),
            lp.Concurrency(1),
            requests=4,
        )
    assert result.server_metrics[-1].cache_queries == 80


@pytest.mark.parametrize("urls", [[], ["http://127.0.0.1:1"] * 2, ["http://127.0.0.1:1", None]])
def test_bad_lists_of_urls(urls):
    with pytest.raises(lp.ConfigError, match="different addresses"):
        lp.get_backend("openai", url=urls)


def test_a_requests_own_headers_are_sent_and_masked():
    key = "sk-4f9a81c07be2d6534f9a"
    first = lp.Request(
        "a", headers={"X-Tenant": "red", "authorization": f"Bearer {key}"}, follow_ups=[lp.Request("b")]
    )
    with Server(GOOD, whole({"error": f"bad {key}"}, 401), GOOD) as server:
        backend = lp.get_backend("openai", url=server.url, model="m", headers={"x-tenant": "all"})
        result = lp.run(backend, Listed(first, lp.Request("c")), lp.Concurrency(1))
        amended = lp.run(backend, lp.amend(Listed(), headers=first.headers), lp.Concurrency(1))
    assert [seen.headers["x-tenant"] for seen in server.requests] == ["red", "red", "all", "red"]
    assert key not in json.dumps([result.to_dict(records=True), amended.to_dict()]) + repr(first)
    with pytest.raises(lp.ConfigError, match="on one line"):
        backend.prepare(lp.Request("a", headers={"x": "a\r\nb: c"}))


def test_a_weighted_mix_of_adapters_is_the_same_with_workers():
    prompts = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=20, output_tokens=1, seed=3)
    mix = lp.amend(prompts, model={"a": 3, "b": 1})
    with SimulatedServer(adapters=["a", "b"], overhead=0) as server:
        backend = lp.get_backend("openai", url=server.url)
        one, two = (lp.run(backend, mix, lp.Concurrency(2), requests=400, workers=n) for n in (1, 2))
        with pytest.raises(lp.ConfigError, match="name the model: the server has 3"):
            lp.run(backend, prompts, lp.Concurrency(1), requests=1)
    shares = {model: part.succeeded for model, part in one.summary_by("model").items()}
    assert shares == Counter(record.model for record in two.records)
    assert 275 < shares["a"] == 400 - shares["b"] < 325
    assert "model (times in ms)" in str(one)


def test_the_flags():
    with Server(GOOD) as a, Server(GOOD) as b:
        flags = "--tokenizer simulated --prompt-tokens 20 --turns 2 --requests 16 --warmup 0 --seed 1"
        flags += " --session-header x-id"
        mix = ["--model-mix", "org/a=1", "--model-mix", "b=1"]
        assert (
            llmperf("run", "--url", a.url, "--url", b.url, "--model", "m", *mix, *flags.split()).returncode
            == 0
        )
    models = {seen.headers["x-id"]: seen.json["model"] for server in (a, b) for seen in server.requests}
    assert (len(a.requests), len(models), set(models.values())) == (8, 8, {"org/a", "b"})
