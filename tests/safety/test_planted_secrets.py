"""Plants dummy credentials and private text wherever they can go, has a server echo them, and searches.

Each planted value has a mark of letters and digits, which no way of quoting changes.
"""

import base64
import html
import json
import os
import tempfile
from pathlib import Path
from random import Random
from urllib.parse import quote, quote_plus

import pytest
from command_line import llmperf
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import Listed, Server, chat, delta, sse, stream, whole

import llmperf_sdk as lp

QUOTINGS = [
    str,
    ascii,
    json.dumps,
    html.escape,
    quote,
    quote_plus,
    lambda text: json.dumps(json.dumps(text)).replace("/", r"\/"),
]
KEY_PLACES = "api_key header other_header cookie path query bare_query password extra_body proxy".split()
TEXT_PLACES = "prompt system history tool backend_body request_body".split()


class Plants(dict):
    def __init__(self, seed, signs="", words=" "):
        super().__init__()
        self._random, self._signs, self._words = Random(seed), signs, words
        self.marks = {}

    def __missing__(self, place):
        self.marks[place] = first, second = [f"{self._random.getrandbits(48):012x}x7" for _ in range(2)]
        between = self._signs if place in KEY_PLACES else self._words
        return self.setdefault(place, f"{first}{between}{second}")

    def found_in(self, text, places):
        return [place for place in places if any(mark in text for mark in self.marks.get(place, ()))]


def url_with(plants, server, places):
    def part(place, form):
        return form.format(quote(plants[place], safe="")) if place in places else ""

    origin = server.origin.replace("//", f"//{part('password', 'user:{}@')}")
    return f"{origin}{part('path', '/{}')}/v1?a=1{part('query', '&sig={}')}{part('bare_query', '&{}')}"


def all_that_came(seen):
    basic = [value.removeprefix("Basic ") for value in seen.headers.values() if value.startswith("Basic ")]
    logins = [base64.b64decode(value).decode() for value in basic]
    return [seen.path, *seen.headers.values(), *logins, *strings_in(seen.json if seen.body else None)]


def strings_in(value):
    if isinstance(value, dict | list):
        return [
            text
            for item in (value.values() if isinstance(value, dict) else value)
            for text in strings_in(item)
        ]
    return [value] if isinstance(value, str) else []


def echoing(words, where):
    if where == "status":
        return whole({"error": {"message": f"Invalid: {words}"}}, 403)
    if where == "page":
        return whole(f"<p>Invalid: {words}".encode(), 502)
    return (
        stream(delta("a"), sse({"error": f"Invalid: {words}"})) if where == "event" else stream(*chat(words))
    )


@settings(max_examples=250)
@given(
    seed=st.integers(0, 2**32),
    place=st.sampled_from(KEY_PLACES + TEXT_PLACES),
    signs=st.text("+/=-_.~!*'&<>\"\\:@#?%", max_size=3),
    words=st.lists(st.sampled_from([*' \n\t"\\&<é東🙂%', "and so", "\\n", "%20"]), max_size=6).map(" ".join),
    quoting=st.sampled_from(QUOTINGS),
    where=st.sampled_from(["status", "page", "event", "reply"]),
)
def test_any_value_in_any_place_and_spelling(seed, place, signs, words, quoting, where):
    plants = Plants(seed, signs, f" {words}")
    value, (mark, _) = plants[place], plants.marks[place]

    def answer(seen):
        echoed = next(text for text in all_that_came(seen) if mark in text)
        return echoing(quoting(echoed), where)

    requests = {
        "prompt": lp.Request(value),
        "system": lp.Request(
            messages=[{"role": "system", "content": value}, {"role": "user", "content": "p"}]
        ),
        "history": lp.Request(messages=[{"role": "user", "content": [{"type": "text", "text": value}]}]),
        "tool": lp.Request(
            "p", tools=[{"type": "function", "function": {"name": "f", "description": value}}]
        ),
        "request_body": lp.Request("p", extra_body={"documents": [{"text": value}]}),
    }
    with Server(answer) as server:
        options = {
            "api_key": {"api_key": value},
            "header": {"headers": {"x-api-key": value}},
            "other_header": {"headers": {"x-gateway": value}},
            "cookie": {"headers": {"cookie": f"theme=dark; id={value}"}},
            "extra_body": {"extra_body": {"provider": {"secret": value}}},
            "proxy": {"proxy": server.origin.replace("//", f"//user:{quote(value, safe='')}@")},
            "backend_body": {"extra_body": {"preamble": value}},
        }
        url = url_with(plants, server, [place])
        backend = lp.get_backend("openai", url=url, model="m", **options.get(place, {}))
        result = lp.run(backend, Listed(requests.get(place, lp.Request("p"))), lp.Concurrency(1), timeout=10)
    record = result.records[0]
    assert record.http_status, record.error
    shared = f"{backend!r} {result} {result._repr_html_()} {result.to_dict()} {record.error}"
    assert plants.found_in(shared, [place]) == []
    assert plants.found_in(repr(result.to_dict(records=True)), KEY_PLACES) == []
    assert where == "reply" or "Invalid" in record.error


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.heavy)])
def test_every_output_of_every_command(seed):
    random, plants = Random(seed), Plants(seed, "+/", ' and "so" é\n')

    def answer(seen):
        """Takes turns with what it echoes and where, and refuses outright at one address."""
        planted = [text for text in all_that_came(seen) if plants.found_in(text, plants.marks)]
        words = random.choice(QUOTINGS)(" ".join(random.sample(planted, min(3, len(planted)))))
        if "/closed" in seen.path or seen.method == "GET" or "/tokenize" in seen.path:
            return echoing(words, "status")
        if len(server.requests) % 2:
            return stream(*chat("a", *(text for text in planted if plants.found_in(text, KEY_PLACES))))
        return echoing(words, random.choice(["status", "page", "event"]))

    with tempfile.TemporaryDirectory() as folder, Server(answer) as server:
        url = url_with(plants, server, ["path", "query", "bare_query"])
        body = {"auth": {"token": plants["extra_body"]}, "preamble": plants["backend_body"]}
        backend = ["--extra-body", json.dumps(body), "--header", f"x-api-key: {plants['header']}"]
        backend += [
            "--header",
            f"x-gateway: {plants['other_header']}",
            "--header",
            f"cookie: id={plants['cookie']}",
        ]
        backend += ["--proxy", server.origin.replace("//", f"//user:{quote(plants['proxy'], safe='')}@")]
        at = ["--url", url, "--model", "m", *backend]
        closed = ["--url", url.replace("/v1", "/closed"), *backend]
        sizes = "--tokenizer simulated --prompt-tokens 200 --output-tokens 2".split()
        system = [*sizes, "--system", plants["system"]]
        tool = {"type": "function", "function": {"name": "f", "description": plants["tool"]}}
        row = {"prompt": plants["prompt"], "tools": [tool], "extra_body": {"suffix": plants["request_body"]}}
        Path(folder, "rows.jsonl").write_text(json.dumps(row))
        Path(folder, "models.toml").write_text(f"[m]\nurl = '{url}'\ntokenizer = 'simulated'")
        search = "--objective ttft.p50<=9 --by concurrency --duration 0.1 --max-runs 2 --out search --json"
        helm = "synthetic_efficiency:model=m,num_prompt_tokens=16,num_output_tokens=1"
        commands = [
            ["run", *at, *system, "--requests", 8, "--retries", 1, "--out", "a.jsonl", "--json"],
            ["run", *at, "--dataset", "rows.jsonl", "--requests", 8, "--out", "b.jsonl"],
            ["run", *closed, "--model", "m", *system, "--requests", 200, "--out", "stopped.jsonl"],
            ["run", *closed, *system, "--model", "m", "--count", "server"],
            ["run", *closed, *system],
            ["run", *at, *system, "--metrics"],
            [
                "run",
                *at,
                *system,
                "--requests",
                4,
                "--server",
                "vllm",
                "--choice",
                "a",
                "--constraint-cost",
                "--json",
            ],
            ["prompts", "--tokenizer", f"server:{url_with(plants, server, ['password', 'path', 'query'])}"],
            ["sweep", *at, *sizes, "--requests", 4, "--out", "grid", "--json"],
            ["capacity", *at, *system, *search.split()],
            ["check", *at, "--prompt", plants["history"], "--out", "check.jsonl", "--json"],
            [
                "compare",
                "a.jsonl",
                "b.jsonl",
                "stopped.jsonl",
                "--markdown",
                "c.md",
                "--html",
                "c.html",
                "--json",
            ],
            ["show", "stopped.jsonl", "--json"],
            ["report", "a.jsonl", "--out", "a.html"],
            ["report", "a.jsonl", "--out", "a.csv"],
            ["report", "b.jsonl", "--out", "b.json"],
            ["report", "grid", "--out", "grid.html"],
            ["report", "search", "--out", "search.html"],
            ["fit", "grid"],
        ]
        env = os.environ | {"LLMPERF_API_KEY": plants["api_key"]}
        ran = [llmperf(*command, cwd=folder, env=env) for command in commands]
        ran.append(llmperf("run", helm, "--models", "models.toml", "--out", "helm", cwd=folder, app="helm"))
        files = {path: path.read_text() for path in Path(folder).rglob("*") if path.is_file()}

    refused = [number for number, done in enumerate(ran) if done.returncode == 2]
    assert refused == [3, 4, 5, 7, 18], [ran[number].stderr for number in refused]
    sent = " ".join(text for seen in server.requests for text in all_that_came(seen))
    assert sorted(plants.found_in(sent, plants.marks)) == sorted(KEY_PLACES + TEXT_PLACES)
    for done in ran:
        assert plants.found_in(done.stdout + done.stderr, plants.marks) == [], done.args[3:4]
    for path, text in files.items():
        is_private = path.suffix in (".jsonl", ".csv") or path.name == "sweep.json"
        if path.name != "models.toml":
            assert plants.found_in(text, KEY_PLACES if is_private else plants.marks) == [], path.name
