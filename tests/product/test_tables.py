"""Options and findings each have one table, which everything else follows."""

import ast
import inspect
from pathlib import Path

import pytest
from command_line import llmperf
from fakes import Numbered
from scripted import Server, chat, stream, whole

import llmperf_sdk as lp
from llmperf_sdk import types
from llmperf_sdk.testing import SimulatedTokenizer

ROOT = Path(__file__).parents[2]
STUDIES = {
    "sweep": lambda backend, **options: (
        lp.sweep(
            {"a": lp.Target(backend, SimulatedTokenizer())}, prompt_tokens=32, output_tokens=1, **options
        )[0].result
    ),
    "find_capacity": lambda backend, **options: (
        lp.find_capacity(
            backend, Numbered(), "latency <= 9", by="concurrency", highest=1, duration=0.1, **options
        )
        .trials[0]
        .result
    ),
    "check_consistency": lambda backend, **options: lp.check_consistency(backend, "a", **options).result,
    "constraint_cost": lambda backend, **options: (
        lp.constraint_cost(
            backend, Numbered(2), lp.Concurrency(1), lp.Constraint(json_schema={}), **options
        ).plain
    ),
}


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_takes_the_shared_options(name):
    assert set(types.SharedOptions.__annotations__) <= set(inspect.signature(getattr(lp, name)).parameters)
    with Server(whole({}, 503, retry_after="0"), stream(*chat("a"))) as server:
        backend = lp.get_backend("openai", url=server.url, model="m")
        with pytest.raises(lp.ConfigError, match="did you mean 'retries'"):
            STUDIES[name](backend, retrys=1)
        with pytest.raises(lp.ConfigError, match="retries must be"):
            STUDIES[name](backend, retries=-1)
        assert server.requests == []
        assert STUDIES[name](backend, retries=1, warmup=0).records[0].attempts == 2


@pytest.mark.parametrize("command", ["run", "sweep", "capacity", "check"])
def test_every_measuring_command_has_their_flags(command):
    shown = llmperf(command, "--help").stdout
    flags = [
        f"--{name}".replace("--tags", "--tag").replace("_", "-")
        for name in types.SharedOptions.__annotations__
    ]
    assert [flag for flag in flags if flag not in shown] == ["--executor", "--on-record"]


def test_every_finding_in_the_source_is_in_the_documented_table():
    documented = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
    nodes = (n for path in ROOT.glob("llmperf_sdk/**/*.py") for n in ast.walk(ast.parse(path.read_bytes())))
    calls = (n for n in nodes if isinstance(n, ast.Call) and getattr(n.func, "id", "") == "Finding")
    used = {call.args[0].value for call in calls if isinstance(call.args[0], ast.Constant)}
    assert len(used) > 30
    assert {code for code in used if f"| `{code}` |" not in documented} == set()
