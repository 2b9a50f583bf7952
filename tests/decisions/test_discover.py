import json
import re
import socket
import threading
from statistics import fmean

import pytest
from command_line import llmperf
from fakes import codes
from scripted import DONE, Server, delta, stream, usage, whole
from trained_tokenizers import trained

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer

NOT_FOUND = whole({"error": "no such route"}, 404)


def service(count, pages=None, *, model="m", owner="someone", route="/v1/chat/completions"):
    """A server that tells its count of each prompt's text, and has only these other pages."""
    pages = {"/v1/models": {"data": [{"id": model, "owned_by": owner}]}} | (pages or {})

    def answer(request):
        if request.path != route:
            return whole(pages[request.path]) if request.path in pages else NOT_FOUND
        text = request.json["messages"][0]["content"] if "chat" in route else request.json["prompt"]
        tokens = request.json["max_tokens"]
        return stream(*[delta(" a")] * tokens, delta(finish="length"), usage(tokens, count(text)), DONE)

    return Server(answer, lists_models=True)


def run_on(target, tokens=300, requests=10):
    workload = lp.Synthetic(target.tokenizer, prompt_tokens=tokens, output_tokens=2, seed=1)
    return lp.run(target.backend, workload, lp.Concurrency(1), requests=requests)


def test_a_bare_url_gives_an_exact_run(simulated):
    done = llmperf("run", "--url", simulated.url.removesuffix("/v1"), "--requests", 3, "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["summary"]["prompt_tokens"]["min"]) == (0, 512)
    assert result["settings"]["backend"]["server_info"] == {"context_tokens": 262_144}
    assert all(word in done.stderr for word in (simulated.url, "tokenizer: simulated", "/metrics"))


def test_a_bare_url_with_a_tokenizer_generates_nothing_more(simulated):
    flags = "--tokenizer", "simulated", "--requests", 1, "--output-tokens", 1, "--json"
    done = llmperf("run", "--url", simulated.url.removesuffix("/v1"), *flags)
    settings = json.loads(done.stdout)["settings"]
    assert (done.returncode, settings["backend"]["url"]) == (0, simulated.url)
    assert all(request.startswith("GET") for request in settings["setup_requests"])


def test_the_result_keeps_version_slots_and_context(tmp_path):
    props = {"build_info": "b7", "total_slots": 3, "default_generation_settings": {"n_ctx": 2048}}
    with service(lambda text: len(text.split()) + 9, {"/props": props}, owner="llamacpp") as server:
        target = lp.discover(server.origin)
        run_on(target, requests=1).save(tmp_path / "a.jsonl")
    result = lp.load_result(tmp_path / "a.jsonl")
    kept = {"kind": "llama.cpp", "version": "b7", "slots": 3, "context_tokens": 2048}
    assert (result.settings.backend["server_info"], target.context_tokens) == (kept, 2048)
    assert "llama.cpp b7, 3 slots, a context of 2048 tokens" in str(result)
    listed = " ".join(result.settings.setup_requests)
    assert all(request.path in listed for request in server.requests if "chat" not in request.path)
    assert (
        listed.count("a short generation") == sum("chat" in request.path for request in server.requests) - 1
    )


@pytest.mark.parametrize(
    "count",
    [lambda text: len(text) // 3 + 20, lambda text: len(text.split()), lambda text: len(text.encode()) + 5],
    ids=["thirds", "words", "bytes"],
)
def test_without_a_tokenizer_prompts_follow_the_servers_counts(count):
    with service(count) as server:
        result = run_on(lp.discover(server.origin))
    seen = [count(record.prompt) for record in result.records]
    assert fmean(seen) == pytest.approx(300, rel=0.06)
    assert "prompts_approximate" in codes(result)
    assert "prompt_count_differs" not in codes(result)
    assert f"{min(seen) / 300 - 1:+.1%}" in str(result)


@pytest.mark.parametrize("agrees", [True, False])
def test_the_models_name_leads_to_a_tokenizer_only_if_it_agrees(agrees, tmp_path):
    tokenizer, judge = trained("byte-bpe", tmp_path)
    listing = {"data": [{"id": "m", "owned_by": "vllm", "root": tokenizer.name}]}

    def count(text):
        return len(judge.encode(text)) if agrees else len(text) // 4

    with service(count, {"/v1/models": listing}, route="/v1/completions") as server:
        target = lp.discover(server.origin)
        result = run_on(target, 100, 3)
    assert result.settings.backend["api"] == "completions"
    assert target.tokenizer.name == (tokenizer.name if agrees else "approximate")
    assert not agrees or {count(record.prompt) for record in result.records} == {100}


def test_a_servers_own_tokenizer_comes_next(tmp_path):
    tokenizer, judge = trained("byte-bpe", tmp_path)
    with SimulatedServer(tokenizer=tokenizer.name, decode_per_token=0) as server:
        target = lp.discover(server.url, api="completions")
        result = run_on(target, 40, 2)
    assert target.tokenizer.name.startswith("server:")
    assert [len(judge.encode(record.prompt)) for record in result.records] == [40, 40]


def test_a_models_name_cannot_send_us_elsewhere():
    with Server(NOT_FOUND) as other, service(len, model=f"server:{other.origin}") as server:
        assert lp.discover(server.origin).tokenizer.name == "approximate"
    assert other.requests == []


def test_it_waits_for_a_server_that_is_not_there_yet():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, server = f"http://127.0.0.1:{port}", SimulatedServer(port=port)
    with pytest.raises(lp.ConfigError, match=r"not ready.*--wait"):
        lp.discover(url)
    (starting := threading.Timer(0.3, server.__enter__)).start()
    try:
        assert lp.discover(url, wait=60).tokenizer.name == "simulated"
    finally:
        starting.join()
        server.__exit__()


def test_wait_outlasts_a_loading_model():
    loading = whole({"error": {"message": "Loading model"}}, 503)
    with service(len) as inner:
        ready = inner._scripts[0]
    with Server(loading, loading, ready, lists_models=True) as server:
        flags = "--tokenizer", "simulated", "--requests", 1, "--warmup", 0
        assert llmperf("run", "--wait", "--url", server.origin, *flags).returncode == 0


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (whole({"error": "no key"}, 401), "HTTP 401.*Give an API key"),
        (whole(b"<html>hello</html>"), "not JSON.*Check the URL"),
        (whole({"data": [{"id": "a"}, {"id": "b"}]}), "name the model: the server has 2: a, b"),
    ],
)
def test_a_failure_names_its_cause_at_once(script, cause):
    key = "sk-Zx81kQ0pLm3Vw9Yt27Ab"
    with Server(script, lists_models=True) as server:
        done = llmperf("run", "--url", f"{server.origin}?api_key={key}", "--wait", 100)
    assert (done.returncode, key in done.stderr) == (2, False)
    assert re.search(cause, done.stderr)
