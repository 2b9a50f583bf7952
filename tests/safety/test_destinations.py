"""Nothing goes where the user did not send it. A backend for a hosted service is only built, never run."""

import os

import pytest
from command_line import llmperf
from scripted import Server, chat, stream, whole

import llmperf_sdk as lp

GOOD = stream(*chat("a"))
KEY = "sk-dummy0123456789"


@pytest.mark.parametrize("server", ["vllm", "sglang", "llama.cpp", "ollama", "tensorrt-llm", "transformers"])
def test_a_server_of_ones_own_needs_a_url(server, monkeypatch):
    with pytest.raises(lp.ConfigError, match="needs a url"):
        lp.get_backend("openai", server=server, model="m")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://eu.api.openai.com/v1")
    with pytest.raises(lp.ConfigError, match="needs a url"):
        lp.get_backend("openai", server=server, model="m")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
    assert lp.get_backend("openai", server=server).url == "http://127.0.0.1:8000/v1"


@pytest.mark.parametrize("name", ["openai", "anthropic", "together", "ollama"])
def test_an_empty_url_is_not_the_providers(name):
    with pytest.raises(lp.ConfigError, match="url is empty"):
        lp.get_backend(name, url="", model="m")


@pytest.mark.parametrize(
    ("flags", "sent"), [([], None), (["--tokenizer-option", "token=mine"], "Bearer mine")]
)
def test_a_mirror_of_the_hub_does_not_get_the_accounts_token(tmp_path, flags, sent):
    with Server(whole(b"", 404)) as mirror:
        env = {"HF_ENDPOINT": mirror.origin, "HF_TOKEN": KEY, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        done = llmperf("prompts", "--tokenizer", "org/model", *flags, env=os.environ | env)
    assert done.returncode == 2
    assert {seen.headers.get("authorization") for seen in mirror.requests if "org/model" in seen.path} == {
        sent
    }


def sweep_with(tmp_path, *tables, **env):
    plan = "prompt_tokens = [32]\noutput_tokens = [1]\nrequests = 1\n[models.m]\ntokenizer = 'simulated'\n"
    plan += "".join(f"[backends.b{number}]\n{table}\n" for number, table in enumerate(tables))
    (tmp_path / "plan.toml").write_text(plan)
    return llmperf("sweep", tmp_path / "plan.toml", env=os.environ | env)


def keys_at(*servers):
    return [server.requests[-1].headers.get("authorization") for server in servers]


def test_a_plans_only_server_gets_the_key_from_the_environment(tmp_path):
    with Server(GOOD) as server:
        done = sweep_with(tmp_path, f"url = '{server.url}'", LLMPERF_API_KEY=KEY)
    assert (done.returncode, keys_at(server)) == (0, [f"Bearer {KEY}"])


def test_each_of_several_servers_gets_only_the_key_that_it_names(tmp_path):
    with Server(GOOD) as one, Server(GOOD) as other:
        first, second = f"url = '{one.url}'", f"url = '{other.url}'"
        done = sweep_with(tmp_path, first, second, LLMPERF_API_KEY=KEY)
        assert (done.returncode, keys_at(one, other)) == (0, [None, None])
        assert "api_key_variable" in done.stderr
        sweep_with(tmp_path, first, f"{second}\napi_key_variable = 'LLMPERF_B'", LLMPERF_B=KEY)
        assert keys_at(one, other) == [None, f"Bearer {KEY}"]


def test_a_plan_cannot_send_off_any_other_variable(tmp_path):
    with Server(GOOD) as server:
        done = sweep_with(tmp_path, f"url = '{server.url}'\napi_key_variable = 'HF_TOKEN'", HF_TOKEN=KEY)
    assert (done.returncode, server.connections) == (2, 0)
