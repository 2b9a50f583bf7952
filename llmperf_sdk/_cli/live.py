"""Shows a run on the terminal while it lasts: how far it is, and its figures so far."""

import math
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from llmperf_sdk._core.engine.options import Progress
from llmperf_sdk._core.loads import Load
from llmperf_sdk._core.results.metrics import Summary
from llmperf_sdk._core.schedule import stages_of
from llmperf_sdk._render.text import milliseconds
from llmperf_sdk._run.job import Job

_DRAW_EVERY = 0.2
_FIGURES_EVERY = 1.0
_SHARE_FOR_FIGURES = 0.02  # of the time, since this process also measures


class LiveView:
    """Redraws two lines on standard error, if that is a terminal."""

    def __init__(self, load: Load, options: Mapping[str, Any]) -> None:
        of_stages = sum(stage.seconds for stage in stages_of(load)) or math.inf
        self._seconds = min(options.get("duration") or math.inf, of_stages)
        self._requests = options.get("requests") or math.inf
        self._warmup = options.get("warmup") or 0
        self._measuring_since: float | None = None
        self._figures = ""
        self.is_shown = sys.stderr.isatty()

    def __enter__(self) -> "LiveView":
        self._print("Making prompts...", "")
        return self

    def __exit__(self, *error: object) -> None:
        self._print("", "")

    @contextmanager
    def following(self, job: Job) -> Iterator[None]:
        """Draw a job from a background thread, while the block lasts."""
        stopping = threading.Event()
        thread = threading.Thread(target=self._follow, args=[job, stopping], name="llmperf view", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join(1)

    def _follow(self, job: Job, stopping: threading.Event) -> None:
        figures_due = 0.0
        while not stopping.wait(_DRAW_EVERY):
            now = job.progress
            if now.succeeded and (began := time.perf_counter()) >= figures_due:
                self._figures = _figures_of(job.snapshot().summary)
                figures_due = began + max(_FIGURES_EVERY, (time.perf_counter() - began) / _SHARE_FOR_FIGURES)
            if now.elapsed and not stopping.is_set():
                self.draw(now)

    def draw(self, now: Progress) -> None:
        done = now.succeeded + now.failed
        if done == 0 and now.warmed_up < self._warmup:
            self._measuring_since = None
            return self._print(
                f"{now.elapsed:.0f} s, {now.warmed_up} warmed up, {now.in_flight} in flight", ""
            )
        if self._measuring_since is None:
            self._measuring_since = now.elapsed if self._warmup else 0.0
        measured = max(0.0, now.elapsed - self._measuring_since)
        share = min(1.0, max(done / self._requests, measured / self._seconds))
        line = f"{now.elapsed:.0f} s, {now.succeeded} ok, {now.failed} failed, {now.in_flight} in flight"
        if share > 0 and measured > 0:
            minutes, seconds = divmod(round(measured / share - measured), 60)
            line = f"[{'#' * round(20 * share):.<20}] {line}, about {minutes}:{seconds:02} left"
        self._print(line, self._figures)

    def _print(self, first: str, second: str) -> None:
        """Replace both lines, and go back to the first. A line that wrapped could not be replaced."""
        if self.is_shown:
            width = shutil.get_terminal_size().columns - 1
            text = f"\r{first[:width]}\x1b[K\n{second[:width]}\x1b[K\x1b[A\r"
            print(text, end="", file=sys.stderr, flush=True)


def _figures_of(summary: Summary) -> str:
    rates = {"requests/s": summary.requests_per_second, "tokens/s": summary.output_tokens_per_second}
    parts = [f"{rate:,.1f} {unit}" for unit, rate in rates.items() if rate is not None]
    medians = {"ttft": summary.ttft.p50, "tpot": summary.tpot.p50}
    if medians["ttft"] is None:
        medians["latency"] = summary.latency.p50
    parts += [f"{name} p50 {milliseconds(p50)} ms" for name, p50 in medians.items() if p50 is not None]
    return ", ".join(parts)
