from functools import partial

import pytest
from scripted import DONE, Listed, Server, delta, sse, stream, whole
from tgi_stand_in import PIECES, TEXT, TOKENS, tgi

import llmperf_sdk as lp
from llmperf_sdk import types
from llmperf_sdk.testing import check_backend

ROUTES = pytest.mark.parametrize(
    "route", [{"api": api, "stream": streams} for api in ("generate", "chat") for streams in (True, False)]
)
FIRST = sse({"index": 1, "token": TOKENS[0], "generated_text": None, "details": None})
EMAIL = lp.Constraint(regex=r"[\w-]+@([\w-]+\.)+[\w-]+")


def ask(server, request=None, **options):
    backend = lp.get_backend("tgi", url=server.origin, **options)
    return lp.run(backend, Listed(request or lp.Request("name")), lp.Concurrency(1), requests=1)


def answer(script, request=None, **options):
    with Server(script) as server:
        return ask(server, request, **options).records[0]


@ROUTES
def test_conforms(route):
    with Server(tgi) as server:
        check_backend(lp.get_backend("tgi", url=server.origin, **route))


@ROUTES
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"temperature": 0, "top_p": 1}, (TEXT, 8, "stop")),
        ({"output_tokens": 2, "temperature": 1, "top_p": 1}, ("david", 2, "length")),
        ({"stop": ".com"}, (TEXT, 7, "stop")),
    ],
)
def test_text_counts_and_finish_reason(route, settings, expected):
    record = answer(tgi, lp.Request("name", **settings), **route)
    assert (record.text, record.server_output_tokens, record.finish_reason) == expected
    assert record.server_prompt_tokens == 2
    assert (record.ttft is not None) == route["stream"]


def test_a_blank_token_is_output_and_the_end_token_is_not():
    assert list(answer(tgi).chunk_tokens) == [1] * 7


@pytest.mark.parametrize("streams", [True, False])
def test_token_detail(streams):
    record = answer(tgi, lp.Request("name", token_detail=True), stream=streams)
    assert record.output_detail == tuple(types.Token(**token) for token in TOKENS)
    assert record.prompt_detail == (() if streams else (types.Token(1, "<s>"), types.Token(7, "name", -9.5)))


@pytest.mark.parametrize("streams", [True, False])
def test_token_detail_of_chat(streams):
    record = answer(tgi, lp.Request("name", token_detail=True), api="chat", stream=streams)
    assert [(t.text, t.logprob) for t in record.output_detail] == [(t["text"], t["logprob"]) for t in TOKENS]


@pytest.mark.parametrize("api", ["generate", "chat"])
def test_timing_headers(api):
    record = answer(tgi, api=api, stream=False)
    assert (record.server_queue_time, record.server_total_time) == (0.012, 0.34)
    assert record.server_decode_time is record.server_prefill_time is None


@pytest.mark.parametrize(
    ("api", "script", "kind", "overloaded"),
    [
        ("generate", stream(sse({"error": "Model is overloaded", "error_type": "overloaded"})), "server", 1),
        ("generate", stream(FIRST, sse({"error": "CUDA", "error_type": "generation"})), "server", 0),
        ("generate", whole({"error": "CUDA", "error_type": "generation"}), "server", 0),
        ("generate", whole({"error": "Model is overloaded", "error_type": "overloaded"}, 429), "http", 1),
        ("generate", stream(FIRST), "truncated", 0),
        ("generate", stream(FIRST, FIRST[:30]), "truncated", 0),
        ("generate", stream(delta("another service")), "protocol", 0),
        ("generate", whole({"choices": []}), "protocol", 0),
        ("chat", stream(sse({"error": {"message": "Model is overloaded"}}), DONE), "server", 1),
        ("chat", stream(delta("a")), "truncated", 0),
    ],
)
def test_failures_are_typed(api, script, kind, overloaded):
    record = answer(script, api=api)
    assert (record.status, record.error_kind, record.rate_limited) == ("failed", kind, overloaded)


@pytest.mark.parametrize(
    ("options", "settings", "limit"),
    [
        ({}, {"prompt_tokens": 101}, "max_input_tokens is 100"),
        ({}, {"prompt_tokens": 100, "output_tokens": 21}, "max_total_tokens is 120"),
        ({"api": "chat"}, {"output_tokens": 120}, "max_total_tokens is 120"),
        ({}, {"stop": list("abcde")}, "max_stop_sequences is 4"),
        ({"best_of": 3, "stream": False}, {"temperature": 1}, "max_best_of is 2"),
    ],
)
def test_requests_beyond_the_limits_are_not_sent(options, settings, limit):
    with Server(tgi) as server, pytest.raises(lp.ConfigError, match=limit):
        ask(server, lp.Request("name", **settings), check_limits=True, **options)
    assert [seen.path for seen in server.requests] == ["/info"]


def test_limits_are_read_only_when_asked():
    at_the_limit = lp.Request("name", prompt_tokens=100, output_tokens=20)
    with Server(tgi) as server:
        assert ask(server, at_the_limit).settings.setup_requests == ()
        assert ask(server, at_the_limit, check_limits=True).settings.setup_requests == ("GET /info",)
    assert [seen.path for seen in server.requests] == ["/generate_stream", "/info", "/generate_stream"]
    with Server(whole({"name": "other"})) as server, pytest.raises(lp.ConfigError, match="another form"):
        ask(server, check_limits=True)


def test_metrics():
    with Server(tgi) as server:
        sample = ask(server, metrics=True).server_metrics[0]
    assert (sample.waiting, sample.running) == (3, 5)


def test_the_accounts_token_goes_to_no_server_of_ones_own(monkeypatch):
    with Server(tgi) as own, Server(tgi) as other:
        monkeypatch.setenv("HF_TOKEN", "hf_made_up_token")
        monkeypatch.setenv("TGI_BASE_URL", own.origin)
        ask(own)
        ask(other)
    assert "authorization" not in own.requests[0].headers
    assert "authorization" not in other.requests[0].headers


@pytest.mark.parametrize(
    ("url", "taken"),
    [
        ("https://a.us-east-1.aws.endpoints.huggingface.cloud", True),
        ("https://router.huggingface.co/hf-inference/models/m", True),
        ("http://a.endpoints.huggingface.cloud", False),
        ("https://a.endpoints.huggingface.cloud.example", False),
        ("https://router.huggingface.co@other.example", False),
    ],
)
def test_the_token_is_taken_for_hugging_face_hosts(monkeypatch, url, taken):
    # The backend is only built, which sends nothing. It masks the key that it holds.
    monkeypatch.setenv("HF_TOKEN", "hf_made_up_token")
    monkeypatch.delenv("TGI_BASE_URL", raising=False)
    assert (lp.get_backend("tgi", url=url).mask("hf_made_up_token") != "hf_made_up_token") == taken
    monkeypatch.setenv("TGI_BASE_URL", url)
    assert (lp.get_backend("tgi").mask("hf_made_up_token") != "hf_made_up_token") == taken


@pytest.mark.parametrize(("drift", "consistent"), [(0.004, True), (0.2, False)])
def test_four_constrained_requests_at_once(drift, consistent):
    request = lp.Request("name: david. email:  ", output_tokens=7, stop=".com", seed=0, constraint=EMAIL)
    with Server(tgi, tgi, partial(tgi, drift=drift), tgi) as server:
        check = lp.check_consistency(lp.get_backend("tgi", url=server.origin, stream=False), request)
    assert check.consistent == consistent
    assert "logprobs" in check.compared
    replies = [(record.text, record.finish_reason, record.conformance) for record in check.result.records]
    assert replies == [(TEXT, "length", "conforms")] * 5
    assert server.requests[-1].json["parameters"] == {
        "max_new_tokens": 7,
        "stop": [".com"],
        "seed": 0,
        "do_sample": False,
        "return_full_text": False,
        "details": True,
        "decoder_input_details": True,
        "grammar": {"type": "regex", "value": EMAIL.regex},
    }


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_makers_client_reads_the_stand_in(monkeypatch):
    makers = pytest.importorskip("text_generation")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(tgi) as server:
        client = makers.Client(server.origin)
        reply = client.generate("name", decoder_input_details=True)
        events = list(client.generate_stream("name"))
        chat = client.chat([{"role": "user", "content": "name"}])
    assert reply.generated_text == events[-1].generated_text == chat.choices[0].message.content == TEXT
    assert [token.id for token in reply.details.prefill] == [1, 7]
    assert [token.model_dump() for token in reply.details.tokens] == TOKENS
    assert [event.token.text for event in events if not event.token.special] == PIECES
    for details in (reply.details, events[-1].details):
        assert (details.finish_reason.value, details.generated_tokens) == ("eos_token", 8)
