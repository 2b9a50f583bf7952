"""A plan means the same from any working folder."""

import json
import subprocess
import sys

import pytest
import trustme
from command_line import llmperf
from tokenizers import Tokenizer, models, pre_tokenizers

import llmperf_sdk as lp
from llmperf_sdk import readers


@pytest.fixture
def plans(tmp_path):
    (tmp_path / "plans").mkdir()
    return tmp_path / "plans"


def test_a_mix_reads_the_files_beside_it_and_flags_the_working_folder_s(tmp_path, plans):
    for folder, word in ((plans, "beside"), (tmp_path, "outside")):
        (folder / "a.txt").write_text(f"{word}\n" * 999)
    (plans / "t.csv").write_text("é\n" + "time,prompt_tokens,output_tokens\n" + "0,20,2\n" * 99, "cp1252")
    (plans / "mix.toml").write_text(
        '[rows]\ndataset = "a.txt"\n[slices]\ntext = ["a.txt"]\nprompt_tokens = 30\n'
        '[trace]\ntrace = "t.csv"\ntext = "a.txt"\nencoding = "cp1252"\ntime-unit = "ms"\n'
        '[prose]\ntext = "prose"\n[flag]\n'
    )
    flags = "--mix plans/mix.toml --tokenizer simulated --requests 40 --seed 1".split()
    done = llmperf("prompts", *flags, cwd=tmp_path)
    rows = list(map(json.loads, done.stdout.splitlines()))
    assert {row["label"] for row in rows if "beside" in row["prompt"]} >= {"rows", "slices", "trace"}, (
        done.stderr
    )
    (plans / "mix.toml").write_text("[flag]\n")
    assert "outside" in llmperf("prompts", *flags, "--dataset", "a.txt", cwd=tmp_path).stdout


def test_a_sweep_finds_its_files_and_resumes_from_another_folder(tmp_path, plans, simulated):
    (plans / "a.txt").write_text("beside " * 999)
    (plans / "tok").mkdir()
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["?", "beside"])}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(plans / "tok/tokenizer.json"))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(plans / "ca.pem")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(plans / "client.pem")
    (plans / "sweep.toml").write_text(
        'prompt_tokens = [16]\noutput_tokens = [1]\nrequests = 1\ncount = "text"\n'
        'text = "a.txt"\nout = "grid"\n'
        f'[backends.a]\nurl = "{simulated.url}"\nmodel = "{simulated.model}"\ntokenizer = "tok"\n'
        'verify = "ca.pem"\ncert = "client.pem"\n'
    )
    done = llmperf("sweep", "plans/sweep.toml", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (plans / "grid/sweep.json").exists()
    again = llmperf("sweep", "sweep.toml", "--dry-run", cwd=plans)
    assert again.stdout.startswith("0 cells"), again.stderr


def test_a_tokenizer_in_the_working_folder_is_not_taken(tmp_path, plans):
    (tmp_path / "a.model").touch()
    (plans / "a.toml").write_text('[backends.a]\nmodel = "m"\ntokenizer = "sentencepiece:a.model"\n')
    done = llmperf("sweep", "plans/a.toml", "--dry-run", cwd=tmp_path)
    assert (done.returncode, "relative to the plan" in done.stderr) == (2, True)


def test_helm_s_models_find_the_files_beside_them(tmp_path, plans):
    trustme.CA().cert_pem.write_to_path(plans / "ca.pem")
    (plans / "models.toml").write_text(
        '["a/b"]\nurl = "https://127.0.0.1:9/v1"\nverify = "ca.pem"\ntokenizer = "simulated"\n'
    )
    run = "synthetic_efficiency:model=a/b,tokenizer=huggingface/gpt2,num_prompt_tokens=16,num_output_tokens=2"
    command = [sys.executable, "-c", "from llmperf_helm._cli import main; main()", "run", run, "--dry-run"]
    done = subprocess.run(
        [*command, "--models", "plans/models.toml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_names_that_are_no_paths_stay_as_they_are(plans):
    (plans / "a.toml").touch()
    (plans / "m").mkdir()
    names = {"model": "m", "tokenizer": "org/name", "text": "random", "verify": False}
    assert readers.resolve_paths(names, plans / "a.toml") == names
    local = readers.resolve_paths({"backend": "transformers", "model": "m"}, plans / "a.toml")
    assert local["model"] == str(plans.resolve() / "m")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("```toml\na = 1\n```\n", "line 1.*code fence"),
        ("a = 1\r\nb =\u00a01\r\n", "line 2.*NO-BREAK SPACE"),
        ("a = \u201cb\u201d\n", "line 1.*LEFT DOUBLE QUOTATION MARK"),
    ],
)
def test_what_pasting_brings_into_a_plan_is_named(plans, content, cause):
    (plans / "a.toml").write_bytes(content.encode())
    with pytest.raises(lp.ConfigError, match=cause):
        readers.read_toml(plans / "a.toml")
