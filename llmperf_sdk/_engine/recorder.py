"""Keeps a run's records, and appends them to the result file as they come."""

import os
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import BinaryIO

from attrs import astuple

from llmperf_sdk._engine.helper import dismiss
from llmperf_sdk._engine.messages import Batch, End
from llmperf_sdk._engine.observers import progress_reporter
from llmperf_sdk._engine.options import Options, Progress
from llmperf_sdk._engine.transcribe import well_formed
from llmperf_sdk._errors import explain
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results import file
from llmperf_sdk._results.record import ServerSample, Settings
from llmperf_sdk._results.records import Records
from llmperf_sdk._results.result import Result


class Recorder:
    def __init__(self, options: Options) -> None:
        self._warmup, self.workers = options.warmup, options.workers
        self._reporter = options.progress and progress_reporter(
            options.progress, self._progress, self._report
        )
        self._out: BinaryIO | None = None if options.out is None else file.create(options.out)
        self._settings: Settings | None = None
        self._records, self._warmups = Records(), Records()
        self._samples: list[ServerSample] = []
        self._prompts_seen: set[int] = set()
        self._latest: dict[int, Batch] = {}
        self._lock = threading.Lock()
        self._began = 0.0
        self._findings: list[Finding] = []
        self.result: Result | None = None
        """There as soon as the load has ended, even if it was cancelled."""

    async def begin(self, settings: Settings) -> None:
        self._settings, self._began = settings, time.perf_counter()
        self._write(file.header_line(settings))
        if self._reporter:
            self._reporter.thread.start()

    def add(self, batch: Batch, worker: int = 0) -> None:
        with self._lock:
            if self.result is not None:  # from a worker that was given up
                return
            self._latest[worker] = batch
            parts: dict[bool, list[bytes]] = {True: [], False: []}
            for finished in batch.finished:
                encoded, digest = finished.encoded, finished.prompt_digest
                if digest in self._prompts_seen:  # only here do the prompts of all workers meet
                    encoded = encoded[:-1] + b',"repeated_prompt":true}'
                elif digest is not None:
                    self._prompts_seen.add(digest)
                parts[finished.number < self._warmup].append(encoded)
            self._samples += batch.samples
            lines = [file.line("server", sample) for sample in batch.samples]
            for warmup, records in parts.items():
                (self._warmups if warmup else self._records)._add(records)
                if self._out:
                    lines += [file.record_line(record, warmup=warmup) for record in records]
            self._write(b"".join(lines))

    def _progress(self) -> Progress:
        with self._lock:
            batches = list(self._latest.values())
        outcomes = sum((Counter(batch.outcomes) for batch in batches), Counter[str]())
        return Progress(
            elapsed=time.perf_counter() - self._began,
            succeeded=outcomes["ok"],
            failed=outcomes["failed"],
            in_flight=sum(batch.in_flight for batch in batches),
            warmed_up=outcomes["warmup"],
        )

    def _report(self, finding: Finding) -> None:
        self._findings.append(finding)

    async def end(self, end: End) -> None:
        def ending() -> file.Ending:
            findings = (Finding(*map(well_formed, astuple(f))) for f in (*end.findings, *self._findings))
            return file.Ending(end.stopped_at, tuple(findings))

        assert self._settings
        await dismiss(*filter(None, [self._reporter]))
        with self._lock:
            self._write(file.line("end", ending()))
            self.result = Result(
                settings=self._settings,
                records=self._records,
                warmup_records=self._warmups,
                server_metrics=tuple(self._samples),
                ending=ending(),  # that last write may have added a finding
            )

    def close(self) -> None:
        if self._out:
            with suppress(OSError):
                self._out.close()
                if self._settings is None:  # nothing was measured, and the file would block the next try
                    os.unlink(self._out.name)

    def _write(self, data: bytes) -> None:
        if not self._out or not data:
            return
        try:
            self._out.write(data)
            self._out.flush()
        except OSError as error:
            message = f"Writing {self._out.name} failed, so that file is incomplete: {explain(error)}"
            self._report(Finding("write_failed", message, "This result is whole: save it somewhere else."))
            self.close()
            self._out = None
