"""Jobs: watching a run, stopping it and waiting for it."""

import asyncio
import threading
import time

import anyio
import pytest
from fakes import Calls, Numbered, Steady, codes
from scripted import HOLD, Server

import llmperf_sdk as lp


def until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


class Gated:
    """Answers the first ``free`` requests at once, and the others when ``gate`` is set."""

    def __init__(self, free):
        self.free, self.gate = free, threading.Event()

    async def generate(self, request, reply):
        while int(request.prompt) >= self.free and not self.gate.is_set():
            await anyio.sleep(0.005)
        reply.text("a")
        reply.finish("stop", output_tokens=1)


def test_a_snapshot_has_the_records_so_far_and_never_changes(tmp_path):
    backend = Gated(1300)
    options = {"requests": 2000, "objectives": ["latency.p50 <= 9"], "tags": {"commit": "abc"}}
    job = lp.start(backend, Numbered(), lp.Concurrency(2, ramp=0), **options)
    earliest = job.snapshot()
    until(lambda: job.progress.succeeded == 1300 == len(job.snapshot().records))
    read, unread = job.snapshot(), job.snapshot()
    assert [record.index for record in read.records] == list(range(1300))
    assert not job.done and "running" in codes(read) and read.summary.objectives_met is None
    assert read.tags == {"commit": "abc"} and read.value("succeeded") == 1300 and "running" in str(read)
    with pytest.raises(TimeoutError):
        job.result(timeout=0.01)
    backend.gate.set()
    result = job.result()
    assert result is job.result() is job.snapshot() and "running" not in codes(result)
    assert result.summary.succeeded == 2000 and result.summary.objectives_met
    assert unread.records == result.records[:1300] and unread.summary == read.summary
    assert earliest.summary.succeeded == len(earliest.records) <= 1300
    unread.save(tmp_path / "so-far.jsonl")
    assert lp.load_result(tmp_path / "so-far.jsonl").summary == read.summary


def test_a_snapshots_rates_leave_out_no_request_in_flight():
    with lp.start(Steady(0.1, 0.1), Numbered(), lp.Concurrency(8, ramp=0), duration=60) as job:
        until(lambda: job.progress.succeeded >= 32)
        summary = job.snapshot().summary
    assert summary.concurrency == pytest.approx(8, rel=0.03)
    assert summary.requests_per_second * summary.latency.mean == pytest.approx(8, rel=0.1)


def test_stop_works_while_the_server_hangs(tmp_path):
    with Server([HOLD]) as server:
        backend = lp.get_backend("openai", url=server.url, model="m")
        job = lp.start(backend, Numbered(), lp.Concurrency(3, ramp=0), requests=9, out=tmp_path / "a.jsonl")
        until(lambda: len(server.requests) == 3)
        job.stop()
        result = job.result(timeout=30)
    job.stop()
    assert [record.status for record in result.records] == ["cancelled"] * 3
    assert "interrupted" in codes(result) and lp.load_result(tmp_path / "a.jsonl") == result


def test_stop_during_the_set_up_sends_nothing_and_leaves_no_file(tmp_path):
    class Slow(Steady):
        async def __aenter__(self):
            await anyio.sleep(60)

        async def __aexit__(self, *error): ...

    backend = Slow()
    with lp.start(backend, Numbered(), lp.Concurrency(1), requests=1, out=tmp_path / "a.jsonl") as job:
        assert "running" in str(job.snapshot())
    assert (len(job.result().records), codes(job.result())) == (0, {"interrupted"})
    assert backend.prompts == [] and list(tmp_path.iterdir()) == []


def test_bad_options_raise_at_the_start_and_a_failed_set_up_at_each_result():
    with pytest.raises(lp.ConfigError, match="say when to stop"):
        lp.start(Steady(), Numbered(), lp.Concurrency(1))
    job = lp.start(Steady(), Numbered(0), lp.Concurrency(1))
    for _ in range(2):
        with pytest.raises(lp.ConfigError, match="gave no requests"):
            job.result()
    assert "gave no requests" in job.snapshot().findings[0].message


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_awaiting_gives_one_answer_and_cancelling_the_wait_leaves_the_run(library):
    async def main():
        backend, threads = Gated(2), set()

        async def on_record(record):
            await anyio.sleep(0)
            threads.add(threading.current_thread())

        job = lp.start(backend, Numbered(4), lp.Concurrency(1), on_record=on_record)
        with anyio.move_on_after(0.05):
            await job
        assert not job.done
        backend.gate.set()
        result = await job
        assert result is await job is job.result() and result.summary.succeeded == 4
        assert threads == {threading.current_thread()}

    anyio.run(main, backend=library)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_backend_that_blocks_for_good_cannot_lose_the_run(tmp_path, workers):
    async def generate(request, reply):
        if int(request.prompt) >= 10:
            time.sleep(30)
        reply.text("a")
        reply.finish("stop")

    options = {"requests": 20, "workers": workers, "out": tmp_path / "a.jsonl"}
    job = lp.start(Calls(generate), Numbered(), lp.Concurrency(workers, ramp=0), **options)
    until(lambda: job.progress.succeeded == 10)
    job.stop()
    result = job.result(timeout=20)
    assert [record.status for record in result.records] == ["ok"] * 10 + ["cancelled"] * workers
    assert "worker_lost" not in codes(result) and lp.load_result(tmp_path / "a.jsonl") == result


@pytest.mark.heavy
def test_a_backend_that_ignores_its_timeout_ends_the_run_by_itself():
    release = threading.Event()

    async def generate(request, reply):
        if request.prompt == "2":
            release.wait(60)
        reply.text("a")
        reply.finish("stop")

    result = lp.run(Calls(generate), Numbered(5), lp.Concurrency(1), timeout=0.5)
    release.set()
    assert [(r.status, r.error_kind) for r in result.records] == [("ok", None)] * 2 + [("failed", "timeout")]
    assert result.findings[0].code == "stopped_early" and "from_function" in result.findings[0].remedy


def test_cancelling_an_async_study_leaves_no_task_behind():
    async def main():
        task = asyncio.create_task(lp.acheck_consistency(Gated(0), "0"))
        await asyncio.sleep(0.3)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), asyncio.all_tasks() - {asyncio.current_task()}

    assert asyncio.run(main()) == (True, set())


class SlowToDescribe(Numbered):
    """Holds up a search's first step, which stores the plan, until ``gate`` is set."""

    def __init__(self):
        super().__init__()
        self.waiting, self.gate, self.was_let_through = threading.Event(), threading.Event(), []

    def describe(self):
        if not self.waiting.is_set():
            self.waiting.set()
            self.was_let_through.append(self.gate.wait(10))
        return {}


@pytest.mark.parametrize("cancels", [False, True])
def test_the_callers_loop_goes_on_between_the_runs_of_a_study(cancels, tmp_path):
    workload = SlowToDescribe()
    options = {"by": "concurrency", "highest": 1, "duration": 0.1, "out": tmp_path}

    async def main():
        task = asyncio.create_task(lp.afind_capacity(Steady(), workload, ["ttft.p50 <= 9"], **options))
        await asyncio.to_thread(workload.waiting.wait)
        if cancels:
            task.cancel()
        workload.gate.set()
        await asyncio.wait([task])
        return task.cancelled() or task.result().stopped_by

    assert (asyncio.run(main()), workload.was_let_through) == (cancels or "highest", [True])
