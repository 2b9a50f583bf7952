"""By default a run asks which server it is, so that the output length is forced wherever it can be."""

import httpx
import pytest
from scripted import CLOSE, HOLD, Listed, Server, chat, stream, whole

import llmperf_sdk as lp

GOOD = stream(*chat("a"))


def listing(**owners):
    return whole({"data": [{"id": model, "owned_by": owner} for model, owner in owners.items()]})


def run(models, request=None, **options):
    with Server(lambda seen: GOOD if seen.body else models, lists_models=True) as server:
        backend = lp.get_backend("openai", url=server.url, **{"model": "m"} | options)
        backend.prepare(lp.Request("hi"))
        assert server.requests == []
        result = lp.run(backend, Listed(request or lp.Request("hi", output_tokens=1)), lp.Concurrency(1))
    assert result.summary.succeeded == 1
    return result, server.requests


@pytest.mark.parametrize("model", ["m", None])
@pytest.mark.parametrize(
    ("owner", "name"),
    [("vllm", "vllm"), ("sglang", "sglang"), ("llamacpp", "llama.cpp"), ("tensorrt_llm", "tensorrt-llm")],
)
def test_one_look_up_tells_the_server(owner, name, model):
    result, (_, generation) = run(listing(m=owner), model=model)
    assert (result.settings.backend["server"], result.settings.setup_requests) == (name, ("GET /models",))
    assert generation.json["ignore_eos"] is True


@pytest.mark.parametrize(
    "models",
    [
        listing(m="acme", other="vllm"),
        whole({}, 401),
        whole(b"<html>"),
        whole({"data": [3]}),
        [CLOSE],
        [HOLD],
    ],
)
def test_a_look_up_that_tells_nothing_leaves_plain_fields(models):
    result, (_, generation) = run(models)
    assert (result.settings.backend["server"], set(generation.json)) == (
        None,
        {"model", "stream", "stream_options", "messages", "max_tokens"},
    )


@pytest.mark.parametrize("server", [None, "none", "vllm"])
def test_a_server_that_is_named_is_not_asked(server):
    result, requests = run(listing(m="sglang"), server=server)
    assert (len(requests), result.settings.setup_requests) == (1, ())


@pytest.mark.parametrize(
    "url", [None, "https://api.groq.com/openai/v1", "https://a.openai.azure.com/openai/v1"]
)
def test_a_providers_host_is_not_asked(url, monkeypatch):
    """The client's transport is a function, so nothing leaves this process."""
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    methods = []
    client = httpx.AsyncClient(
        transport=httpx.MockTransport(lambda request: methods.append(request.method) or httpx.Response(500))
    )
    lp.run(
        lp.get_backend("openai", url=url, model="m", api_key="k", client=client), Listed(), lp.Concurrency(1)
    )
    assert methods == ["POST"]


def test_what_the_server_can_do_follows_from_the_answer():
    _, requests = run(listing(m="vllm"), lp.Request("hi", constraint=lp.Constraint(regex="a")), cache=False)
    assert {"structured_outputs", "cache_salt"} <= set(requests[1].json)
    with pytest.raises(lp.ConfigError, match="cache=False"):
        run(listing(m="acme"), cache=False)
