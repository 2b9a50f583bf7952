"""Findings about a load that the server did not keep up with."""

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.backlog import late_backlog, rising_waits
from llmperf_sdk._core.results.findings.evidence import Evidence


def queue_growing(run: Evidence) -> Finding | None:
    load = run.settings.load
    if stages := overloaded_stages(run):
        where, waits = f"stage {', '.join(map(str, stages))}", next(iter(stages.values()))
    elif load.keys() & {"rate", "speed"} and (rising := rising_waits(run.ok)):
        where, waits = "the run", rising
    elif "speed" in load and (rising := late_backlog(run.ok)):
        where, waits = "the trace's last part", rising
    else:
        return None
    return Finding(
        "queue_growing",
        f"Waits rose through {where} ({', '.join(f'{wait:.3g}' for wait in waits)} s), so "
        "latencies depend on how long it was.",
        "The server does not keep up with this rate: lower it.",
    )


def overloaded_stages(run: Evidence) -> dict[int, list[float]]:
    """Return the stages under a rate whose queue grew, each with its waits."""
    stages = enumerate(run.settings.load.get("stages", ()), 1)
    waits = {n: rising_waits(run.ok[run.ok.stage == n]) for n, stage in stages if "rate" in stage}
    return {number: rising for number, rising in waits.items() if rising}
