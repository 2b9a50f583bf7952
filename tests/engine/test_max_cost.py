import anyio
import pytest
from command_line import llmperf
from fakes import Calls, Numbered, codes, in_virtual_time, virtual_run, virtual_search
from hypothesis import given, settings
from hypothesis import strategies as st

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedTokenizer

PRICES = {"input": 1000, "output": 10_000}
REQUESTS = Numbered(prompt_tokens=100, output_tokens=10)  # each costs 0.2


class Billing:
    """Keeps its own bill, and fails every ``fails``-th request after its output."""

    def __init__(self, fails=0, added=0):
        self.bill, self.calls, self.fails, self.added = 0.0, 0, fails, added

    async def generate(self, request, reply):
        prompt = (request.prompt_tokens or len(request.prompt.split())) + self.added
        self.bill += (prompt * PRICES["input"] + request.output_tokens * PRICES["output"]) / 1e6
        self.calls = call = self.calls + 1
        await anyio.sleep(0.01)
        reply.text("a")
        if not (self.fails and call % self.fails == 0):
            reply.finish("length", prompt_tokens=prompt, output_tokens=request.output_tokens)


def test_it_stops_exactly_where_the_money_does():
    result = virtual_run(
        backend := Billing(), REQUESTS, lp.Concurrency(1), prices=PRICES, max_cost=2.0, warmup=2
    )
    assert (backend.calls, result.summary.succeeded, len(result.records)) == (10, 8, 8)
    assert "max_cost_reached" in codes(result)


@settings(max_examples=30)
@given(
    st.sampled_from([lp.Concurrency(1), lp.Concurrency(8), lp.Rate(500), lp.Rate(500, max_concurrency=2)]),
    st.floats(0.1, 20),
    st.integers(0, 3),
    st.integers(0, 30),
    st.booleans(),
)
def test_the_bill_never_passes_it(load, max_cost, fails, added, has_turns):
    turns = [lp.Request("and then some more", output_tokens=10)] * 2 if has_turns else ()
    workload, backend = (
        Numbered(200, prompt_tokens=100, output_tokens=10, follow_ups=turns),
        Billing(fails, added),
    )
    result = virtual_run(backend, workload, load, prices=PRICES, max_cost=max_cost, retries=2)
    assert 0.6 * max_cost - 2.2 < backend.bill <= max_cost + 1e-9
    assert not result.summary.dropped


def test_a_run_that_stays_within_it_is_unchanged_and_a_dataset_is_not_repeated():
    rows = lp.Dataset(["a", "b"], output_tokens=10)
    result = virtual_run(Billing(), rows, lp.Concurrency(1), prices=PRICES, max_cost=100)
    assert len(result.records) == 2
    assert "max_cost_reached" not in codes(result)


def test_refusals_are_free_unless_nothing_else_would_end_the_run():
    async def refuse(request, reply):
        reply.fail("no", http_status=400)

    options = {"prices": PRICES, "max_cost": 1}
    assert (
        virtual_run(Calls(refuse), REQUESTS, lp.Concurrency(1), requests=50, **options).summary.failed == 50
    )
    assert virtual_run(Calls(refuse), REQUESTS, lp.Concurrency(1), **options).summary.failed == 3


@pytest.mark.parametrize("load", [lp.Concurrency(2), lp.Rate(0.01)])
def test_a_price_by_the_hour_limits_the_time(load):
    result = virtual_run(Billing(), REQUESTS, load, prices={"hour": 3600}, max_cost=0.5, duration=100)
    assert max(record.ended_at for record in result.records) <= 0.5 + 1e-9
    assert "max_cost_reached" in codes(result)


@pytest.mark.parametrize(
    ("workload", "prices", "error"),
    [
        (REQUESTS, None, "needs prices"),
        (REQUESTS, {"input": 0, "output": 0}, "needs prices"),
        (Numbered(), PRICES, "needs output_tokens"),
    ],
)
def test_a_limit_that_could_not_hold_is_refused(workload, prices, error):
    with pytest.raises(lp.ConfigError, match=error):
        virtual_run(Billing(), workload, lp.Concurrency(1), prices=prices, max_cost=1)


def test_a_sweep_shares_it_and_resumes_within_it(tmp_path):
    backend = Billing()

    def sweep(max_cost):
        targets = {"t": lp.Target(backend, SimulatedTokenizer(), prices=PRICES)}
        grid = {"prompt_tokens": 100, "output_tokens": 10, "requests": 5, "repeats": 4, "warmup": 0}
        return in_virtual_time(lambda: lp.asweep(targets, **grid, max_cost=max_cost, out=tmp_path))

    first = sweep(2.5)
    assert [cell.error for cell in first] == [None, None, "cut short by max_cost", "not run yet"]
    assert first.findings[0].code == "max_cost_reached"
    assert backend.calls == 12
    sweep(2.5)
    assert backend.calls == 12
    assert [cell.result.summary.succeeded for cell in sweep(10)] == [5] * 4
    assert backend.calls == 22


def test_a_search_keeps_only_whole_trials():
    options = {"by": "concurrency", "duration": 0.5, "prices": PRICES, "max_cost": 70}
    search = virtual_search(backend := Billing(), REQUESTS, ["latency.p50 <= 1s"], **options)
    assert (search.stopped_by, [trial.level for trial in search.trials]) == ("budget", [1, 4])
    assert search.findings[0].code == "max_cost_reached"
    assert 66 < backend.bill <= 70 + 1e-9


def test_the_flag_with_workers(simulated, tmp_path):
    flags = "--tokenizer simulated --prompt-tokens 100 --output-tokens 10 --concurrency 2 --workers 2"
    prices = "--max-cost 4 --price input=1000 --price output=10000"
    done = llmperf("run", "--url", simulated.url, *f"{flags} {prices}".split(), "--out", tmp_path / "run")
    result = lp.load_result(tmp_path / "run")
    assert (done.returncode, len(result.records) + len(result.warmup_records)) == (0, 20)
    assert "max_cost_reached" in done.stdout
