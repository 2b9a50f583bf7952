"""Searches run in virtual time, against a queue whose capacity is known by arithmetic."""

import json
import math

import anyio
import pytest
from command_line import llmperf
from fakes import Calls, Numbered, Queue, Steady, Talks, codes, virtual_run, virtual_search

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer


def search(backend, objective, workload=None, **options):
    return virtual_search(
        backend, workload or Numbered(), [objective], **{"duration": 1, "arrivals": "constant"} | options
    )


@pytest.mark.parametrize("slots", [1, 3, 11])
def test_the_rate_is_found_within_five_percent_in_ten_runs(slots, tmp_path):
    backend = Queue(slots, 0.025)
    found = search(backend, "ttft.p90 <= 30ms", out=tmp_path)
    low, high = found.bracket
    assert (found.stopped_by, found.capacity) == ("precision", pytest.approx(slots * 40, rel=0.05))
    assert low < high <= low * 1.0501
    assert len(list(tmp_path.glob("run-*.jsonl"))) == backend.runs <= 10


def test_the_concurrency_is_found_exactly():
    found = search(Queue(7, 0.02), "ttft.max <= 21ms", by="concurrency")
    assert (found.bracket, found.stopped_by) == ((7, 8), "precision")
    assert "capacity: 7 streams; it missed at 8" in str(found)


def test_a_growing_queue_misses_although_the_objective_still_holds():
    found = search(Queue(2, 0.02), "ttft.p90 <= 60s", start=60)
    assert found.capacity == pytest.approx(100, rel=0.05)
    assert {trial.reason for trial in found.trials if trial.verdict == "missed"} == {
        "the queue was still growing"
    }


@pytest.mark.parametrize(
    ("backend", "workload"), [(Queue(40, 25), Numbered()), (Queue(1, 0.45), Talks(turns=2, think_time=24))]
)
def test_a_trial_that_was_too_short_for_its_requests_is_made_again(backend, workload):
    """The server takes at most 1.6 requests, or 1.1 conversations, a second. In 30 s it is not yet full."""
    found = search(backend, "ttft.p50 <= 26", workload=workload, duration=None, start=2, max_runs=2)
    assert [(trial.level, trial.verdict) for trial in found.trials] == [(2, "unknown"), (2, "missed")]


@pytest.mark.parametrize(("outages", "verdicts"), [(1, ["unknown", "met"]), (2, ["unknown", "missed"])])
def test_one_outage_is_no_miss(outages, verdicts):
    class Restarting(Queue):
        async def generate(self, request, reply):
            if self.runs <= outages and int(request.prompt) % 20 in (8, 9, 10):
                raise ConnectionRefusedError
            await super().generate(request, reply)

    found = search(Restarting(2, 0.02), "ttft.p50 <= 1", start=20, max_runs=2, warmup=0)
    assert [(trial.level, trial.verdict) for trial in found.trials] == [(20, verdict) for verdict in verdicts]


def test_a_slow_servers_trial_is_long_enough_for_the_percentile():
    found = search(Queue(1, 1), "ttft.p99 <= 1.1", duration=None, start=2, max_runs=2)
    assert (found.capacity, found.trials[1].result.summary.succeeded >= 100) == (0.5, True)


def test_a_stable_queue_is_not_called_growing():
    runs = [virtual_run(Queue(2, 0.02), Numbered(seed=seed), lp.Rate(60), duration=3) for seed in range(5)]
    assert not any("queue_growing" in codes(result) for result in runs)


def test_the_search_says_why_it_stopped():
    hopeless = search(Queue(1, 0.02), "ttft.p50 <= 1ms")
    assert (hopeless.capacity, hopeless.stopped_by) == (None, "infeasible")
    capped = search(Queue(99, 0.02), "ttft.p50 <= 1", highest=300)
    assert (capped.bracket, capped.stopped_by) == ((300, None), "highest")
    backend = Queue(99, 0.02)
    assert (search(backend, "ttft.p50 <= 1", start=1, max_runs=3).stopped_by, backend.runs) == ("budget", 3)


class Dawdling:
    """Takes 20 ms to get each request out, one at a time. The server behind it never queues."""

    async def __aenter__(self):
        self.lock = anyio.Lock()

    async def __aexit__(self, *error):
        pass

    async def generate(self, request, reply):
        async with self.lock:
            await anyio.sleep(0.02)
        reply.sent()
        await anyio.sleep(0.01)
        reply.text("a")
        reply.finish("length", output_tokens=1)


def test_the_server_is_not_blamed_for_the_client():
    found = search(Dawdling(), "ttft.p90 <= 50ms", start=20)
    assert (found.stopped_by, found.bracket[1]) == ("client", None)
    assert found.capacity == pytest.approx(50, rel=0.06)
    assert "This process was the limit" in str(found)


def test_the_command_searches_and_names_a_wrong_model(simulated):
    command = ["capacity", "--url", simulated.url, "--tokenizer", "simulated", "--output-tokens", 2]
    command += ["--duration", 0.2, "--objective", "ttft.p50<=60s"]
    printed = json.loads(llmperf(*command, "--start", 20, "--highest", 20, "--json").stdout)
    assert (printed["bracket"], printed["trials"][0]["verdict"]) == ([20, None], "met")
    wrong = llmperf(*command, "--model", "nope")
    assert wrong.returncode == 2
    assert "HTTP 404" in wrong.stderr


def test_searches_and_sweeps_use_as_many_workers_as_a_load_has_room_for(simulated):
    target = lp.Target(
        lp.get_backend("openai", url=simulated.url, model=simulated.model), SimulatedTokenizer()
    )
    workload = lp.Synthetic(target.tokenizer, prompt_tokens=16, output_tokens=8)
    options = {"by": "concurrency", "duration": 0.2, "start": 2, "highest": 2, "workers": 3}
    (trial,) = lp.find_capacity(target.backend, workload, ["latency <= 60"], **options).trials[:1]
    assert {record.worker for record in trial.result.records} == {0, 1}
    loads = [lp.Concurrency(1), lp.Concurrency(4)]
    grid = lp.sweep({"a": target}, prompt_tokens=16, output_tokens=1, loads=loads, workers=2, retries=1)
    seen = {
        cell.concurrency: (len(cell.result.settings.workers), cell.result.settings.retries) for cell in grid
    }
    assert seen == {1: (0, 1), 4: (2, 1)}


def test_the_answer_is_confirmed_by_a_second_trial():
    found = search(Queue(7, 0.02), "ttft.max <= 21ms", by="concurrency")
    assert [trial.verdict for trial in found.trials if trial.level == 7] == ["met", "met"]
    assert found.interval == (7, 8)


def one_slot_capacity(seconds, wait, share):
    """Erlang's formula for fixed service times: the rate at which this share of requests waits no longer."""

    def within(rate):
        terms = [rate * (k * seconds - wait) for k in range(int(wait / seconds) + 1)]
        return (1 - rate * seconds) * sum(
            x**k * math.exp(-x) / math.factorial(k) for k, x in enumerate(terms)
        )

    return max(rate for rate in (n / 1000 / seconds for n in range(1, 1000)) if within(rate) >= share)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.heavy
def test_under_poisson_arrivals_all_trials_together_give_a_rate_that_holds(seed, tmp_path):
    truth = one_slot_capacity(0.002, 0.006, 0.9)
    backend, workload = Queue(1, 0.002), Numbered(seed=seed)
    found = virtual_search(backend, workload, ["ttft.p90 <= 8ms"], duration=1, start=250, out=tmp_path)
    assert 0.85 * truth <= found.capacity <= 1.05 * truth
    assert found.interval[0] <= truth <= found.interval[1]
    assert any(trial.verdict == "met" and trial.level >= found.capacity for trial in found.trials)
    assert (found.stopped_by, "the limit lies between" in str(found)) == ("budget", True)
    assert lp.load_capacity(tmp_path) == found


def test_a_dead_server_is_no_miss_and_the_search_resumes_when_it_is_back(tmp_path):
    async def generate(request, reply):
        await anyio.sleep(0.02)
        if len(trials) == 1 and not is_back:
            return reply.fail("gone")
        reply.text("a")
        reply.finish("length", output_tokens=1)

    trials, is_back = [], False
    options = {"by": "concurrency", "highest": 4, "progress": trials.append, "out": tmp_path}
    found = search(Calls(generate), "ttft.p50 <= 1", **options)
    assert (found.bracket, found.stopped_by, "gone" in found.trials[1].reason) == ((1, None), "unknown", True)
    assert lp.load_capacity(tmp_path) == found
    is_back = True
    assert search(Calls(generate), "ttft.p50 <= 1", **options).bracket == (4, None)


def test_a_server_that_fails_only_under_load_misses():
    class Fragile(Steady):
        async def generate(self, request, reply):
            if self.open >= 3:
                await anyio.sleep(0.05)
                return reply.fail("busy")
            await super().generate(request, reply)

    assert search(Fragile(), "ttft.p50 <= 1", by="concurrency").bracket == (3, 4)


def test_a_search_stops_at_a_trial_that_did_less_work_than_asked():
    found = virtual_search(
        Steady(reason="stop"), Numbered(output_tokens=200), ["latency.p50 <= 1"], duration=1
    )
    assert (found.capacity, found.stopped_by, len(found.trials)) == (None, "unknown", 1)
    assert "short_outputs" in codes(found)


@pytest.mark.heavy
def test_trials_too_small_for_the_percentile_lead_on_to_higher_loads():
    found = search(Queue(8, 0.025), "ttft.p99 <= 30ms", start=10)
    assert [trial.verdict for trial in found.trials[:3]] == ["unknown", "unknown", "met"]
    assert found.capacity == pytest.approx(320, rel=0.05)


def test_a_rate_of_conversations_is_named_so():
    workload = Numbered(follow_ups=[lp.Request("more")])
    found = virtual_search(Queue(9, 0.01), workload, ["ttft.p50 <= 1"], start=8, highest=8, duration=1)
    assert (found.unit, "8 conversations/s" in str(found)) == ("conversations/s", True)
