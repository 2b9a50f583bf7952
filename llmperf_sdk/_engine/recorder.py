"""Collects finished requests, and appends them to the result file as they come."""

from collections import deque
from contextlib import suppress
from typing import BinaryIO

from attrs import astuple

from llmperf_sdk._engine.helper import Helper
from llmperf_sdk._engine.transcribe import Job, Transcriber, well_formed
from llmperf_sdk._errors import explain
from llmperf_sdk._protocols import Finding
from llmperf_sdk._results import file
from llmperf_sdk._results.record import ServerSample, Settings
from llmperf_sdk._results.records import Records, encode_fields
from llmperf_sdk._results.result import Result
from llmperf_sdk._results.window import last_sent

_BACKLOG = 1024


class Recorder:
    def __init__(
        self, settings: Settings, transcriber: Transcriber, findings: list[Finding], out: BinaryIO | None
    ) -> None:
        self._settings = settings
        self._transcriber = transcriber
        self._findings = findings
        self._out = out
        self._finished: deque[Job] = deque()
        self._records, self._warmups = Records(), Records()
        self._start = 0.0
        self._new_samples: deque[ServerSample] = deque()
        self._samples: list[ServerSample] = []
        self.add_sample = self._new_samples.append
        self.add = self._finished.append
        self.helper = Helper("recorder", self._work)
        self._write(file.header_line(settings))

    def begin(self, start: float) -> None:
        self._start = start
        self.helper.thread.start()

    def finish(self, deadline: float | None) -> Result:
        """Call once no more is added. Without a ``deadline``, sending stopped at the last send."""
        self.helper.stopping.set()
        self.helper.thread.join()
        self._drain()
        stopped_at = last_sent(self._records._columns) if deadline is None else deadline - self._start
        self._write(file.line("end", self._ending(stopped_at)))
        ending = self._ending(stopped_at)  # that last write may have added a finding
        return Result(
            settings=self._settings,
            records=self._records,
            warmup_records=self._warmups,
            server_metrics=tuple(self._samples),
            ending=ending,
        )

    def _ending(self, stopped_at: float | None) -> file.Ending:
        return file.Ending(stopped_at, tuple(Finding(*map(well_formed, astuple(f))) for f in self._findings))

    def _work(self) -> None:
        while not self.helper.rest(0.05):
            self._drain()

    def _drain(self) -> None:
        lines = []
        for _ in range(len(self._finished)):
            job = self._finished.popleft()
            record = encode_fields(self._transcriber.record(job, self._start))
            (self._warmups if job.warmup else self._records)._add([record])
            if self._out:
                lines.append(file.record_line(record, warmup=job.warmup))
            if len(self._finished) < _BACKLOG:
                self.helper.give_way()
        while self._new_samples:
            self._samples.append(self._new_samples.popleft())
            lines.append(file.line("server", self._samples[-1]))
        self._write(b"".join(lines))

    def _write(self, data: bytes) -> None:
        if not self._out or not data:
            return
        try:
            self._out.write(data)
            self._out.flush()
        except OSError as error:
            message = f"Writing {self._out.name} failed, so that file is incomplete: {explain(error)}"
            remedy = "This result is whole: save it somewhere else."
            self._findings.append(Finding("write_failed", message, remedy))
            with suppress(OSError):
                self._out.close()
            self._out = None
