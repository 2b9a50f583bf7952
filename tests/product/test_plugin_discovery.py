import subprocess
import sys

import pytest
from command_line import llmperf

import llmperf_sdk as lp

GOOD = """
import llmperf_sdk as lp

class Echo:
    def __init__(self, word="echo"):
        self.word = word

    async def generate(self, request, reply):
        reply.text(self.word)
        reply.finish("length", output_tokens=1)

class Greetings:
    finite = True

    def requests(self, context):
        return [lp.Request(prompt="hello"), lp.Request(prompt="hi")]

@lp.hookimpl
def llmperf_backends():
    return {"echo": Echo}

@lp.hookimpl
def llmperf_workloads():
    return {"greetings": Greetings}
"""
HOOK = "import llmperf_sdk as lp\n@lp.hookimpl\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def install(name, source):
        monkeypatch.delitem(sys.modules, name, raising=False)
        (tmp_path / f"{name}.py").write_text(source)
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[llmperf_sdk]\n{name} = {name}\n")

    return install


def test_a_third_partys_plugin_is_found_and_runs(install):
    install("good", GOOD)
    result = lp.run(lp.get_backend("echo", word="hi"), lp.get_workload("greetings"), lp.Concurrency(1))
    assert [record.text for record in result.records] == ["hi", "hi"]
    assert "2 succeeded" in llmperf("run", "--backend", "echo", "--workload", "greetings").stdout


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import not_installed", "not_installed"),
        ("raise SystemExit(1)", "SystemExit"),
        (HOOK + "def llmperf_backends(): raise RuntimeError('boom')", "boom"),
        (HOOK + "def llmperf_backends(): return ['x']", "dict of names"),
        (HOOK + "def llmperf_backend(): return {}", "llmperf_backend"),
        (HOOK + "def llmperf_backends(): return {'openai': dict}", "is ignored"),
    ],
)
def test_a_broken_plugin_is_reported_and_stops_no_other(install, source, cause):
    install("bad", source)
    install("good", GOOD)
    with pytest.warns(RuntimeWarning, match=cause):
        assert lp.get_backend("echo").word == "echo"
    with pytest.raises(lp.ConfigError, match=cause):
        lp.get_backend("missing")


def test_the_plugins_command_lists_offers_and_problems(install):
    install("bad", "import not_installed")
    install("good", GOOD)
    listed = llmperf("plugins")
    assert ["backend", "echo", "good", "1.0"] in [line.split() for line in listed.stdout.splitlines()]
    assert "'bad' of bad 1.0 is broken" in listed.stderr


def test_unknown_names_list_the_known_ones():
    with pytest.raises(lp.ConfigError, match=r"choose from: .*openai"):
        lp.get_backend("nope")
    with pytest.raises(lp.ConfigError, match=r"did you mean 'api_key'.*choose from: api, "):
        lp.get_backend("openai", apikey="k")


def test_importing_and_listing_load_nothing_heavy():
    code = (
        "import sys, llmperf_sdk as lp; lp.get_tokenizer('simulated'); "
        "print(*{'transformers', 'tiktoken', 'torch', 'hypothesis', 'sentencepiece'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.STDOUT).strip() == b""


def test_loading_a_tokenizer_prints_nothing(from_hub, tmp_path):
    from_hub("openai-community/gpt2")[1].save_pretrained(tmp_path)
    code = f"import llmperf_sdk as lp; lp.exact_prompt(lp.get_tokenizer({str(tmp_path)!r}), 5000)"
    assert subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.STDOUT) == b""
