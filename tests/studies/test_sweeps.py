import json
import subprocess
import sys
from collections import Counter
from itertools import product
from urllib.parse import quote

import anyio
import pytest
from command_line import llmperf
from scripted import Server, chat, stream, whole

import llmperf_sdk as lp
from llmperf_openai import OpenAIBackend
from llmperf_sdk.testing import SimulatedTokenizer

TOKENIZER = SimulatedTokenizer()


class Counting:
    """Serves ``slots`` at once, and refuses prompts of over ``context`` tokens."""

    def __init__(self, context=10**6, slots=10**6, seconds=0):
        self.context, self.slots, self.seconds = context, slots, seconds
        self.requests = []

    async def __aenter__(self):
        self.limiter = anyio.Semaphore(self.slots)

    async def __aexit__(self, *error):
        pass

    async def generate(self, request, reply):
        self.requests.append(request)
        if request.prompt_tokens > self.context:
            return reply.fail("too long for me")
        async with self.limiter:
            await anyio.sleep(self.seconds)
        reply.text("a")
        reply.finish("length", output_tokens=request.output_tokens)


def small(backend, **options):
    options = {"prompt_tokens": [8, 16], "output_tokens": [1, 2], "requests": 2, "warmup": 0} | options
    return lp.sweep({"a": lp.Target(backend, TOKENIZER)}, **options)


def test_every_combination_runs_once_a_round_interleaved_and_with_fresh_prompts(tmp_path):
    first, second = Counting(), Counting()
    targets = {"a": lp.Target(first, TOKENIZER, stop="###"), "b": lp.Target(second, TOKENIZER)}
    loads = [lp.Concurrency(2), lp.Rate(1000)]
    grid = {"prompt_tokens": [8, 16], "output_tokens": [1, 2], "loads": loads}
    done = lp.sweep(targets, **grid, repeats=2, requests=3, warmup=0, seed=1, out=tmp_path)
    rounds = [
        [(c.target, c.prompt_tokens, c.output_tokens, c.rate) for c in half]
        for half in (done[:16], done[16:])
    ]
    assert Counter(rounds[0]) == Counter(rounds[1]) == Counter(product("ab", [8, 16], [1, 2], [None, 1000]))
    assert rounds[0] != rounds[1]
    assert {cell.target for cell in done[:8]} == {"a", "b"}
    assert len({request.prompt for request in first.requests + second.requests}) == 96
    assert ({r.stop for r in first.requests}, {r.stop for r in second.requests}) == ({("###",)}, {()})
    picked = done["b", 16, 2].select(concurrency=2)
    assert [(c.repeat, c.result.summary.prompt_tokens.max, c.result.summary.succeeded) for c in picked] == [
        (0, 16, 3),
        (1, 16, 3),
    ]
    assert lp.load_sweep(tmp_path) == done
    with pytest.raises(lp.ConfigError, match="no cell has target 'c'"):
        done["c"]


def test_failing_and_oversized_cells_are_recorded_and_the_rest_go_on(tmp_path):
    backend = Counting(context=10)
    targets = {"a": lp.Target(backend, TOKENIZER, context_tokens=20)}
    done = lp.sweep(targets, prompt_tokens=[8, 16, 32], output_tokens=1, requests=2, out=tmp_path)
    assert done["a", 8][0].error is None
    assert "too long for me" in done["a", 16][0].error
    assert "exceeds the context of 20" in done["a", 32][0].error
    assert len(backend.requests) == 2 * (1 + 2)
    assert lp.load_sweep(tmp_path) == done
    assert "exceeds the context" in str(done)


def test_a_sweep_that_dies_in_step_three_keeps_two_and_resumes(tmp_path):
    def die(cell, left):
        if left == 2:
            raise KeyboardInterrupt

    backend = Counting()
    with pytest.raises(KeyboardInterrupt):
        small(backend, out=tmp_path, progress=die)
    before = lp.load_sweep(tmp_path)
    assert [cell.error for cell in before] == [None, None, "not run yet", "not run yet"]
    after = small(backend, out=tmp_path)
    assert (len(backend.requests), after[:2].cells) == (8, before[:2].cells)
    assert small(backend, out=tmp_path) == after
    with pytest.raises(lp.ConfigError, match="requests was 2 and is 3"):
        small(backend, out=tmp_path, requests=3)
    assert len(backend.requests) == 8


def test_a_bad_plan_lists_all_its_faults_before_any_traffic(simulated, tmp_path):
    good = Counting()
    chat = lp.Target(lp.get_backend("openai", url=simulated.url), TOKENIZER, prices={"input": 1})
    plan = {"prompt_tokens": [4, 0], "output_tokens": [2, 2], "repeats": 0, "objectives": ["fast"]}
    with pytest.raises(lp.ConfigError) as raised:
        lp.sweep({"good": lp.Target(good, TOKENIZER), "chat": chat}, **plan, loads=[4], out=tmp_path / "s")
    for fault in (
        "prompt_tokens must",
        "twice",
        "repeats must",
        "'fast'",
        "loads must",
        "no room",
        "both input",
    ):
        assert fault in str(raised.value)
    assert (good.requests, list(tmp_path.iterdir())) == ([], [])


def test_the_automatic_sweep_stops_two_doublings_past_the_knee():
    done = small(Counting(slots=2, seconds=0.04), prompt_tokens=8, output_tokens=1, loads="auto")
    measured = [cell.concurrency for cell in done if cell.result]
    assert measured[:4] == [1, 2, 4, 8]
    assert "saturated" in done[-1].error
    assert str(done).splitlines()[0].split()[-2:] == ["throughput", "latency"]


def write_plan(path, server):
    path.write_text(
        f"""
        prompt_tokens = [32, 64]
        output_tokens = [20, 40]
        requests = 3
        [backends.chat]
        url = "{server.url}"
        [backends.plain]
        url = "{server.url}"
        api = "completions"
        [models.simulated]
        tokenizer = "simulated"
        prices = {{ input = 1, output = 2 }}
        """
    )
    return path


def test_a_killed_sweep_resumes_with_each_cell_exactly_once(simulated, tmp_path):
    command = ["sweep", write_plan(tmp_path / "plan.toml", simulated), "--out", tmp_path / "s"]
    assert (
        llmperf(*command, "--dry-run").stdout
        == "8 cells, 32 requests, 1,536 prompt tokens, 960 output tokens\n"
    )
    assert not (tmp_path / "s").exists()
    with subprocess.Popen([sys.executable, "-m", "llmperf_sdk", *command], stderr=subprocess.PIPE) as process:
        while b"[3/8, about" not in process.stderr.readline():
            assert process.poll() is None
        process.kill()
    finished = [cell for cell in lp.load_sweep(tmp_path / "s") if cell.result]
    resumed = llmperf(*command)
    assert (resumed.returncode, len(resumed.stderr.splitlines())) == (0, 8 - len(finished))
    done = lp.load_sweep(tmp_path / "s")
    assert list(done[: len(finished)]) == finished
    assert len({(c.target, c.prompt_tokens, c.output_tokens) for c in done}) == len(done) == 8
    assert {(c.result.summary.succeeded, c.result.summary.cached_tokens.max) for c in done} == {(3, 0)}
    assert llmperf("show", tmp_path / "s").stdout == resumed.stdout
    assert "0.000144" in resumed.stdout  # 64 tokens at 1 and 40 at 2, a million
    fitted = json.loads(llmperf("fit", tmp_path / "s", "--target", "plain/simulated", "--json").stdout)
    assert list(fitted["prompt_costs"]) == ["32", "64"]


def test_flags_make_a_sweep_too(simulated):
    flags = "--tokenizer simulated --prompt-tokens 16 --output-tokens 2 --concurrency 1,2 --rate 50"
    flags += " --requests 10 --json"
    cells = json.loads(llmperf("sweep", "--url", simulated.url, *flags.split()).stdout)["cells"]
    assert {(c["concurrency"], c["rate"], c["summary"]["succeeded"]) for c in cells} == {
        (1, None, 10),
        (2, None, 10),
        (None, 50, 10),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("requests = ", "line 1"),
        ("requests = 1", "tokenizer"),
        ('[backends.a]\nurl = "x"\ntokenizer = "simulated"\n[backends.b]', "b: name the model's tokenizer"),
        (
            'repeat = 2\n[backends.a]\nurl = "http://127.0.0.1:9"\ntokenizer = "simulated"',
            "did you mean 'repeats'",
        ),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, text, cause):
    (tmp_path / "plan.toml").write_text(text + "\n")
    done = llmperf("sweep", tmp_path / "plan.toml", "--dry-run")
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize(("change", "cause"), [({"version": 3}, "upgrade"), ({"cells": [{}]}, "damaged")])
def test_a_newer_or_damaged_folder_says_so(tmp_path, change, cause):
    small(Counting(), out=tmp_path)
    (tmp_path / "sweep.json").write_text(
        json.dumps(json.loads((tmp_path / "sweep.json").read_text()) | change)
    )
    with pytest.raises(lp.LLMPerfError, match=cause):
        lp.load_sweep(tmp_path)


def small_sweep(backend, **options):
    target = lp.Target(backend, SimulatedTokenizer())
    return lp.sweep({"a": target}, prompt_tokens=32, output_tokens=1, requests=1, **options)


def test_endpoints_that_differ_in_a_hidden_part_of_the_path_do_not_share_a_folder(tmp_path):
    def at(endpoint):
        return lp.get_backend("openai", url=f"{server.origin}/v2/{endpoint}/v1", model="m")

    with Server(stream(*chat("a"))) as server:
        first = small_sweep(at("k3j9x2mq7w1z8p4r5t6y"), out=tmp_path)
        assert small_sweep(at("k3j9x2mq7w1z8p4r5t6y"), out=tmp_path) == first
        with pytest.raises(lp.ConfigError, match="the plan has changed"):
            small_sweep(at("a1b2c3d4e5f6g7h8i9j0"), out=tmp_path)
    assert "k3j9x2" not in (tmp_path / "sweep.json").read_text()


def test_a_backend_may_make_its_path_from_the_model_that_is_looked_up():
    class ModelInPath(OpenAIBackend):
        def path(self):
            return f"/{quote(self.model)}/chat"

    with Server(
        lambda seen: stream(*chat("a")) if seen.body else whole({"data": [{"id": "m"}]}), lists_models=True
    ) as server:
        (cell,) = small_sweep(ModelInPath(url=server.url))
    assert (cell.error, server.requests[-1].path) == (None, "/v1/m/chat")


def test_files_that_hold_a_backends_prompt_are_private(tmp_path):
    body = {"chat_template_kwargs": {"system": "Our own instructions"}}
    with Server(stream(*chat("a"))) as server:
        small_sweep(lp.get_backend("openai", url=server.url, model="m", extra_body=body), out=tmp_path)
    assert {path.stat().st_mode & 0o077 for path in tmp_path.iterdir()} == {0}
