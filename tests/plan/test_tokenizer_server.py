import json
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer, check_exact_prompts
from llmperf_sdk.testing._cases import PromptCase

WORDS = SimulatedTokenizer()
BOS = 1
KEY = "sk-very-secret"
CHAT = [{"role": "user", "content": "Hi there"}]
JUDGE = SimpleNamespace(
    encode=WORDS.encode,
    encode_prompt=lambda text: [BOS, *WORDS.encode(text)],
    encode_chat=lambda messages: [BOS, *WORDS.encode_chat(messages)],
)


def answer(kind, route, body):
    def ids(text, special):
        return (JUDGE.encode_prompt if special else JUDGE.encode)(text)

    def spans(tokens):
        return [{"id": token, "text": "", "start": 0, "stop": int(token != BOS)} for token in tokens]

    match kind, route:
        case "vllm" | "sglang", "/tokenize":
            special = body.get("add_special_tokens", True)
            tokens = (
                JUDGE.encode_chat(body["messages"]) if "messages" in body else ids(body["prompt"], special)
            )
            return {"count": len(tokens), "max_model_len": 1024, "tokens": tokens}
        case "llama.cpp", "/tokenize":
            return {"tokens": ids(body.get("content", ""), body.get("add_special"))}
        case "llama.cpp", "/apply-template":
            return {"prompt": WORDS.decode(WORDS.encode_chat(body["messages"]))}
        case "vllm" | "sglang" | "llama.cpp", "/detokenize":
            return {{"vllm": "prompt", "sglang": "text"}.get(kind, "content"): WORDS.decode(body["tokens"])}
        case "tgi", "/tokenize":
            return spans(ids(body["inputs"], True))
        case "tgi", "/chat_tokenize":
            return {"tokenize_response": spans(JUDGE.encode_chat(body["messages"]))}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        route = self.path.partition("?")[0]
        self.server.seen.append(SimpleNamespace(port=self.client_address[1], headers=self.headers, body=body))
        found = answer(self.server.kind, route, body)
        status, found = self.server.fault(self, body) or (404 if found is None else 200, found)
        data = json.dumps(found).encode()
        self.wfile.write(b"HTTP/1.1 %d X\r\ncontent-length: %d\r\n\r\n%b" % (status, len(data), data))

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.kind, server.seen, server.fault = "vllm", [], lambda handler, body: None
        server.name = f"server:http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("kind", ["vllm", "sglang", "llama.cpp", "tgi"])
def test_each_server_counts_text_prompts_and_chats(server, kind, named):
    server.kind = kind
    tokenizer = lp.get_tokenizer(f"{server.name}/v1/", server=kind if named else None, model="m")
    assert (tokenizer.name, tokenizer.encode("")) == (server.name, [])
    assert tokenizer.encode("Hi there") == JUDGE.encode("Hi there")
    assert tokenizer.encode_prompt("Hi there") == JUDGE.encode_prompt("Hi there")
    assert tokenizer.encode_chat(CHAT) == JUDGE.encode_chat(CHAT)
    if kind == "tgi":
        with pytest.raises(lp.ConfigError, match="no /detokenize"):
            tokenizer.decode([97])
    else:
        assert tokenizer.decode([97]) == "a"
    assert {request.body["model"] for request in server.seen} == {"m"}


@pytest.mark.parametrize("kind", ["vllm", "tgi"])
def test_prompts_are_exact_over_one_connection(server, kind):
    server.kind = kind
    tokenizer = lp.get_tokenizer(server.name)
    check_exact_prompts(tokenizer, PromptCase(tokens=99, form="chat", prefix_tokens=20), judge=JUDGE)
    assert len({request.port for request in server.seen}) == 1
    assert len(server.seen) < 2500


def test_two_threads_get_their_own_answers(server):
    tokenizer, texts = lp.get_tokenizer(server.name), [f"word {n}" for n in range(60)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(tokenizer.encode, texts)) == list(map(WORDS.encode, texts))


@pytest.mark.parametrize("after", [1, 2, 50])
def test_one_failure_while_words_are_measured_is_an_error(server, after):
    tokenizer = lp.get_tokenizer(server.name)
    server.fault = lambda handler, body: len(server.seen) == after + 1 and (500, "overloaded")
    with pytest.raises(lp.LLMPerfError, match=r"500.*overloaded"):
        lp.exact_prompt(tokenizer, 20)


def test_a_missing_template_is_unknown_but_an_outage_is_an_error(server):
    tokenizer = lp.get_tokenizer(server.name)
    server.fault = lambda handler, body: (503, "loading")
    with pytest.raises(lp.LLMPerfError, match="503"):
        tokenizer.encode_chat(CHAT)
    server.fault = lambda handler, body: (400, "no chat template")
    assert tokenizer.encode_chat(CHAT) is None


@pytest.mark.parametrize(
    ("kind", "options", "fault", "cause"),
    [
        ("ollama", {}, None, "Only vLLM, SGLang"),
        ("llama.cpp", {"server": "vllm"}, None, "does not tokenize as vllm"),
        ("vllm", {"server": "olama"}, None, "choose from"),
        ("vllm", {"verify": "no-such.pem"}, None, "cannot load certificates"),
        ("vllm", {}, (200, {"tokens": "abc"}), "cannot read the answer"),
        ("tgi", {}, (200, [{"id": 1, "start": 0, "stop": 0}]), "which tokens it adds"),
    ],
)
def test_errors_name_their_cause(server, kind, options, fault, cause):
    server.kind, server.fault = kind, lambda handler, body: fault
    with pytest.raises(lp.LLMPerfError, match=cause):
        lp.get_tokenizer(server.name, **options)


def test_a_silent_server_times_out(server):
    server.fault = lambda handler, body: time.sleep(0.3)
    server.handle_error = lambda *args: None
    with pytest.raises(lp.LLMPerfError, match="ReadTimeout"):
        lp.get_tokenizer(server.name, timeout=0.05)


@pytest.mark.parametrize("place", ["api_key", "header", "userinfo", "query"])
def test_credentials_are_sent_and_never_shown(server, place, caplog):
    caplog.set_level("DEBUG")
    name, options = {
        "api_key": (server.name, {"api_key": KEY}),
        "header": (server.name, {"headers": {"X-Key": KEY}}),
        "userinfo": (server.name.replace("//", f"//me:{KEY}@"), {}),
        "query": (f"{server.name}/v1?key={KEY}", {}),
    }[place]
    tokenizer = lp.get_tokenizer(name, **options)
    server.fault = lambda handler, body: (
        401,
        [handler.path, *map(handler.headers.get, ["authorization", "x-key"])],
    )
    with pytest.raises(lp.LLMPerfError, match=r"401.*\*\*\*") as caught:
        tokenizer.encode("new")
    assert KEY not in repr(
        [
            tokenizer.name,
            tokenizer,
            tokenizer.describe(),
            traceback.format_exception(caught.value),
            caplog.text,
        ]
    )
