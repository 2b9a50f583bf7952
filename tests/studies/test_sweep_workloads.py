import json

import pytest
from command_line import llmperf
from fakes import Words, in_virtual_time

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

TOKENIZER = SimulatedTokenizer()
CHAT = lp.Synthetic(TOKENIZER, prompt_tokens=30, output_tokens=2)
TRACE = "timestamp,prompt_tokens,output_tokens\n0,20,1\n0.1,300,1\n0.2,40,1\n"


class Counting:
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    async def generate(self, request, reply):
        reply.text("a")
        reply.finish("length", prompt_tokens=len(self.tokenizer.encode(request.prompt)), output_tokens=2)


def swept(**options):
    targets = {each.name: lp.Target(Counting(each), each) for each in (TOKENIZER, Words())}
    return in_virtual_time(lambda: lp.asweep(targets, **options))


def test_each_target_gets_exact_prompts_by_its_own_tokenizer(tmp_path):
    workloads = {"chat": CHAT, "mixed": lp.amend(lp.Mix({"a": CHAT}), label="x")}
    sweep = swept(workloads=workloads, out=tmp_path)
    assert {record.prompt_tokens for cell in sweep for record in cell.result.records} == {30}
    assert len({record.prompt for cell in sweep for record in cell.result.records}) == 40
    assert CHAT.tokenizer is TOKENIZER
    loaded = lp.load_sweep(tmp_path)
    assert [cell.place for cell in loaded] == [cell.place for cell in sweep]
    assert loaded["words", "chat"][0].workload == "chat"
    assert {pair.cell for pair in lp.compare(sweep["words"], loaded["simulated"]).pairs} == {
        "chat, concurrency 1",
        "mixed, concurrency 1",
    }
    with pytest.raises(lp.ConfigError, match="mixed was"):
        swept(workloads={"chat": CHAT}, out=tmp_path)
    with pytest.raises(lp.ConfigError, match="not one of workloads"):
        lp.fit_runtime(sweep["words"])


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"workloads": {"a": CHAT}, "prompt_tokens": 5}, "do not go with workloads"),
        ({"workloads": [CHAT]}, "names with a workload each"),
        ({"prompt_tokens": 5, "output_tokens": 5, "loads": [lp.Replay()]}, "a Replay needs workloads"),
        ({}, "prompt_tokens"),
    ],
)
def test_faults(options, error):
    with pytest.raises(lp.ConfigError, match=error):
        swept(**options)


def test_a_trace_at_several_speeds_by_flags_and_by_a_plan(simulated, tmp_path):
    (tmp_path / "day.csv").write_text(TRACE)
    (tmp_path / "plan.toml").write_text(
        f'speed = [1, 4]\n[backends.a]\nurl = "{simulated.url}"\ntokenizer = "simulated"\n'
        '[workloads.day]\ntrace = "day.csv"\nclip-prompt-tokens = 50\n'
    )
    flags = f"--url {simulated.url} --tokenizer simulated --trace day.csv --clip-prompt-tokens 50 --speed 1,4"
    for arguments in (flags.split(), ["plan.toml"]):
        cells = json.loads(llmperf("sweep", *arguments, "--json", cwd=tmp_path).stdout)["cells"]
        found = {
            (c["workload"], c["speed"], c["summary"]["succeeded"], c["summary"]["prompt_tokens"]["max"])
            for c in cells
        }
        assert found == {("day", 1, 3, 50), ("day", 4, 3, 50)}
