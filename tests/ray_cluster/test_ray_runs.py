"""The functions given to ``cluster.call`` run on the head node. Ray never runs in this process."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial

import anyio
import pytest
from fakes import Calls, Numbered, Steady, near
from scripted import Server, chat, stream, whole

import llmperf_sdk as lp
from llmperf_ray import RayExecutor
from llmperf_sdk.testing import SimulatedTokenizer
from ray_cluster.namespaces import ADDRESS, CPUS, HEAD, OTHER, wait_for

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]
KEY = "sk-dummy-5f0c1e7a9b3d"


def test_both_nodes_send_the_prompts_of_one_process_at_its_times(cluster, tmp_path):
    def measure():
        workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=[32, 64], output_tokens=2, seed=3)
        with Server(stream(*chat("a", "b")), host=HEAD) as server:
            backend = lp.get_backend("openai", url=server.url, model="m")
            run = partial(lp.run, backend, workload, lp.Rate(50), requests=80, warmup=4)
            run(out=tmp_path / "one")
            run(out=tmp_path / "four", workers=4, executor=f"ray:{ADDRESS}")
        return [(seen.json["messages"][0]["content"], seen.writes[0][0]) for seen in server.requests[84:]]

    arrivals = dict(cluster.call(measure))
    one, four = lp.load_result(tmp_path / "one"), lp.load_result(tmp_path / "four")
    assert [(r.prompt, near(r.due_at)) for r in four.records] == [(r.prompt, r.due_at) for r in one.records]
    assert (four.summary.succeeded, len(arrivals)) == (80, 84)
    workers = four.settings.workers
    print(*workers, sep="\n")
    assert sorted(workers[r.worker]["host"] for r in four.records) == ["head"] * 40 + ["other"] * 40
    for worker in workers:
        shift = cluster.shift if worker["host"] == "other" else 0
        assert 0 < worker["clock_uncertainty"] >= abs(worker["monotonic_offset"] - shift)
        assert abs(worker["clock_offset"]) <= worker["clock_uncertainty"] + 0.001  # one wall clock
    # By the server's one clock, each request came between its sending and its first token. So a single
    # moment must fit as the start of the run for all of them, whichever node sent them.
    earliest = max(arrivals[r.prompt] - r.sent_at - r.ttft for r in four.records)
    latest = min(arrivals[r.prompt] - r.sent_at for r in four.records)
    assert earliest <= latest + 2 * max(worker["clock_uncertainty"] for worker in workers) + 0.001


def test_the_command_runs_on_ray(cluster):
    def measure():
        flags = "--model m --tokenizer simulated --prompt-tokens 32 --output-tokens 2 --concurrency 2"
        flags += f" --requests 6 --workers 2 --ray {ADDRESS} --json"
        with Server(stream(*chat("a", "b")), host=HEAD) as server:
            command = [sys.executable, "-m", "llmperf_sdk", "run", "--url", server.url, *flags.split()]
            return json.loads(subprocess.check_output(command))

    shown = cluster.call(measure)
    assert shown["summary"]["succeeded"] == 6
    assert {worker["host"] for worker in shown["settings"]["workers"]} == {"head", "other"}


def process_state():
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    loggers = {name: list(logging.getLogger(name).handlers) for name in ("", "ray")}
    return dict(os.environ), handlers, loggers, sys.excepthook, list(sys.path), "ray" in sys.modules


@pytest.mark.parametrize("env", [{}, {"RAY_ADDRESS": ADDRESS}], ids=["local node", "RAY_ADDRESS"])
def test_a_running_cluster_is_found_and_the_caller_is_left_as_it_was(cluster, env):
    def measure():
        before = process_state()
        result = lp.run(Steady(), Numbered(), lp.Concurrency(2), requests=4, executor="ray")
        assert process_state() == before
        with pytest.raises(ChildProcessError):
            os.wait()
        return result.summary.succeeded

    assert cluster.call(measure, **env) == 4
    assert cluster.output == ""


def test_the_callers_connection_is_used_and_stays_open(cluster):
    async def greet(request, reply):
        reply.text(os.environ["GREETING"])
        reply.finish("stop")

    def measure():
        import ray

        ray.init(ADDRESS, runtime_env={"env_vars": {"GREETING": "hello"}})
        texts = []
        for executor in ("ray", f"ray:{ADDRESS}"):
            result = lp.run(Calls(greet), Numbered(2), lp.Concurrency(2), workers=2, executor=executor)
            texts += [record.text for record in result.records]
        wait_for(lambda: ray.available_resources().get("CPU") == 2 * CPUS)
        return texts, ray.get(ray.remote(lambda: 7).remote())

    assert cluster.call(measure) == (["hello"] * 4, 7)


@pytest.mark.parametrize("connected", [False, True])
def test_ctrl_c_keeps_the_records_and_leaves_no_actor(cluster, connected):
    async def generate(request, reply):
        await anyio.sleep(0 if int(request.prompt) < 6 else 100)
        reply.text("a")
        reply.finish("stop")

    def measure():
        import ray

        def interrupt(progress):
            if (progress.succeeded, progress.in_flight) == (6, 2) and pressed.pop():
                os.kill(os.getpid(), signal.SIGINT)

        pressed = [False] * 1000 + [True]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if connected:
            ray.init(ADDRESS)
        options = {"duration": 100, "workers": 2, "executor": "ray", "progress": interrupt}
        with pytest.raises(KeyboardInterrupt) as stop:
            lp.run(Calls(generate), Numbered(), lp.Concurrency(2), **options)
        if not connected:
            ray.init(ADDRESS)
        wait_for(lambda: ray.available_resources().get("CPU") == 2 * CPUS)
        result = stop.value.result
        return result.summary.succeeded, result.summary.cancelled, result.findings[0].code

    assert cluster.call(measure) == (6, 2, "interrupted")


def test_ctrl_c_does_not_wait_for_room(cluster):
    def attempt():
        def interrupt():
            wait_for(lambda: ray.available_resources().get("CPU", 0) == 0)  # two of the three have a place
            os.kill(os.getpid(), signal.SIGINT)

        import ray

        ray.init(ADDRESS)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # The second address is another spelling, which makes the SDK connect for itself.
        for address in ("auto", "127.0.0.1:6379"):
            threading.Thread(target=interrupt).start()
            executor = RayExecutor(address, cpus=CPUS, timeout=9999)
            with pytest.raises(KeyboardInterrupt):
                lp.run(Steady(), Numbered(), lp.Concurrency(3), requests=3, workers=3, executor=executor)
            wait_for(lambda: ray.available_resources().get("CPU") == 2 * CPUS)
        return [actor["State"] for actor in ray._private.state.actors().values()]

    assert set(cluster.call(attempt)) == {"DEAD"}


class Unloadable(Steady):
    def __setstate__(self, state):
        raise ValueError(f"cannot use {KEY}")

    def mask(self, text):
        return text.replace(KEY, "***")


def places_holding(cluster, text):
    """Among Ray's files, and the memory of its object stores, from which any object may be spilled."""
    files = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert any(path.name == "gcs_server.out" for path in files)
    for raylet in (*cluster.head.processes("raylet"), *cluster.other.processes("raylet")):
        for descriptor in (raylet / "fd").iterdir():
            with suppress(FileNotFoundError):
                files += [descriptor] * ("/dev/shm/plasma" in os.readlink(descriptor))
    return [path for path in files if text.encode() in path.read_bytes()]


def test_credentials_reach_no_file_log_or_object_store(cluster, tmp_path):
    def measure():
        import ray

        # Some megabytes each way, with the key in every piece of the plan.
        workload = Numbered(8)
        workload.ballast = f"{KEY} " * 300_000
        script = [whole({"error": f"bad key {KEY}"}, 401), stream(*chat("word " * 100_000))]
        with Server(*script, host=HEAD) as server:
            backend = lp.get_backend("openai", url=server.url, model="m", api_key=KEY)
            for name in ("relayed", "connected"):
                options = {"workers": 2, "executor": "ray"}
                lp.run(backend, workload, lp.Concurrency(2), out=tmp_path / name, **options)
                with pytest.raises(lp.ConfigError, match=r"cannot use \*\*\*"):
                    lp.run(Unloadable(), workload, lp.Concurrency(2), **options)
                ray.init(ADDRESS, ignore_reinit_error=True)
        ray.put(b"a canary " * 100_000)
        return {seen.headers["authorization"] for seen in server.requests}

    assert cluster.call(measure) == {f"Bearer {KEY}"}
    assert places_holding(cluster, "a canary")  # so the search does see into the store
    assert places_holding(cluster, KEY) == places_holding(cluster, "word word") == []
    assert KEY not in cluster.output + (tmp_path / "relayed").read_text()
    assert {record.text for record in lp.load_result(tmp_path / "connected").records} == {"word " * 100_000}


def test_uv_run_uploads_no_file_of_the_callers(cluster, tmp_path):
    if not (uv := shutil.which("uv", path=os.path.dirname(sys.executable))):
        pytest.skip("needs uv")
    (tmp_path / ".env").write_text(f"KEY={KEY}")
    measure = (
        "import llmperf_sdk as lp; from fakes import Numbered, Steady;"
        f"lp.run(Steady(), Numbered(2), lp.Concurrency(2), workers=2, executor='ray:{ADDRESS}').save('out')"
    )
    # Ray by itself must upload the folder, or the search below would prove nothing.
    upload = f"import ray; ray.init('{ADDRESS}')"

    def under_uv(code):
        (tmp_path / "script.py").write_text(code)
        command = [uv, "run", "--offline", "--no-project", "script.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def uploads():
        import ray
        from ray.experimental.internal_kv import _internal_kv_list

        ray.init(ADDRESS)
        return _internal_kv_list("gcs://")

    cluster.call(partial(under_uv, measure), VIRTUAL_ENV=sys.prefix)
    assert lp.load_result(tmp_path / "out").summary.succeeded == 2
    assert cluster.call(uploads) == []
    cluster.head.damaged = True
    cluster.call(partial(under_uv, upload), VIRTUAL_ENV=sys.prefix)
    assert cluster.call(uploads)


def refusal(executor, workers=1):
    with pytest.raises(lp.LLMPerfError) as refused:
        lp.run(Steady(), Numbered(), lp.Concurrency(8), requests=8, workers=workers, executor=executor)
    with pytest.raises(ChildProcessError):
        os.wait()
    return str(refused.value)


def test_a_missing_cluster_is_named_and_none_is_started(cluster, tmp_path):
    assert f"no Ray cluster answers at {OTHER}:1 " in cluster.call(partial(refusal, f"ray:{OTHER}:1"))
    command = [*cluster.head.inside, "unshare", "--pid", "--fork", "--mount-proc", sys.executable, "-c"]
    code = f"from {__name__} import refusal; print(refusal('ray'))"
    told = subprocess.check_output(
        [*command, code], env=cluster.env | {"RAY_TMPDIR": str(tmp_path)}, text=True
    )
    assert "no Ray cluster runs on this machine" in told
    by_variable = cluster.call(partial(refusal, "ray"), RAY_ADDRESS=f"{OTHER}:2")
    assert f"no Ray cluster answers at {OTHER}:2 " in by_variable


def test_a_port_that_is_not_rays_is_given_up(cluster):
    def attempt():
        import socket

        with socket.create_server((HEAD, 0)) as silent:
            return refusal(RayExecutor(f"{HEAD}:{silent.getsockname()[1]}", timeout=3))

    assert "let this process join in 3 s" in cluster.call(attempt)


def test_too_many_workers_are_refused(cluster):
    told = cluster.call(partial(refusal, RayExecutor(cpus=CPUS, timeout=20), 3))
    assert "no room for it in 20 s. The workers need 6 CPU of the cluster's 4" in told
