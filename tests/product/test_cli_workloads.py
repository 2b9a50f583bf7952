import json

import pytest
from command_line import llmperf

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer


def prompts(*flags):
    done = llmperf("prompts", "--tokenizer", "simulated", *flags)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def run(server, *flags):
    done = llmperf("run", "--url", server.url, "--tokenizer", "simulated", "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_prompts_writes_exact_lengths_from_the_users_text(tmp_path):
    (tmp_path / "book.txt").write_text("alpha beta gamma. " * 50, encoding="utf-16")
    rows = prompts(
        "--api", "completions", "--prompt-tokens", "uniform:30,33", "--text", tmp_path / "book.txt"
    )
    assert len(rows) == 100
    assert {len(SimulatedTokenizer().encode(row["prompt"])) for row in rows} == {30, 31, 32, 33}
    assert all("alpha beta gamma." in row["prompt"] for row in rows)


def test_written_prompts_read_back_and_run(simulated, tmp_path):
    flags = ["--seed", 3, "--requests", 4, "--prompt-tokens", "40,60", "--output-tokens", 3, "--turns", 2]
    flags += ["--system", "Be brief.", "--prefix-tokens", 8, "--think-time", 0.01]
    assert prompts(*flags, "--out", tmp_path / "a.jsonl") == []
    assert prompts("--dataset", tmp_path / "a.jsonl") == prompts(*flags)
    by_turn = run(simulated, "--dataset", tmp_path / "a.jsonl")["by_turn"]
    assert {turn: summary["succeeded"] for turn, summary in by_turn.items()} == {"1": 4, "2": 4}


def test_a_mix_runs_in_stages(simulated, tmp_path):
    (tmp_path / "mix.toml").write_text(
        '[a]\nweight = 2\nprompt-tokens = 20\n[b]\nprompt_tokens = "normal:90,0"\n'
    )
    stages = ["--stage", "rate=100:0.2", "--stage", "rate=100..300:0.2", "--arrivals", "constant"]
    printed = run(simulated, "--mix", tmp_path / "mix.toml", "--output-tokens", 2, "--seed", 1, *stages)
    assert {name: s["prompt_tokens"]["mean"] for name, s in printed["by_label"].items()} == {"a": 20, "b": 90}
    assert (len(printed["by_stage"]), printed["by_stage"]["1"]["succeeded"]) == (6, 20)


def test_a_trace_replays_at_its_own_times(simulated, tmp_path):
    rows = [f"2023-11-16 18:15:4{n}.5000000,{30 + n},2" for n in range(5)]
    (tmp_path / "trace.csv").write_text("\n".join(["TIMESTAMP,ContextTokens,GeneratedTokens", *rows]))
    saved = tmp_path / "result.jsonl"
    summary = run(simulated, "--trace", tmp_path / "trace.csv", "--speed", 10, "--out", saved)["summary"]
    assert (summary["succeeded"], summary["prompt_tokens"]["max"], summary["send_lag"]["count"]) == (5, 34, 5)
    times = [record.due_at for record in lp.load_result(saved).records]
    assert [time - times[0] for time in times] == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--prompt-tokens gauss:1,2", "lognormal:MEDIAN,SIGMA"),
        ("--prompt-tokens 1,024", "write a thousand as 1000"),
        ("--stage rate=5", "rate=2:60"),
        ("--ramp 1 --rate 2", "--ramp does not go with --rate"),
        ("--dataset a --trace b", "exclude each other"),
        ("--mix nowhere.toml", "cannot read nowhere.toml"),
    ],
)
def test_bad_flags_name_their_cause(simulated, flags, cause):
    done = llmperf("run", "--url", simulated.url, "--tokenizer", "simulated", *flags.split())
    assert done.returncode == 2
    assert cause in done.stderr
