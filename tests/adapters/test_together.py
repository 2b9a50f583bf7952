"""Together cannot run here, so its spec and its own client judge our bodies and our stand-in."""

import httpx
import pytest
import yaml
from openai_helpers import SCHEMA, TOOL, body_of, check_against, exchange, record_of
from scripted import DONE, Listed, Server, sse, stream, whole

import llmperf_sdk as lp
from llmperf_sdk.testing import check_backend

TOKENS = [(11, " one", -0.25), (12, " two", -0.5), (13, " three", -0.75)]
TEXT = " one two three"
USAGE = {"prompt_tokens": 5, "completion_tokens": 3, "total_tokens": 8}
COMMON = {"id": "r1", "created": 1, "model": "m"}


def chunk(chat, token, last):
    id, text, logprob = token
    reason, usage = ("length", USAGE) if last else (None, None)
    choice = {"index": 0, "text": text, "delta": {"role": "assistant", "token_id": id, "content": text}}
    if chat:
        choices = [choice | {"logprobs": logprob, "finish_reason": reason}]
        return COMMON | {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
    token = {"id": id, "text": text, "logprob": logprob, "special": False}
    rest = {"token": token, "usage": usage, "finish_reason": reason}
    return COMMON | {"object": "completion.chunk", "choices": [choice], **rest}


def stand_in(request):
    chat = request.path.endswith("/chat/completions")
    if request.json.get("stream"):
        events = [sse(chunk(chat, token, token == TOKENS[-1])) for token in TOKENS]
        return stream(*events, DONE, content_type="text/event-stream")
    logprobs = dict(zip(("token_ids", "tokens", "token_logprobs"), zip(*TOKENS, strict=True), strict=True))
    output = {"message": {"role": "assistant", "content": TEXT}} if chat else {"text": TEXT}
    choices = [{**output, "finish_reason": "length", "logprobs": logprobs}]
    kind = "chat.completion" if chat else "text.completion"
    body = COMMON | {"object": kind, "choices": choices, "prompt": [], "usage": USAGE}
    return whole(body, content_type="application/json")


@pytest.fixture(scope="module")
def server():
    with Server(stand_in) as server:
        yield server


@pytest.fixture(scope="module")
def spec(shared):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return yaml.load((shared / "data/together/openapi.yaml").read_bytes(), loader)


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    ("api", "schema", "fields"),
    [
        ("chat", "ChatCompletionRequest", {"tools": [TOOL]}),
        ("chat", "ChatCompletionRequest", {"constraint": lp.Constraint(json_schema=SCHEMA)}),
        ("completions", "CompletionRequest", {}),
    ],
)
def test_bodies_fit_the_spec(spec, api, schema, fields, streamed):
    request = lp.Request("hi", output_tokens=3, token_detail=True, **fields)
    settings = {"temperature": 0, "top_p": 0.5, "top_k": 2, "seed": 1, "stop": "x"}
    # Its own host, since OpenAI's changes the limit's name there. Nothing is sent.
    body = body_of(
        request, "together", api=api, stream=streamed, url="https://api.together.ai/v1", **settings
    )
    check_against(spec, schema, body)
    assert (body["max_tokens"], body["logprobs"], body["top_k"]) == (3, 1, 2)


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("api", ["chat", "completions"])
def test_we_and_the_makers_client_read_the_same(server, api, streamed):
    backend = lp.get_backend("together", url=server.url, model="m", api_key="dummy", api=api, stream=streamed)
    ours = lp.run(backend, Listed(lp.Request("hi", token_detail=True)), lp.Concurrency(1)).records[0]
    assert (ours.status, ours.text, ours.finish_reason, ours.response_id) == ("ok", TEXT, "length", "r1")
    assert (ours.prompt_tokens, ours.output_tokens, len(ours.chunk_times)) == (5, 3, 3 if streamed else 1)
    assert [(token.id, token.text, token.logprob) for token in ours.output_detail] == TOKENS

    together = pytest.importorskip("together")
    with together.Together(
        base_url=server.origin,
        api_key="dummy",
        max_retries=0,
        http_client=httpx.Client(trust_env=False, verify=False),
        _strict_response_validation=True,
    ) as client:
        if api == "chat":
            messages = [{"role": "user", "content": "hi"}]
            theirs = client.chat.completions.create(model="m", messages=messages, stream=streamed)
        else:
            theirs = client.completions.create(model="m", prompt="hi", stream=streamed)
        events = list(theirs) if streamed else [theirs]
    assert server.requests[-1].path == server.requests[-2].path
    assert server.requests[-1].headers["authorization"] == server.requests[-2].headers["authorization"]
    choices = [event.choices[0] for event in events]
    if not streamed:
        given = choices[0].logprobs
        tokens = list(zip(given.token_ids, given.tokens, given.token_logprobs, strict=True))
        assert (choices[0].message.content if api == "chat" else choices[0].text) == TEXT
    elif api == "chat":
        tokens = [(choice.delta.token_id, choice.delta.content, choice.logprobs) for choice in choices]
    else:
        tokens = [(event.token.id, event.choices[0].text, event.token.logprob) for event in events]
    assert tokens == TOKENS
    assert (events[-1] if streamed and api == "completions" else choices[-1]).finish_reason == "length"
    assert (events[-1].usage.prompt_tokens, events[-1].usage.completion_tokens) == (5, 3)


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_it_conforms(server, api):
    check_backend(lp.get_backend("together", url=server.url, model="m", api=api))


@pytest.mark.parametrize("base", ["", "/", "/v1"])
def test_the_base_url_may_leave_out_the_version(base):
    sent = exchange(DONE, name="together", url=f"http://127.0.0.1{base}")[1]
    assert sent.url.path == "/v1/chat/completions"


def test_text_that_is_only_in_the_token_counts_and_the_end_token_does_not():
    word = {"choices": [{"index": 0}], "token": {"id": 1, "text": "a", "special": False}}
    end = {"choices": [{"text": "</s>"}], "token": {"id": 2, "text": "</s>", "special": True}}
    body = sse(word) + sse(end | {"finish_reason": "eos"}) + DONE
    record = record_of(body, lp.Request("hi", token_detail=True), name="together", api="completions")
    assert (record.status, record.text, record.finish_reason) == ("ok", "a", "stop")
    assert [token.special for token in record.output_detail] == [False, True]


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (sse({"error": {"message": "no memory"}}) + DONE, "server"),
        (sse({"choices": [], "finish_reason": "error"}) + DONE, "server"),
        (b"", "truncated"),
    ],
)
def test_a_stream_that_does_not_end_properly_fails(ending, kind):
    body = sse(chunk(False, TOKENS[0], False)) + ending
    assert record_of(body, name="together", api="completions").error_kind == kind


def test_a_rate_limit_is_marked():
    error = {"error": {"message": "slow down", "type": "dynamic_request_limited"}}
    record = record_of(error, name="together", status=429, reply_headers={"x-ratelimit-reset": "2"})
    assert (record.error, record.rate_limited) == ("HTTP 429: slow down", True)


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({"api": "responses"}, {}),
        ({"server": "vllm"}, {}),
        ({"cache": False}, {}),
        ({"metrics": True}, {}),
        ({"api": "completions"}, {"prompt": [1, 2]}),
        ({"api": "completions"}, {"constraint": lp.Constraint(json_schema=SCHEMA)}),
        ({}, {"constraint": lp.Constraint(regex="a")}),
    ],
)
def test_what_it_cannot_do_is_refused(options, fields):
    with pytest.raises(lp.ConfigError):
        body_of(lp.Request(**{"prompt": "hi", **fields}), "together", **options)


def test_its_key_goes_only_to_its_own_address(monkeypatch):
    monkeypatch.setenv("TOGETHER_BASE_URL", "http://127.0.0.1:1/v1")
    monkeypatch.setenv("TOGETHER_API_KEY", "together-key")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:2/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    assert exchange(DONE, name="together", url=None)[1].headers["authorization"] == "Bearer together-key"
    assert "authorization" not in exchange(DONE, name="together", url="http://127.0.0.1:2/v1")[1].headers
