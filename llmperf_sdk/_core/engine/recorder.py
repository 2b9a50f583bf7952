"""Keeps a run's records, and appends them to the result file as they come."""

import os
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import BinaryIO

from attrs import astuple, evolve

from llmperf_sdk._core.engine.messages import INTERRUPTED, Batch, End
from llmperf_sdk._core.engine.options import Progress, kept_options
from llmperf_sdk._core.engine.plan import RunPlan
from llmperf_sdk._core.errors import WriteError
from llmperf_sdk._core.mask import Mask
from llmperf_sdk._core.protocols import Finding
from llmperf_sdk._core.results import file
from llmperf_sdk._core.results.header import check_header
from llmperf_sdk._core.results.record import ServerSample, Settings
from llmperf_sdk._core.results.run_data import RunData
from llmperf_sdk._core.results.store import Prefixes, Records, decode_record, encode_record
from llmperf_sdk._core.schedule import describe_load
from llmperf_sdk._core.text import fix_surrogates
from llmperf_sdk._core.writing import Sources, create, write_failure


class Recorder:
    def __init__(self, plan: RunPlan, mask: Mask, sources: Sources) -> None:
        self._mask, self._sources = mask, sources
        self._warmup, self.workers = plan.warmup, plan.workers
        self._settings = Settings(load=describe_load(plan.load), **kept_options(plan.options, mask))
        self.has_begun = False
        self.records, self._warmups = Records(), Records()
        """The measured records. Other threads add to them."""
        self._prefixes = Prefixes(self.records), Prefixes(self._warmups)
        self._end: End | None = None
        self._samples: list[ServerSample] = []
        self._prompts_seen: set[int] = set()
        self._latest: dict[int, Batch] = {}
        self._lock = threading.Lock()
        self._began = 0.0
        self._findings: list[Finding] = []
        self.result: RunData | None = None
        """Set by ``finish``, if the load had begun."""
        self._out: BinaryIO | None = None
        try:
            self._out = None if plan.options["out"] is None else create(plan.options["out"], sources)
        except WriteError as error:
            self.report(file.write_failed(error))

    async def begin(self, settings: Settings) -> None:
        header = file.header_line(settings)
        check_header(header)
        with self._lock:
            if self._end is None:
                self._settings, self._began, self.has_begun = settings, time.perf_counter(), True
                self._write(header)

    def add(self, batch: Batch, worker: int = 0) -> None:
        with self._lock:
            if self._end is not None:  # from a worker or a loop that was given up
                return
            self._latest[worker] = batch
            parts: dict[bool, list[bytes]] = {True: [], False: []}
            for finished in batch.finished:
                encoded, digest = finished.encoded, finished.prompt_digest
                if digest in self._prompts_seen:  # only here do the prompts of all workers meet
                    encoded = encode_record(evolve(decode_record(encoded), repeated_prompt=True))
                elif digest is not None:
                    self._prompts_seen.add(digest)
                parts[finished.number < self._warmup].append(encoded)
            self._samples += batch.samples
            lines = [file.line("server", sample) for sample in batch.samples]
            for warmup, records in parts.items():
                (self._warmups if warmup else self.records).append_encoded(records)
                if self._out:
                    lines += [file.record_line(record, warmup=warmup) for record in records]
            self._write(b"".join(lines))

    def progress(self) -> Progress:
        with self._lock:
            batches = list(self._latest.values())
        outcomes = sum((Counter(batch.outcomes) for batch in batches), Counter[str]())
        return Progress(
            elapsed=time.perf_counter() - self._began if self.has_begun else 0.0,
            succeeded=outcomes["ok"],
            failed=outcomes["failed"],
            in_flight=sum(batch.in_flight for batch in batches),
            warmed_up=outcomes["warmup"],
        )

    def report(self, finding: Finding) -> None:
        """Add a finding to the result, unless it has one with that code."""
        if all(finding.code != known.code for known in self._findings):
            self._findings.append(evolve(finding, message=self._mask(finding.message)))

    def snapshot(self, why: Finding) -> RunData:
        """Return what has been recorded so far, with a finding that says why that is not all.

        Its window ends where the oldest request in flight began, so that no work inside it is missing.
        """
        with self._lock:
            if self.result:
                return self.result
            settled = [batch.settled_at for batch in self._latest.values() if batch.settled_at is not None]
            stopped_at = self._end.stopped_at if self._end else min(settled, default=None)
            return RunData(
                settings=self._settings,
                records=self._prefixes[0].so_far(),
                warmup_records=self._prefixes[1].so_far(),
                server_metrics=tuple(self._samples),
                ending=file.Ending(stopped_at, (why, *self._findings)),
                sources=self._sources,
            )

    def end(self, end: End) -> None:
        with self._lock:
            self._end = self._end or end

    def finish(self) -> None:
        """Write the file's ending and make the result, once no callback can add a finding."""
        self.end(End(None, [INTERRUPTED]))
        with self._lock:
            if self.has_begun:
                self._write(file.line("end", self._ending()), last=True)
                # That last write may have added a finding.
                settings, ending = file.with_late_requests(self._settings, self._ending())
                self.result = RunData(
                    settings=settings,
                    records=self.records,
                    warmup_records=self._warmups,
                    server_metrics=tuple(self._samples),
                    ending=ending,
                    sources=self._sources,
                )
                del self._prefixes, self._prompts_seen
            self._close()

    def _ending(self) -> file.Ending:
        assert self._end
        found = (Finding(*map(fix_surrogates, astuple(f))) for f in (*self._end.findings, *self._findings))
        end = self._end
        return file.Ending(end.stopped_at, tuple(found), setup_requests=end.setup_requests, spent=end.spent)

    def _close(self) -> None:
        if self._out:
            with suppress(OSError):
                self._out.close()
                if not self.has_begun:  # nothing was measured, and the file would block the next try
                    os.unlink(self._out.name)

    def _write(self, data: bytes, *, last: bool = False) -> None:
        if not self._out or not data:
            return
        try:
            self._out.write(data)
            self._out.flush()
            if last:  # a network file system may tell of a full disk only now
                self._out.close()
        except OSError as error:
            self.report(file.write_failed(write_failure(self._out.name, error)))
            self._close()
            self._out = None
