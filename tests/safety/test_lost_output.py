"""Output that cannot be written ends no measurement, leaves no half file, and is exit code 3."""

import multiprocessing
import os
import resource
import shutil
import subprocess
import time
from functools import partial

import attrs
import pytest
from command_line import command, llmperf
from scripted import Listed, Server, chat, stream

import llmperf_sdk as lp
from llmperf_sdk import export
from llmperf_sdk.readers import imported
from llmperf_sdk.types import Settings

SMALL = "--model m --tokenizer simulated --prompt-tokens 32 --output-tokens 1".split()
SEARCH = "--objective error_rate<=1% --by concurrency --highest 4 --duration 0.2".split()
TOKENIZER = lp.get_tokenizer("simulated")


@pytest.fixture
def server():
    with Server(stream(0.005, *chat("a"))) as running:
        yield running


@pytest.fixture
def result(server):
    return lp.run(lp.get_backend("openai", url=server.url, model="m"), Listed(count=12), lp.Concurrency(1))


def room_for(size):
    return partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("room", [0, 2500])
def test_a_sweep_measures_on_when_the_disk_is_full_and_resumes_later(server, tmp_path, room):
    arguments = ["sweep", "--url", server.url, *SMALL, "--requests", 5, "--repeats", 2, "--out", tmp_path]
    done = llmperf(*arguments, preexec_fn=room_for(room))
    assert (done.returncode, len(server.requests), "write_failed" in done.stdout) == (3, 12, True)
    if room:
        assert {cell.error for cell in lp.load_sweep(tmp_path)} == {
            "it was measured, but its file could not be written"
        }
    assert llmperf(*arguments).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["run", *SMALL, "--requests", 3], "3 succeeded"),
        (["run", *SMALL, "--requests", 3, "--objective", "ttft.p50<=0"], "MISSED"),
        (["capacity", *SMALL, *SEARCH], "capacity: "),
        (["check", "--model", "m"], "5 replies"),
    ],
)
def test_a_command_that_measures_prints_its_outcome_when_the_disk_is_full(server, tmp_path, arguments, shown):
    done = llmperf(*arguments, "--url", server.url, "--out", tmp_path / "out", preexec_fn=room_for(0))
    assert (done.returncode, shown in done.stdout) == (3, True)


def test_a_search_lists_only_the_trials_whose_files_are_whole(server, tmp_path):
    def block_next_file(trial):
        (tmp_path / "run-02.jsonl").mkdir(exist_ok=True)

    backend, workload = lp.get_backend("openai", url=server.url, model="m"), lp.Dataset(["p"])
    options = {"by": "concurrency", "max_runs": 2, "duration": 0.1, "progress": block_next_file}
    found = lp.find_capacity(backend, workload, ["ttft.p50 <= 9"], out=tmp_path, **options)
    saved = lp.load_capacity(tmp_path)
    assert (len(found.trials), found.findings[0].code) == (2, "write_failed")
    assert (saved.trials, saved.stopped_by) == (found.trials[:1], "unfinished")


def test_a_sweep_outlives_its_folder(server, tmp_path):
    targets = {"a": lp.Target(lp.get_backend("openai", url=server.url, model="m"), TOKENIZER)}
    grid = lp.sweep(
        targets,
        prompt_tokens=32,
        output_tokens=1,
        repeats=3,
        out=tmp_path / "grid",
        progress=lambda cell, left: shutil.rmtree(tmp_path / "grid", ignore_errors=True),
    )
    assert [cell.result.summary.succeeded for cell in grid] == [10, 10, 10]
    assert grid.findings[0].code == "write_failed"


@pytest.mark.parametrize(
    "arguments",
    [
        "report run.jsonl",
        "report run.jsonl --out a.csv",
        "report run.jsonl --out a.parquet",
        "compare run.jsonl run.jsonl --markdown a.md",
        "prompts --tokenizer simulated --out a.jsonl",
    ],
)
def test_a_file_that_does_not_fit_does_not_appear(result, tmp_path, arguments):
    result.save(tmp_path / "run.jsonl")
    done = llmperf(*arguments.split(), cwd=tmp_path, preexec_fn=room_for(100))
    assert (done.returncode, done.stderr.count("\n"), os.listdir(tmp_path)) == (3, 1, ["run.jsonl"])


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_an_export_that_is_stopped_does_not_appear(result, tmp_path, stop):
    record = result.records[0]
    attrs.evolve(result, records=[attrs.evolve(record, index=n) for n in range(30_000)]).save(
        tmp_path / "run"
    )
    with subprocess.Popen(command("report", "run", "--out", "a.csv"), cwd=tmp_path) as process:
        while process.poll() is None and not any(name.endswith(".tmp") for name in os.listdir(tmp_path)):
            time.sleep(0.001)
        time.sleep(0.01)
        getattr(process, stop)()
    assert process.returncode != 0
    assert not (tmp_path / "a.csv").exists()
    assert stop == "kill" or os.listdir(tmp_path) == ["run"]


def test_a_device_is_never_replaced(result, tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    with pytest.raises(lp.ConfigError, match="exists already"):
        export.write(result, tmp_path / "pipe.json", overwrite=True)


@pytest.mark.parametrize(
    "arguments", ["show run.jsonl", "plugins", "--help", "prompts --tokenizer simulated"]
)
def test_any_command_exits_3_if_its_output_is_lost(result, tmp_path, arguments):
    result.save(tmp_path / "run.jsonl")
    with open("/dev/full", "w") as full:
        done = subprocess.run(command(*arguments.split()), cwd=tmp_path, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (
        3,
        b"error: cannot write to standard output: No space left on device\n",
    )


@pytest.mark.parametrize("fault", ["full", "closed", "broken pipe"])
@pytest.mark.parametrize("stream", [1, 2], ids=["stdout", "stderr"])
def test_a_sweep_measures_on_when_a_stream_is_unwritable(server, tmp_path, stream, fault):
    def spoil():
        reading, writing = os.pipe()
        os.close(reading)
        os.dup2(os.open("/dev/full", os.O_WRONLY) if fault == "full" else writing, stream)
        if fault == "closed":
            os.close(stream)

    flags = ["--requests", 1, "--repeats", 3, "--out", tmp_path]
    done = llmperf("sweep", "--url", server.url, *SMALL, *flags, preexec_fn=spoil)
    assert (done.returncode, [cell.error for cell in lp.load_sweep(tmp_path)]) == (3, [None] * 3)
    if (stream, fault) != (1, "broken pipe"):  # there, the reader has seen enough
        assert "ttft p50" in done.stdout + done.stderr


RECORD = lp.RequestRecord(index=0, status="ok", sent_at=0, ended_at=1, ttft=0.1, latency=1)


def nested(levels):
    return [nested(levels - 1)] if levels else "x"


@pytest.mark.parametrize(
    ("records", "settings", "cause"),
    [
        ([RECORD, RECORD], {}, "twice"),
        ([attrs.evolve(RECORD, status="fine")], {}, "fine"),
        ([attrs.evolve(RECORD, client_lag=float("nan"))], {}, "client_lag"),
        ([attrs.evolve(RECORD, messages=[{"content": nested(120)}])], {}, "nested"),
        ([attrs.evolve(RECORD, stage=2)], {"load": {"stages": [{"seconds": 1}]}}, "no stage 2"),
        ([RECORD], {"objectives": ("fast",)}, "objective"),
        ([RECORD], {"backend": {"model": "\ud800"}}, "surrogates"),
    ],
)
def test_save_refuses_what_would_not_open(tmp_path, records, settings, cause):
    (tmp_path / "run.jsonl").write_text("earlier")
    with pytest.raises(lp.LLMPerfError, match=cause):
        imported("tool", records=records, settings=Settings(**settings)).save(
            tmp_path / "run.jsonl", overwrite=True
        )
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("run.jsonl", "earlier")]


def test_a_run_whose_file_would_not_open_is_refused_before_any_traffic(server, tmp_path):
    workload = Listed()
    workload.describe = lambda: {"options": nested(120)}
    with pytest.raises(lp.ConfigError, match="nested too deeply"):
        lp.run(
            lp.get_backend("openai", url=server.url, model="m"),
            workload,
            lp.Concurrency(1),
            out=tmp_path / "a",
        )
    with pytest.raises(lp.ConfigError, match="nested too deeply"):
        lp.Request(messages=[{"role": "user", "content": nested(97)}])
    assert (server.requests, os.listdir(tmp_path)) == ([], [])


def test_forked_processes_read_the_right_records():
    """Past 32 MiB, records are in a temporary file."""
    result = imported(
        "tool",
        records=[attrs.evolve(RECORD, index=n, text="x" * (140_000 if n < 300 else 9)) for n in range(2000)],
    )
    assert result.summary.succeeded == 2000

    def read():
        for _ in range(5):
            assert [record.index for record in result.records[1000:]] == list(range(1000, 2000))

    children = [multiprocessing.get_context("fork").Process(target=read) for _ in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 4


def test_a_sweep_of_many_cells_holds_few_files_open(server, tmp_path):
    targets = {"a": lp.Target(lp.get_backend("openai", url=server.url, model="m"), TOKENIZER)}
    grid = lp.sweep(
        targets, prompt_tokens=8000, output_tokens=1, requests=2, warmup=0, repeats=30, out=tmp_path / "grid"
    )
    before = len(os.listdir("/proc/self/fd"))
    loaded = lp.load_sweep(tmp_path / "grid")
    shutil.rmtree(tmp_path / "grid")
    assert len(os.listdir("/proc/self/fd")) <= before + 1
    assert loaded == grid
    assert [r.prompt for cell in loaded for r in cell.result.records] == [
        seen.json["messages"][0]["content"] for seen in server.requests
    ]
