from functools import partial

import anyio
import pytest
from fakes import Numbered, Words, in_virtual_time

import llmperf_sdk as lp


class Slowing:
    """A token takes ``alone`` seconds, and ``each`` more for each further stream."""

    def __init__(self, alone, each):
        self.alone, self.each, self.open = alone, each, 0

    async def generate(self, request, reply):
        self.open += 1
        for _ in range(5):
            await anyio.sleep(self.alone + self.each * (self.open - 1))
            reply.text(" a")
        self.open -= 1
        reply.finish("length", output_tokens=5)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    # Tokens a second for a user and for a GPU, at 1 and 4 streams:
    # one: (100, 100) and (25, 100); two: (200, 50) and (125, 125); slow: (50, 50) and (50, 200)
    targets = {
        "one": lp.Target(Slowing(0.01, 0.01), Words()),
        "two": lp.Target(Slowing(0.005, 0.001), Words(), gpus=4, prices={"hour": 36}),
        "slow": lp.Target(Slowing(0.02, 0), Words()),
    }
    options = {"loads": [lp.Concurrency(1), lp.Concurrency(4)], "objectives": ["ttft.p90 <= 1"]}
    out = tmp_path_factory.mktemp("grid")
    in_virtual_time(partial(lp.asweep, targets, workloads={"w": Numbered()}, repeats=2, out=out, **options))
    return lp.load_sweep(out)


def test_the_frontier_has_the_unbeaten_cells(grid):
    best = [(cell.target, cell.concurrency) for cell in grid.frontier()]
    assert best == [("two", 1)] * 2 + [("two", 4)] * 2 + [("slow", 4)] * 2
    assert [cell.target for cell in grid.select(concurrency=1).frontier()] == ["two", "two", "one", "one"]


def test_the_table_shows_rates_costs_and_the_objectives_statistic(grid):
    heading, *rows = str(grid["two"].select(concurrency=4)).splitlines()
    assert "ttft p90" in heading
    assert "requests/s  output/s  a user  a GPU  a request" in heading
    figures = [float(word) for word in rows[0].split()[-7:-2]]
    assert figures == pytest.approx([100, 500, 125, 125, 0.0001], rel=0.02)
