"""Findings about the server's own metrics."""

from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results.findings.evidence import Evidence
from llmperf_sdk._core.results.server_samples import fresh_power_readings


def power_stale(run: Evidence) -> Finding | None:
    if not run.window or run.summary.power is None:
        return None
    if fresh_power_readings(run.server_metrics, run.window.for_rates):
        return None
    return Finding(
        "power_stale",
        "The exporter's power reading never changed, so it may date from before the run.",
        "Run for longer, or have the exporter collect more often, as with DCGM's --collect-interval 500.",
    )


def series_missing(run: Evidence) -> Finding | None:
    found = {
        key.partition("{")[0].partition(" ")[0] for sample in run.server_metrics for key in sample.series
    }
    wanted = run.settings.backend.get("metric_series") if run.server_metrics else None
    missing = (
        [str(s) for s in wanted if str(s).partition("{")[0] not in found] if type(wanted) is list else []
    )
    if not missing:
        return None
    return Finding(
        "series_missing",
        f"No page of metrics had {', '.join(missing)}.",
        "Write each name as the page does, with any suffix such as _total or _sum.",
    )
