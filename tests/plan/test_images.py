import base64
import json
import struct

import pytest
from command_line import llmperf
from fakes import codes
from scripted import DONE, Server, delta, stream

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

TOKENIZER = SimulatedTokenizer()
PICTURES = lp.Synthetic(TOKENIZER, prompt_tokens=40, output_tokens=2, images=2, image_size=(100, 60), seed=1)


def first_request():
    return next(PICTURES.requests(lp.Context(form="chat")))


def test_images_have_their_size_and_differ_and_the_text_stays_exact():
    with Server(stream(delta("a"), delta(finish="length"), DONE)) as server:
        result = lp.run(
            lp.get_backend("openai", url=server.url, model="m"), PICTURES, lp.Concurrency(1), requests=5
        )
    chats = [seen.json["messages"] for seen in server.requests]
    urls = [part["image_url"]["url"] for (message,) in chats for part in message["content"][1:]]
    files = [base64.b64decode(url.removeprefix("data:image/png;base64,")) for url in urls]
    assert len(set(files)) == 10
    assert {(file[1:4], *struct.unpack(">II", file[16:24])) for file in files} == {(b"PNG", 100, 60)}
    assert {len(TOKENIZER.encode_chat(chat)) for chat in chats} == {40}
    assert {(r.images, r.prompt_tokens, r.image_tokens) for r in result.records} == {(2, None, None)}
    assert len(json.dumps(result.records[0].messages)) < 600


def test_the_images_tokens_are_the_servers_count(simulated):
    result = lp.run(
        lp.get_backend("openai", url=simulated.url), PICTURES, lp.Concurrency(2), requests=6, workers=2
    )
    assert {(r.requested_prompt_tokens, r.image_tokens, r.prompt_tokens) for r in result.records} == {
        (40, 16, 56)
    }
    assert (result.summary.image_tokens.mean, result.summary.cached_tokens.max) == (16, 0)
    assert "prompt_count_differs" not in codes(result)


@pytest.mark.parametrize(
    ("name", "options", "found"),
    [
        ("openai", {"api": "responses"}, lambda body: body["input"][0]["content"][1]["image_url"]),
        ("anthropic", {}, lambda body: body["messages"][0]["content"][1]["source"]["data"]),
        ("ollama", {}, lambda body: body["messages"][0]["images"][0]),
        ("bedrock", {}, lambda body: body["messages"][0]["content"][1]["image"]["source"]["bytes"]),
        ("gemini", {}, lambda body: body["contents"][0]["parts"][1]["inlineData"]["data"]),
    ],
)
def test_other_dialects_send_them(name, options, found):
    request = first_request()
    body = json.loads(lp.get_backend(name, url="http://127.0.0.1:9", model="m", **options).prepare(request))
    assert found(body).endswith(request.messages[0]["content"][1]["image_url"]["url"].partition(",")[2])


@pytest.mark.parametrize("size", [0, 10**6, (8, 8, 8), "big"])
def test_bad_sizes(size):
    with pytest.raises(lp.ConfigError, match="image_size"):
        lp.Synthetic(TOKENIZER, prompt_tokens=40, output_tokens=2, images=1, image_size=size)


def test_the_flags(simulated):
    flags = "--tokenizer simulated --prompt-tokens 30 --output-tokens 1 --requests 2 --json"
    flags += " --images 3 --image-size 64x32"
    shown = json.loads(llmperf("run", "--url", simulated.url, *flags.split()).stdout)
    assert shown["summary"]["image_tokens"]["max"] == 6
