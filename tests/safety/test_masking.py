"""Credentials stay out of whatever leaves, and data stays as it was."""

import asyncio
import traceback
from contextlib import asynccontextmanager

import httpx
import pytest
from command_line import llmperf
from fakes import Words
from scripted import Listed, Server, chat, stream, whole

import llmperf_sdk as lp
from llmperf_openai import OpenAIBackend

KEY = "dummy5f0c1e7a9b3d"


def echo(seen):
    return whole({"error": f"{seen.path} {seen.headers} {seen.json.get('api_key')}"}, 401)


def everything_kept(backend, tmp_path, workload=None, **options):
    result = lp.run(backend, workload or Listed(), lp.Concurrency(1), out=tmp_path / "out", **options)
    return f"{backend!r} {result} {result.to_dict(records=True)} {(tmp_path / 'out').read_text()}"


class InHeaders(OpenAIBackend):
    def headers(self, api_key):
        return {"authorization": f"Sso {KEY}"}


class InPath(OpenAIBackend):
    def path(self):
        return f"{super().path()}?key={KEY}"


class InBody(OpenAIBackend):
    def body(self, request):
        return super().body(request) | {"api_key": KEY}


class WithOwnMask(InHeaders):
    def mask(self, text):
        return text.replace("something else", "***")


@pytest.mark.parametrize("dialect", [InHeaders, InPath, InBody, WithOwnMask])
def test_a_credential_that_a_dialect_adds(dialect, tmp_path):
    with Server(echo) as server:
        kept = everything_kept(dialect(url=server.url, model="m"), tmp_path)
    assert (KEY in repr(server.requests), KEY in kept, "***" in kept) == (True, False, True)


def test_a_credential_that_the_callers_client_adds():
    def sign(request):
        request.headers["x-signature"] = KEY
        return request

    async def main():
        async with httpx.AsyncClient(auth=sign) as client:
            backend = lp.get_backend("openai", url=server.url, model="m", client=client)
            return await lp.arun(backend, Listed(), lp.Concurrency(1))

    with Server(echo) as server:
        assert "'x-signature': '***'" in asyncio.run(main()).records[0].error


@pytest.mark.parametrize(
    ("path", "options", "shown"),
    [
        (f"/{KEY}/v1", {}, "/***/v1"),
        ("/hunter/v1", {"api_key": "hunter"}, "/***/v1"),
        ("/v1?key=ab%2bcd%2Fef01==&plain", {}, "/v1?key=***&***"),
        ("/ollama/v1", {"api_key": "ollama"}, "/ollama/v1"),
        (
            "/production/gpt-4o-2024-08-06/v1",
            {"headers": {"x-env": "production"}},
            "/production/gpt-4o-2024-08-06/v1",
        ),
        ("/llama3instruct70b/v1", {"model": "meta/llama3instruct70b"}, "/llama3instruct70b/v1"),
    ],
)
def test_how_a_url_is_shown(path, options, shown):
    assert (
        lp.get_backend("openai", url=f"http://127.0.0.1:1{path}", **options).url
        == f"http://127.0.0.1:1{shown}"
    )


@pytest.mark.parametrize(
    ("word", "options"),
    [
        *(
            (key, {"api_key": key})
            for key in "none EMPTY test dummy ollama length not-needed sk-no-key-required".split()
        ),
        ("EMPTY", {"headers": {"authorization": "Bearer EMPTY"}}),
        ("production", {"headers": {"X-Env": "production"}}),
        ("eu-west-1-canary", {"headers": {"X-Region": "eu-west-1-canary"}}),
        ("string", {"extra_body": {"guided_json": {"properties": {"password": {"type": "string"}}}}}),
    ],
)
def test_a_placeholder_or_an_ordinary_header_is_left_alone_in_data(word, options):
    request = lp.Request(messages=[{"role": "user", "content": f"Say {word}."}], label=word)
    with Server(stream(*chat(" Bearer ", word))) as server:
        backend = lp.get_backend("openai", url=server.url, model=word, **options)
        result = lp.run(backend, Listed(request), lp.Concurrency(1))
    record = result.records[0]
    assert (record.text, record.messages[0]["content"]) == (f" Bearer {word}", f"Say {word}.")
    assert (record.label, record.finish_reason, result.settings.backend["model"]) == (word, "length", word)


def test_a_real_key_is_taken_out_of_a_prompt_and_a_reply():
    with Server(stream(*chat(KEY[:5], KEY[5:], "!"))) as server:
        backend = lp.get_backend("openai", url=server.url, model="m", api_key=KEY)
        record = lp.run(backend, Listed(lp.Request(f"Is {KEY} valid?")), lp.Concurrency(1)).records[0]
    assert (record.prompt, record.text, KEY in server.requests[0].body.decode()) == (
        "Is *** valid?",
        "***!",
        True,
    )


def test_half_a_key_is_hidden_in_an_error():
    assert lp.Mask(KEY)(f"Wrong key: {KEY[:12]}...") == "Wrong key: ***..."


class Leaky:
    """Quotes its key at one step. Its session is another object, with no mask of its own."""

    def __init__(self, step):
        self.step, self.mask = step, lp.Mask(KEY)

    def leak(self, step):
        if step == self.step:
            raise PermissionError(f"refused {KEY}")

    @asynccontextmanager
    async def session(self):
        self.leak("open")
        yield LeakySession(self.leak)
        self.leak("close")

    async def generate(self, request, reply):
        raise NotImplementedError


class LeakySession:
    def __init__(self, leak):
        self.leak = leak

    def describe(self):
        self.leak("describe")
        return {"login": f"as {KEY}", "password": "short"}

    def prepare(self, request):
        self.leak("prepare")

    async def generate(self, request, reply):
        self.leak("generate")
        reply.text(KEY)
        reply.finish("stop")


@pytest.mark.parametrize("workers", [{}, {"workers": 2}], ids=["alone", "workers"])
@pytest.mark.parametrize("step", ["open", "describe", "prepare"])
def test_an_error_that_is_raised_holds_no_key_nor_do_its_causes(step, workers):
    with pytest.raises(lp.LLMPerfError, match=r"refused \*\*\*") as caught:
        lp.run(Leaky(step), Listed(count=2), lp.Concurrency(2), **workers)
    assert KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("step", ["generate", "close"])
def test_a_session_that_is_another_object_has_its_backends_mask(step, tmp_path):
    kept = everything_kept(Leaky(step), tmp_path)
    assert (KEY in kept, "refused ***" in kept, "'password': '***'" in kept) == (False, True, True)


def test_a_sweep_keeps_no_key_from_a_failed_login(tmp_path):
    targets = {"a": lp.Target(Leaky("open"), lp.get_tokenizer("simulated"))}
    grid = lp.sweep(targets, prompt_tokens=32, output_tokens=1, out=tmp_path)
    assert grid[0].error == (tmp_path / "cell-00000.txt").read_text()
    assert grid[0].error.endswith("refused ***")


def test_a_broken_mask_costs_no_record(tmp_path):
    backend = Leaky("generate")
    backend.mask = lambda text: 1 / 0
    result = lp.run(backend, Listed(count=2, tokenizer=Words()), lp.Concurrency(1))
    assert [record.error for record in result.records] == ["***", "***"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--header", "Authorization:", "Bearer", KEY],
        ["run", "--header", "X-Api-Key:", "hunter2"],
        ["run", f"http://user:{KEY}@127.0.0.1:1/v1"],
        ["run", "--backend-option", "x=1", "api_key=hunter2"],
        ["run", "--extra-body", "{}", '{"password": "hunter2"}'],
        ["run", "--url", "http://127.0.0.1:1", "--api-key", KEY, "--transport", KEY],
        ["show", f"http://127.0.0.1:1/run.jsonl?token={KEY}"],
        [KEY],
    ],
)
def test_a_usage_error_holds_no_key(arguments):
    done = llmperf(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "***" in done.stderr
    assert KEY not in done.stderr
    assert "hunter2" not in done.stderr
