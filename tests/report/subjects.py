"""One subject of each kind, with figures that are known by arithmetic."""

from functools import cache

from made_up import ideal, made_up

import llmperf_sdk as lp
from llmperf_sdk.types import Capacity, Cell, ServerSample, Settings, Sweep, Trial

HOSTILE = "</script><img src=x onerror=alert(1)>"
MARKUP = "<b>$x$ %{y} &amp;</b>\x1b[31m"


def record(index, sent_at, times, *, prompt_tokens=10, tokens=None, **fields):
    """A successful request, with a chunk at each of ``times``."""
    tokens = tokens or [1] * len(times)
    return lp.RequestRecord(
        **{
            "index": index,
            "status": "ok",
            "sent_at": sent_at,
            "ended_at": sent_at + times[-1],
            "ttft": times[0],
            "latency": times[-1],
            "tpot": (times[-1] - times[0]) / sum(tokens[1:]) if len(times) > 1 else None,
            "chunk_times": times,
            "chunk_tokens": tokens,
            "prompt_tokens": prompt_tokens,
            "output_tokens": sum(tokens),
            "output_counted_by": "server",
        }
        | fields
    )


def result(records, **settings):
    return lp.Result(settings=Settings(**settings), records=records)


@cache
def run():
    """A request each second for 80 s. The first token takes 1 ms for each of the prompt's.

    Three in four have 100 tokens in, and the rest 300. Then come gaps of 10, 20 and 30 ms.
    """
    prompts = [100, 100, 100, 300] * 20
    return lp.Result(
        settings=Settings(backend={"name": "made-up"}, objectives=("ttft.p90<=250ms",)),
        records=[
            record(n, n, [size / 1000 + later for later in (0, 0.01, 0.03, 0.06)], prompt_tokens=size)
            for n, size in enumerate(prompts)
        ],
        server_metrics=tuple(ServerSample(at=at, waiting=at / 20, kv_cache_usage=0.25) for at in (0, 40, 60)),
    )


@cache
def comparison():
    return lp.compare(made_up(ideal()), made_up(ideal(scale=1.5)), names=["old", "new"])


def steady(streams, ttft, tokens, *, prompt_tokens=10, objective="ttft.p50<=150ms"):
    """Twelve rounds of requests, with 10 ms between tokens."""
    times = [ttft + 0.01 * n for n in range(tokens)]
    starts = [turn * times[-1] for turn in range(12) for _ in range(streams)]
    records = [record(n, at, times, prompt_tokens=prompt_tokens) for n, at in enumerate(starts)]
    return result(records, objectives=(objective,))


@cache
def sweep(target="small"):
    """The first token takes 1 ms for each token in the prompts of all streams."""
    places = [(p, o, streams) for p in (50, 100) for o in (1, 11) for streams in (1, 2)]
    cells = [
        Cell(
            index=n,
            target=target,
            prompt_tokens=p,
            output_tokens=o,
            concurrency=streams,
            result=steady(streams, streams * p / 1000, o, prompt_tokens=p),
        )
        for n, (p, o, streams) in enumerate(places)
    ]
    unsent = Cell(index=8, target=target, prompt_tokens=999, output_tokens=1, concurrency=1, error="too long")
    return Sweep(cells=(*cells, unsent), seed=7)


@cache
def capacity():
    """The first token takes 40 ms for each stream."""
    verdicts = {1: "met", 4: "missed", 2: "met", 3: "met"}
    trials = (Trial(n, verdict, "", steady(n, 0.04 * n, 5)) for n, verdict in verdicts.items())
    return Capacity(by="concurrency", trials=tuple(trials), stopped_by="precision")


@cache
def waiting():
    """A request falls due every 10 ms and one leaves every 30, so the nth waits 20n ms. Its ttft is 20 ms."""
    records = [record(n, 0.03 * n, [0.02, 0.03], due_at=0.01 * n) for n in range(101)]
    load = {"rate": 100, "max_concurrency": 1}
    return result(records, load=load, objectives=("ttft.p90<=500ms",), prices={"hour": 4})


@cache
def rivals(names=("big", "small")):
    """Each stream adds 50 ms to the ttft, and 1 ms to a tpot of 1 ms on 4 GPUs, or of 9 ms on 1 GPU."""

    def cell(target, tpot, streams):
        times = [0.05 * streams + (tpot + 0.001 * streams) * n for n in range(11)]
        starts = [turn * times[-1] for turn in range(12) for _ in range(streams)]
        records = [record(n, at, times) for n, at in enumerate(starts)]
        measured = result(records, objectives=("ttft.p90<=150ms",), prices={"hour": 4})
        return {"target": target, "workload": "chat", "concurrency": streams, "result": measured}

    found = [cell(name, tpot, n) for name, tpot in zip(names, (0.001, 0.009), strict=True) for n in (1, 2, 4)]
    cells = tuple(Cell(index=n, **fields) for n, fields in enumerate(found))
    return Sweep(cells=cells, plan={"targets": {names[0]: {"gpus": 4}, names[1]: {"gpus": 1}}})


def search(ttft_per_stream, hour):
    """Trials at 1 to 4 streams, against a limit of 150 ms."""

    def trial(streams):
        measured = steady(streams, ttft := ttft_per_stream * streams, 5)
        priced = result(measured.records, objectives=measured.settings.objectives, prices={"hour": hour})
        return Trial(
            streams, *(("met", "") if ttft <= 0.15 else ("missed", f"ttft.p50 <= 0.15: {ttft}")), priced
        )

    return Capacity(by="concurrency", trials=tuple(map(trial, (1, 2, 3, 4))), stopped_by="precision")


@cache
def sizing(rate=12, names=("big", "small", "slow")):
    """One replica holds 3 streams at 4 an hour, 2 streams at 2 an hour, or none."""
    searches = search(0.04, 4), search(0.06, 2), search(0.2, 1)
    return lp.size(dict(zip(names, searches, strict=True)), rate=rate)


@cache
def history(tag="c"):
    """Twelve runs with a latency of 1 s, and from the eighth on, 1.2 s."""
    scales = [(1.2 if n >= 7 else 1) * (1 + 0.002 * (n % 3 - 1)) for n in range(12)]
    runs = [
        made_up(
            ideal(20, scale, 0.02),
            tags={"commit": f"{tag}{n}"},
            started=f"2026-01-{n + 1:02}T00:00:00+00:00",
            prices={"hour": 3.6},
        )
        for n, scale in enumerate(scales)
    ]
    return lp.history(runs)


def hostile():
    records = [
        record(0, 0, [0.1, 0.2], label=HOSTILE, text=HOSTILE),
        record(1, 1, [0.1, 0.3], label=MARKUP, text="=cmd()"),
        lp.RequestRecord(index=2, status="failed", error=HOSTILE, error_kind="http", sent_at=2, ended_at=3),
    ]
    return result(records, backend={"name": MARKUP, "model": HOSTILE})


KINDS = {
    "result": run,
    "comparison": comparison,
    "sweep": sweep,
    "capacity": capacity,
    "frontier": rivals,
    "sizing": sizing,
    "history": history,
}
