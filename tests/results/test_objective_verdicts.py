"""An objective is met only on evidence."""

import anyio
import pytest
from command_line import llmperf
from fakes import Calls, Numbered, Queue, Steady, codes, virtual_run
from made_up import made_up

import llmperf_sdk as lp

ONE = lp.Concurrency(1)


@pytest.mark.parametrize(
    ("backend", "workload", "objective", "reason"),
    [
        (Steady(reason="stop"), Numbered(output_tokens=200), "latency.p50 <= 1", "short_outputs"),
        (Steady(prompt_tokens=500), Numbered(prompt_tokens=4000), "ttft.p50 <= 1", "prompt_count_differs"),
        (Steady(prompt_tokens=3500), Numbered(prompt_tokens=4000), "ttft.p50 <= 1", "prompt_count_differs"),
        (Steady(prompt_tokens=900, cached_tokens=800), Numbered(), "ttft.p50 <= 1", "cache_hits"),
        (Steady(), Numbered(), "ttft.p99 <= 1", "needs 100"),
        (Steady(tokens=1), Numbered(), "tpot.p50 <= 1", "no request has"),
    ],
)
def test_a_figure_that_shows_nothing_meets_nothing(backend, workload, objective, reason):
    result = virtual_run(backend, workload, ONE, requests=20, objectives=[objective])
    assert (result.summary.objectives_met, reason in result.summary.objectives[0].reason) == (None, True)
    assert "UNKNOWN: " in str(result)
    assert result.reassess(objectives=["ttft.p50 <= 1ms"]).summary.objectives_met is False


def test_a_percentile_needs_room():
    verdicts = [made_up([1] * n, objectives=("ttft.p99 <= 1",)).summary.objectives_met for n in (99, 100)]
    assert verdicts == [None, True]


def test_failures_may_hide_the_tail():
    def verdict(*objectives):
        return made_up([1] * 80, failed=20, objectives=objectives).summary.objectives_met

    assert (verdict("ttft.p50 <= 1"), verdict("ttft.p90 <= 1")) == (True, None)
    assert made_up([], failed=20, objectives=("ttft.p50 <= 1",)).summary.objectives_met is None


def test_the_hits_of_prompts_that_start_alike_are_real():
    rows = [f"{'Our own long instructions. ' * 40}{n}" for n in range(30)]
    backend = Calls(lambda request, reply: _answer(reply, prompt_tokens=300, cached_tokens=280))
    result = virtual_run(backend, lp.Dataset(rows), ONE, objectives=["ttft.p50 <= 1"])
    assert ("cache_hits" in codes(result), result.summary.objectives_met) == (True, True)


async def _answer(reply, seconds=0.01, **usage):
    await anyio.sleep(seconds)
    reply.text("a")
    reply.finish("length", **{"output_tokens": 1} | usage)


class Timed:
    finite = True

    def requests(self, context):
        return (lp.Request(str(n), at=n / 120) for n in range(120))


@pytest.mark.parametrize(
    ("workload", "load", "limit"),
    [
        (Numbered(), lp.Rate(120, arrivals="constant"), {"duration": 1}),
        (Timed(), lp.Replay(), {}),
        (Numbered(), lp.Stages([(lp.Rate(20), 0.5), (lp.Rate(120, arrivals="constant"), 1)]), {}),
    ],
)
def test_a_growing_queue_is_seen_under_every_timetable(workload, load, limit):
    result = virtual_run(Queue(2, 0.02), workload, load, objectives=["ttft.p90 <= 60"], **limit)
    assert ("queue_growing" in codes(result), result.summary.objectives_met) == (True, None)


def test_replies_that_grow_longer_are_no_queue():
    async def generate(request, reply):
        for _ in range(tokens := 2 + int(request.prompt)):
            await anyio.sleep(0.005)
            reply.text("a")
        reply.finish("length", output_tokens=tokens)

    result = virtual_run(Calls(generate), Numbered(), lp.Rate(60, arrivals="constant"), requests=60)
    assert "queue_growing" not in codes(result)


def test_longer_hidden_reasoning_is_no_queue():
    async def generate(request, reply):
        # Each third's shortest grows, and its median does not.
        hidden = 10 * (1 + int(request.prompt) // 5) if int(request.prompt) % 5 < 2 else 50
        await anyio.sleep(0.02 * hidden)
        for _ in range(3):
            await anyio.sleep(0.02)
            reply.text("a")
        reply.finish("length", output_tokens=hidden + 3, reasoning_tokens=hidden)

    result = virtual_run(Calls(generate), Numbered(), lp.Rate(5, arrivals="constant"), requests=15)
    assert "queue_growing" not in codes(result)


@pytest.mark.parametrize(("rate", "met"), [(75, True), (125, None)])
def test_a_queue_at_one_replica_of_two_is_seen(rate, met):
    limiters = anyio.Semaphore(9), anyio.Semaphore(1)  # they take 450 and 50 a second

    async def generate(request, reply):
        async with limiters[int(request.prompt) % 2]:
            await anyio.sleep(0.02)
        reply.text("a")
        reply.finish("length", output_tokens=1)

    load = lp.Rate(rate, arrivals="constant")
    result = virtual_run(Calls(generate), Numbered(), load, duration=1, objectives=["ttft.p90 <= 60"])
    assert result.summary.objectives_met is met


def test_a_rate_that_stops_before_the_server_is_full_meets_nothing():
    # It takes 15 a second, which its first 30 requests cannot show.
    result = virtual_run(Queue(30, 2), Numbered(), lp.Rate(100), requests=30, objectives=["ttft.p50 <= 3"])
    assert (result.summary.objectives_met, "short_window" in result.summary.objectives[0].reason) == (
        None,
        True,
    )


@pytest.mark.parametrize(("streams", "met"), [(1, True), (2, None)])
def test_short_replies_void_the_first_token_where_they_make_room_for_others(streams, met):
    backend, workload = Steady(reason="stop"), Numbered(output_tokens=200)
    result = virtual_run(
        backend, workload, lp.Concurrency(streams), requests=20, objectives=["ttft.p50 <= 1"]
    )
    assert result.summary.objectives_met is met


def test_prompts_that_another_vocabulary_counts_lower_are_not_cut():
    async def generate(request, reply):
        await Steady(prompt_tokens=3500 + int(request.prompt)).generate(request, reply)

    workload = Numbered(prompt_tokens=4000)
    result = virtual_run(Calls(generate), workload, ONE, requests=20, objectives=["ttft.p50 <= 1"])
    assert result.summary.objectives_met is True


def test_a_cold_start_is_named():
    assert "cold_start" in codes(virtual_run(Steady(slow={0: 2}), Numbered(20), ONE))
    assert "cold_start" not in codes(virtual_run(Steady(slow={0: 2}), Numbered(20), ONE, warmup=1))


@pytest.mark.parametrize("command", ["run", "sweep"])
@pytest.mark.parametrize(
    ("objective", "code"), [("ttft.p50<=60", 0), ("ttft.p50<=0", 4), ("ttft.p99<=60", 5)]
)
def test_exit_codes_follow_the_verdict(simulated, command, objective, code):
    flags = "--tokenizer simulated --prompt-tokens 32 --output-tokens 2 --requests 5".split()
    done = llmperf(command, "--url", simulated.url, *flags, "--objective", objective)
    assert (done.returncode, {0: "met", 4: "missed", 5: "unknown"}[code] in done.stdout.lower()) == (
        code,
        True,
    )


@pytest.mark.parametrize(("loading", "met"), [(7, False), (9, None), (14, None)])
def test_a_model_that_loads_for_most_of_a_run_gives_no_false_rate(loading, met):
    ready = []

    async def generate(request, reply):
        ready.append(anyio.current_time() + loading)
        await anyio.sleep_until(max(ready[0], anyio.current_time()) + 0.02)
        reply.text("a")
        reply.finish("length", output_tokens=1)

    options = {"requests": 100, "warmup": 10, "objectives": ["requests_per_second >= 15"]}
    result = virtual_run(Calls(generate), Numbered(), lp.Rate(10, arrivals="constant"), **options)
    assert result.summary.objectives_met is met


@pytest.mark.parametrize(("last_rate", "met"), [(18, True), (40, None)])
def test_a_surge_at_a_traces_end_is_seen(last_rate, met):
    times = [n / 10 for n in range(240)] + [24 + n / last_rate for n in range(60)]
    trace = lp.Dataset([lp.Request(str(at), at=at) for at in times])
    result = virtual_run(Queue(1, 0.05), trace, lp.Replay(), objectives=["latency.p90 <= 2"])
    assert result.summary.objectives_met is met


@pytest.mark.parametrize(("words", "met"), [(5, True), (500, None)])
def test_repeats_of_long_rows_meet_nothing_although_nothing_counts_them(words, met):
    rows = lp.Dataset([f"{n}{' word' * words}" for n in range(10)])
    result = virtual_run(Queue(1, 0.05), rows, lp.Concurrency(1), requests=60, objectives=["ttft.p50 <= 1"])
    assert result.summary.objectives_met is met


@pytest.mark.parametrize(("gap", "met"), [(0.005, True), (0.1, None)])
def test_slow_streams_that_were_cut_count_against_a_time_per_token(gap, met):
    async def generate(request, reply):
        is_cut = request.prompt.endswith("9")
        for _ in range(6):
            await anyio.sleep(gap if is_cut else 0.005)
            reply.text(" w")
        if not is_cut:
            reply.finish("length", output_tokens=6)

    objectives = ["tpot.p95 <= 20ms", "error_rate <= 20%"]
    result = virtual_run(Calls(generate), Numbered(100), lp.Concurrency(1), objectives=objectives)
    assert result.summary.objectives_met is met


def test_empty_replies_meet_no_floor():
    async def generate(request, reply):
        await anyio.sleep(0.001)
        reply.finish("length")

    result = virtual_run(
        Calls(generate), Numbered(50), lp.Concurrency(1), objectives=["requests_per_second >= 5"]
    )
    assert result.summary.objectives_met is None
