import html
import time

import anyio
import pytest
from fakes import Calls, Numbered, Steady, codes, play, scripted, virtual_run

import llmperf_sdk as lp


class Repeats:
    def requests(self, context):
        return [lp.Request("0")] * 9


def test_a_clean_run_has_no_findings():
    workload = Numbered(output_tokens=2, prompt_tokens=9)
    backend = Steady(prompt_tokens=9, cached_tokens=0)
    assert virtual_run(backend, workload, lp.Concurrency(32, ramp=0.02), requests=750).findings == ()


@pytest.mark.parametrize(
    ("code", "backend", "workload"),
    [
        ("failures", scripted((1, "fail", "no")), Numbered()),
        ("short_outputs", Steady(reason="stop"), Numbered(output_tokens=3)),
        ("long_outputs", Steady(), Numbered(output_tokens=1)),
        ("prompt_count_differs", Steady(prompt_tokens=8), Numbered(prompt_tokens=9)),
        ("cache_hits", Steady(prompt_tokens=9, cached_tokens=4), Numbered()),
        ("unknown_counts", Steady(output_tokens=None), Numbered()),
        ("no_output", scripted((1, "finish", "length")), Numbered()),
        ("not_streamed", Steady(gap=0, tokens=5), Numbered()),
        ("repeated_prompts", Steady(), Repeats()),
    ],
)
def test_each_fault_has_its_finding(code, backend, workload):
    result = virtual_run(backend, workload, lp.Concurrency(1), requests=5)
    assert codes(result) - {"too_few_samples", "short_window"} == {code}


def test_streams_that_start_together_move_in_lockstep():
    result = virtual_run(Steady(), Numbered(48), lp.Concurrency(8, ramp=0))
    assert codes(result) == {"lockstep", "too_few_samples"}


def test_concurrency_that_was_not_reached():
    assert "concurrency_not_reached" in codes(virtual_run(Steady(), Numbered(4), lp.Concurrency(8)))
    assert "concurrency_not_reached" not in codes(virtual_run(Steady(), Numbered(9), lp.Concurrency(8)))


def test_a_blocked_loop_is_reported():
    async def generate(request, reply):
        await anyio.sleep(0.01)
        time.sleep(0.05)
        reply.text("a")
        reply.finish()

    result = lp.run(Calls(generate), Numbered(1), lp.Concurrency(1))
    assert result.records[0].client_lag >= 0.049
    assert "client_lag" in codes(result)


def test_the_table_shows_milliseconds_and_marks_small_samples():
    lines = str(virtual_run(Steady(), Numbered(50), lp.Concurrency(5, ramp=0))).splitlines()
    row = next(line for line in lines if line.startswith("latency"))
    assert row.split() == "latency (ms) 50 20.0 20.0 20.0 20.0* 20.0* 20.0".split()
    assert lines[2].startswith("500.0 output tokens/s, 250.0 requests/s")


def test_hostile_text_stays_text():
    tag = "<script>alert(1)</script>"
    result = play((1, "fail", f"{tag}\x1b[2J\u202e\ud800"), name=f"{tag}\x1b]0;")
    assert all(line.isprintable() for line in f"{result}\n{result!r}".split("\n"))
    page = result._repr_html_()
    assert (page.count(html.escape(tag)), page.count("<script")) == (2, 0)
