import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
import trustme
from command_line import llmperf
from fakes import Calls, Numbered, Steady, codes, near
from scripted import Listed, Server, chat, stream

import llmperf_sdk as lp
from llmperf_sdk._workers.local import LocalExecutor
from llmperf_sdk.testing import SimulatedTokenizer

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


def plan_of(result):
    records = (*result.warmup_records, *result.records)
    return [
        (r.index, r.prompt, r.requested_output_tokens, r.intended_cached_tokens, r.stage, near(r.due_at))
        for r in records
    ]


class Timed(Numbered):
    def requests(self, context):
        return (lp.Request(str(n), at=7 + n**1.5 / 1000) for n in range(99))


@pytest.mark.parametrize(
    ("load", "limits"),
    [
        (lp.Rate(200), {"requests": 40}),
        (lp.Stages([(lp.Rate(100), 0.2), (lp.Rate(300, arrivals="gamma", cv=2), 0.2)]), {}),
        (lp.Replay(), {"duration": 0.3}),
    ],
    ids=["rate", "stages", "replay"],
)
def test_workers_send_the_prompts_of_one_process_at_its_times(simulated, from_hub, load, limits):
    backend = lp.get_backend("openai", url=simulated.url, model=simulated.model)
    tokenizer, _ = from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    shared = {"system": "Be brief.", "prefix_tokens": 8, "prefixes": 3}
    generated = lp.Synthetic(tokenizer, prompt_tokens=[48, 64], output_tokens=[1, 2, 3], seed=5, **shared)
    workload = Timed() if isinstance(load, lp.Replay) else lp.amend(generated, temperature=0)
    one, three = (lp.run(backend, workload, load, warmup=4, workers=n, **limits) for n in (1, 3))
    assert len(one.records) >= 30
    assert plan_of(three) == plan_of(one)
    assert [record.worker for record in three.records[:4]] == [1, 2, 0, 1]
    assert all(record.send_lag >= 0 for record in three.records if record.status == "ok")


def test_a_closed_loop_is_shared_and_merged_into_one_result(tmp_path):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    all_open = threading.Barrier(5)
    first_wave = stream(lambda: all_open.wait(60), *chat("a", "b"))
    seen = []
    with Server(*[first_wave] * 5, stream(*chat("a", "b")), tls=ca) as server:
        backend = lp.get_backend("openai", url=server.url, model="m", verify=tmp_path / "ca.pem")
        options = {"requests": 22, "out": tmp_path / "a", "progress": seen.append}
        result = lp.run(
            backend, lp.Dataset(list("abcdefghijk")), lp.Concurrency(5, ramp=0), workers=2, **options
        )
    assert (server.connections, result.summary.succeeded, seen[-1].succeeded) == (5, 22, 22)
    assert [record.prompt for record in result.records] == list("abcdefghijk") * 2
    assert sum(record.repeated_prompt for record in result.records) == 11  # no worker saw a prompt twice
    latencies = sorted(record.latency for record in result.records)
    assert result.summary.latency.p50 == near((latencies[10] + latencies[11]) / 2)
    assert lp.load_result(tmp_path / "a") == result
    for worker in result.settings.workers:  # they share this machine's clock
        assert abs(worker["clock_offset"]) <= worker["clock_uncertainty"] + 0.001


def dying(how):
    async def generate(request, reply):
        if request.prompt == "9":
            await anyio.sleep(0.5)  # long enough for the earlier records to be reported
            os.kill(os.getpid(), how)
        await anyio.sleep(0.01)
        reply.text("a")
        reply.finish("length", output_tokens=1)

    return Calls(generate)


@pytest.mark.parametrize(("how", "cause"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "stopped answering")])
@pytest.mark.heavy
def test_a_lost_worker_costs_only_its_unfinished_requests(tmp_path, how, cause):
    options = {"requests": 20, "timeout": 2, "out": tmp_path / "a"}
    result = lp.run(dying(how), Numbered(), lp.Concurrency(2), workers=2, **options)
    statuses = [record.status for record in result.records]
    assert statuses[::2] == ["ok"] * 10
    assert statuses[1::2] == ["ok"] * 4 + ["cancelled"] + ["dropped"] * 5
    assert (result.records[9].error, result.records[9].error_kind) == (f"worker 1 {cause}", "worker")
    assert result.findings[0].code == "worker_lost"
    assert lp.load_result(tmp_path / "a") == result


def test_a_lost_workers_timetable_is_still_accounted_for():
    result = lp.run(
        dying(signal.SIGKILL), Numbered(), lp.Rate(40, arrivals="constant"), duration=2, warmup=2, workers=2
    )
    assert [record.due_at for record in result.records] == [near(n / 40) for n in range(2, 82)]
    assert {record.status for record in result.records[::2]} == {"ok"}
    assert result.records[-1].status == "dropped"


@pytest.mark.parametrize(
    ("load", "limits"),
    [(lp.Rate(20), {}), (lp.Rate(20), {"requests": 99}), (lp.Concurrency(2), {}), (lp.Replay(), {})],
    ids=["rate", "ran out", "closed", "replay"],
)
def test_a_lost_workers_share_of_a_finite_workload_ends_with_it(load, limits):
    workload = Listed(*[lp.Request(str(n), at=n / 20) for n in range(41)])
    workload.finite = True
    result = lp.run(dying(signal.SIGKILL), workload, load, workers=2, **limits)
    assert [record.index for record in result.records] == list(range(41))
    assert {record.status for record in result.records[::2]} == {"ok"}
    assert (result.records[9].status, result.records[39].status) == ("cancelled", "dropped")


def test_a_worker_whose_engine_raises_is_lost_and_not_interrupted():
    class Broken(Steady):
        @property
        def stream(self):
            if self.prompts:  # the engine reads this before each request
                raise RuntimeError("broken")
            return True

    result = lp.run(Broken(), Numbered(), lp.Concurrency(2), requests=6, workers=2)
    assert [record.status for record in result.records] == ["ok"] * 2 + ["cancelled"] * 2 + ["dropped"] * 2
    assert "worker_lost" in codes(result) and "interrupted" not in codes(result)


class Altered:
    """Local workers, whose links pass through a function."""

    def __init__(self, alter):
        self.alter = alter

    @contextmanager
    def start(self, workers, main):
        with LocalExecutor().start(workers, main) as links:
            yield self.alter(links)


def test_an_executor_that_starts_too_few_workers_is_an_error():
    executor = Altered(lambda links: links[:1])
    with pytest.raises(lp.LLMPerfError, match="started 1 of 2 workers"):
        lp.run(Steady(), Numbered(), lp.Concurrency(2), requests=4, workers=2, executor=executor)


def test_a_worker_that_dies_while_its_clock_is_read_is_an_error():
    def fragile(link):
        def send(message):
            return link.outgoing.close() if message == b"time" else link.send(message)

        return SimpleNamespace(send=send, receive=link.receive)

    executor = Altered(lambda links: [fragile(links[0])])
    with pytest.raises(lp.LLMPerfError, match="worker 0 died before the run began"):
        lp.run(Steady(), Numbered(), lp.Concurrency(1), requests=4, executor=executor)


def test_a_script_without_a_main_guard_keeps_its_records_on_ctrl_c(tmp_path):
    (tmp_path / "script.py").write_text(
        """
import os, signal, anyio, llmperf_sdk as lp
from fakes import Numbered

class Own:
    async def generate(self, request, reply):
        print("a plugin that prints", flush=True)
        await anyio.sleep(0 if int(request.prompt) < 6 else 100)
        reply.text("a")
        reply.finish("stop")

def interrupt(progress):
    if (progress.succeeded, progress.in_flight) == (6, 2):
        os.kill(os.getpid(), signal.SIGINT)

try:
    lp.run(Own(), Numbered(), lp.Concurrency(2), duration=100, workers=2, progress=interrupt)
except KeyboardInterrupt as stop:
    print(stop.result.summary.succeeded, stop.result.summary.cancelled, stop.result.findings[0].code)
try:
    os.wait()
except ChildProcessError:
    print("no child is left")
"""
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    done = subprocess.run([sys.executable, tmp_path / "script.py"], env=env, capture_output=True, text=True)
    assert done.stdout == "6 2 interrupted\nno child is left\n", done.stderr


def test_a_finite_workload_may_leave_a_worker_idle_and_trio_can_host():
    async def main():
        return await lp.arun(Steady(), Numbered(1), lp.Concurrency(2), workers=2)

    result = anyio.run(main, backend="trio")
    assert (result.summary.succeeded, len(result.records)) == (1, 1)
    assert not codes(result) & {"worker_lost", "stopped_early"}


@pytest.mark.parametrize(
    ("backend", "options", "message"),
    [
        (Steady(), {"workers": 3}, "3 workers cannot share 2"),
        (Steady(), {"workers": 0}, "workers must be"),
        (Steady(), {"executor": "rey"}, "unknown executor"),
        (Calls(Steady().generate, rows=(n for n in ())), {"workers": 2}, "pickling raised.*generator"),
        (Calls(Steady().generate, prepare=lambda request: 1 / 0), {"workers": 2}, "ZeroDivision"),
    ],
)
def test_what_cannot_work_is_refused_before_any_traffic(tmp_path, backend, options, message):
    with pytest.raises(lp.ConfigError, match=message):
        lp.run(backend, Numbered(), lp.Concurrency(2), requests=9, out=tmp_path / "a", **options)
    assert not (tmp_path / "a").exists()


def test_the_command_takes_workers(simulated):
    flags = (
        "--tokenizer simulated --prompt-tokens 32 --output-tokens 2 --concurrency 2 --requests 6 --workers 2"
    )
    shown = json.loads(llmperf("run", "--url", simulated.url, *flags.split(), "--json").stdout)
    assert (shown["summary"]["succeeded"], len(shown["settings"]["workers"])) == (6, 2)
    assert shown["settings"]["tokenizer"]["name"] == SimulatedTokenizer.name


@pytest.mark.parametrize(
    ("load", "idle_cores", "backend", "workers"),
    [
        (lp.Concurrency(600), 8, Steady(), 2),
        (lp.Rate(5000), 2, Steady(), 2),
        (lp.Concurrency(600), 1, Steady(), 1),
        (lp.Concurrency(512), 8, Steady(), 1),
        (lp.Rate(5000, max_concurrency=64), 8, Steady(), 1),
        (lp.Concurrency(600), 8, Calls(Steady().generate, rows=(n for n in ())), 1),
    ],
)
def test_auto_takes_idle_cores_for_a_heavy_load_and_says_so(
    monkeypatch, recwarn, load, idle_cores, backend, workers
):
    monkeypatch.setattr("llmperf_sdk._workers.automatic._idle_cores", lambda: idle_cores)
    result = lp.run(backend, Numbered(), load, requests=600, workers="auto")
    assert (result.summary.succeeded, len(result.settings.workers) or 1) == (600, workers)
    assert any("2 workers share it" in str(warning.message) for warning in recwarn) == (workers == 2)


def test_the_command_has_as_many_workers_as_it_says(simulated):
    flags = "--tokenizer simulated --prompt-tokens 32 --output-tokens 2 --concurrency 520 --requests 520"
    done = llmperf("run", "--url", simulated.url, *flags.split(), "--warmup", 0, "--json")
    assert len(json.loads(done.stdout)["settings"]["workers"]) == (
        2 if "2 workers share it" in done.stderr else 0
    )
