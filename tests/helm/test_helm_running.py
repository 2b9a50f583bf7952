import json
import subprocess
import sys
from collections import Counter

import anyio
import pytest

import llmperf_helm as helm
import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

S = "synthetic_efficiency:"
TOKENIZER = SimulatedTokenizer()


class Listening:
    def __init__(self):
        self.requests = []

    async def generate(self, request, reply):
        self.requests.append(request)
        await anyio.sleep(0)
        reply.text(" word")
        reply.finish("length", output_tokens=request.output_tokens)

    @property
    def heard(self):
        return Counter(
            (len(TOKENIZER.encode(r.prompt)), r.output_tokens, r.temperature, r.stop) for r in self.requests
        )


def own(backend=None, **options):
    return lp.Target(backend or Listening(), TOKENIZER, **options)


def name(model, p, o, more="", random=None, tokenizer="simulated"):
    lengths = f"num_prompt_tokens={p},num_output_tokens={o}"
    return f"{S}random={random},model={model},tokenizer={tokenizer},{lengths}{more}"


def test_the_preset_is_helms_grid():
    sweep = lp.sweep({"acme/m": own()}, **helm.PRESET, dry_run=True)
    assert (sweep.plan["requests"], sweep.plan["temperature"], sweep.plan["count"]) == (10, 0, "text")
    assert list(map(str, helm.run_names(sweep))) == [
        name("acme_m", p, o) for p in (1, 256, 512, 1024, 1536) for o in (1, 2, 4, 8, 16, 32, 64)
    ]


def test_only_the_named_runs_are_made_once_and_named_back(tmp_path):
    first, second = Listening(), Listening()
    models = {"acme/m": own(first), "together/glm": own(second), "unused": own()}
    names = [
        name("acme_m", 1, 2),
        name("acme_m", 30, 4),
        name("acme_m", 30, 4, random="08/20/2022"),
        name("acme_m", 30, 4, ",stop=semicolon"),
        name("together_glm", 30, 2, ",stop=hash", tokenizer="tsinghua_glm"),
        name("together_glm", 30, 4, ",stop=none", tokenizer="tsinghua_glm"),
    ]
    sweep = helm.run([*names, helm.RunName(names[0])], models, out=tmp_path)
    assert helm.run(names, models, out=tmp_path) == sweep
    assert first.heard == {(1, 2, 0, ()): 11, (30, 4, 0, ()): 22, (30, 4, 0, (";",)): 11}
    assert second.heard == {(30, 2, 0, ("###",)): 11, (30, 4, 0, ()): 11}
    assert sorted(map(str, helm.run_names(lp.load_sweep(tmp_path)))) == sorted(names)
    with pytest.raises(lp.ConfigError, match="has changed"):
        helm.run(names[1:], models, out=tmp_path)


def test_a_file_runs_against_every_model_and_repeats_get_labels(tmp_path):
    entry = f"{S}model=text,tokenizer=default,num_prompt_tokens=8,num_output_tokens=2"
    (path := tmp_path / "run_entries.conf").write_text(f'entries: [{{description: "{entry}"}}]')
    sweep = helm.run(path, {"a": own(), "b/c": own()}, requests=1, repeats=2)
    assert len(sweep["b/c", 8, 2]) == 2
    assert list(map(str, helm.run_names(sweep))) == [
        name(model, 8, 2, random=random) for model in ("a", "b_c") for random in (None, "repeat1")
    ]


def test_a_bare_backend_gets_helms_tokenizer(from_hub):
    judge, backend = from_hub("openai-community/gpt2")[1], Listening()
    sweep = helm.run(f"{S}num_input_tokens=50,model=openai_ada", {"openai/ada": backend}, requests=2)
    assert [len(judge.encode(request.prompt)) for request in backend.requests] == [50, 50, 50]
    assert list(map(str, helm.run_names(sweep["openai/ada"]))) == [
        name("openai_ada", 50, 100, tokenizer="huggingface_gpt2")
    ]


def test_ul2s_prefix_reaches_the_server(simulated):
    runs, local = f"{S}model=together/ul2,num_prompt_tokens=20,num_output_tokens=1", Listening()
    helm.run(runs, {"together/ul2": own(local)}, requests=1)
    assert local.requests[0].prompt.startswith("[NLG] ")
    backend = lp.get_backend("openai", url=simulated.url, model=simulated.model, api="completions")
    ((named, cell),) = helm.run_names(helm.run(runs, {"together/ul2": own(backend)}, requests=1)).items()
    assert str(named).endswith(",stop=hash,global_prefix=nlg")
    assert cell.result.records[0].server_prompt_tokens == 23


def test_all_faults_are_listed_before_any_traffic(tmp_path):
    backend = Listening()
    models = {"ok": own(backend), "bare": backend, "ai21/j1-large": backend, "stops": own(stop="x"), "no": 3}
    runs = [
        f"{S}model=text,num_prompt_tokens=8",
        f"{S}model=absent,num_prompt_tokens=8",
        f"{S}model=ok,num_prompt_tokens=many",
        f"{S}model=ok,num_prompt_tokens=8,temperature=1,global_prefix=x",
    ]
    with pytest.raises(lp.ConfigError) as raised:
        helm.run(runs, models, repeats=0, count="model", out=tmp_path / "s")
    for fault in (
        "bare: it has no default tokenizer",
        "vocabulary of ai21/j1",
        "stops: stop sequences come from",
        "absent has no backend",
        "not 'many'",
        "key temperature",
        "unknown global_prefix",
        "repeats must be",
        "count is no option",
    ):
        assert fault in str(raised.value)
    assert not backend.requests
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize(
    ("target", "options"),
    [(own(), {"loads": [lp.Concurrency(2)]}), (own(), {"count": "model"}), (own(stop="."), {})],
)
def test_what_helm_did_not_measure_gets_no_name(target, options):
    with pytest.raises(lp.ConfigError, match="HELM"):
        helm.run_names(lp.sweep({"m": target}, **{**helm.PRESET, **options}, dry_run=True))


def command(*args, cwd):
    start = [sys.executable, "-c", "from llmperf_helm._cli import main; main()"]
    done = subprocess.run([*start, *map(str, args)], capture_output=True, text=True, cwd=cwd, check=False)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_the_command_runs_names_fits_and_estimates(simulated, tmp_path):
    table = f'["acme/m"]\nurl = "{simulated.url}"\nmodel = "simulated"\ntokenizer = "simulated"\n'
    (tmp_path / "models.toml").write_text(table)
    names = [name("acme_m", 8, 1), name("acme_m", 8, 200, random="again")]
    (tmp_path / "names.txt").write_text(names[0])
    run = ("run", "names.txt", names[1], "--models", "models.toml", "--requests", 2, "--out", "s")
    assert command(*run, cwd=tmp_path).returncode == 0
    assert command("names", "s", cwd=tmp_path).stdout.split() == names
    assert command("fit", "s", "--denoise", "--out", "p.json", cwd=tmp_path).returncode == 0
    assert list(json.loads((tmp_path / "p.json").read_text())) == ["acme/m"]
    entry = {"runtime_per_output_token": 0.1, "runtime_for_prompt_tokens": {"10": 2}}
    (tmp_path / "p.json").write_text(json.dumps({"m": entry}))
    estimated = command("estimate", "p.json", "--prompt-tokens", 5, "--output-tokens", 3, cwd=tmp_path)
    assert estimated.stdout.split() == ["1.200", "s", "m"]


@pytest.mark.parametrize(("text", "cause"), [("[m", "models.toml"), ("[m]\nbackend = 1", "unknown backend")])
def test_bad_input_exits_with_2(tmp_path, text, cause):
    (tmp_path / "models.toml").write_text(text)
    done = command("run", name("m", 1, 1), "--models", "models.toml", "--dry-run", cwd=tmp_path)
    assert done.returncode == 2
    assert cause in done.stderr


def test_importing_loads_nothing_heavy():
    heavy = "{'pyhocon', 'pyparsing', 'transformers', 'typer'}"
    code = f"import sys, llmperf_helm; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
