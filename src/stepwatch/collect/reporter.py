"""A session with its progress bar and its record on disk, for `watch` and `Loop`."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from stepwatch.analysis.summary import Summary, summarise
from stepwatch.collect import feed
from stepwatch.collect.devices import wire
from stepwatch.collect.session import Session
from stepwatch.files.writing import Destination, Owner, as_json
from stepwatch.report import record, terminal
from stepwatch.report.progress import ProgressBar
from stepwatch.report.report import Report

_FIRST_SAVE_SECONDS, _SAVE_EVERY_SECONDS = 1, 3
_JOB_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")


class Measured:
    def __init__(
        self,
        session: Session,
        unit: str,
        files: Destination | None,
        *,
        shows_progress: bool,
        total: int | None,
        prints_report: bool,
    ) -> None:
        self.session, self._unit, self._files = session, unit, files
        self._prints_report = prints_report
        self._bar = ProgressBar(total, unit) if shows_progress and ProgressBar.is_wanted() else None
        self._pid, self._save_at = os.getpid(), time.monotonic() + _FIRST_SAVE_SECONDS
        self._closed = False
        if self._bar or files:
            feed.collector.add(self._take_turn)

    def report(self) -> Report:
        return Report(self._summaries()[0], self._unit)

    def close(self, interrupted: bool, last_step: int | None = None) -> None:
        if self._closed or self._pid != os.getpid():
            return
        self._closed = True
        try:
            with terminal.failure_as_warning():
                self.session.close(interrupted, last_step)
        finally:
            feed.collector.remove(self._take_turn)
            if self._bar:
                self._bar.close()
            if self._prints_report or self._files:
                self._publish()

    def _summaries(self) -> list[Summary]:
        with feed.lock:
            return summarise(self.session.snapshot())

    def _take_turn(self) -> None:
        if self._bar:
            self._bar.draw(self.session.marks.steps(), draining=self._closed)
        if self._files and time.monotonic() > self._save_at and not self._files.is_stream():
            with suppress(OSError):  # the last save reports it
                self._save(self._summaries())
            self._save_at = time.monotonic() + _SAVE_EVERY_SECONDS

    def _save(self, summaries: list[Summary]) -> None:
        if self._files is None:
            return
        rank = wire.own_rank()
        in_a_job = any(os.environ.get(name, "1") != "1" for name in _JOB_SIZE_VARIABLES)
        records = [
            (
                Owner(self._pid, rank, s.device.backend, s.device.number or 0),
                as_json(record.perf_record(s, self._unit)),
            )
            for s in summaries
        ]
        self._files.write(records, one_of_many=in_a_job and rank is not None)

    def _publish(self) -> None:
        with terminal.failure_as_warning():
            summaries = self._summaries()
            for summary in summaries if self._prints_report else []:
                terminal.show(Report(summary, self._unit))
            self._save(summaries)
