"""A session with its progress bar and its files, for `watch` and `Loop`."""

from __future__ import annotations

import os
from dataclasses import replace

from stepwatch.analysis.recent import metrics_of
from stepwatch.analysis.summarise import analysed
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.whole_run import summarise_totals
from stepwatch.collect import feed
from stepwatch.collect.devices import wire
from stepwatch.collect.prometheus import MetricsServer
from stepwatch.collect.publishing import Publisher
from stepwatch.collect.saving import Files, Recordings, SaveTimer, for_run
from stepwatch.collect.session import Session
from stepwatch.collect.watchdog import Watchdog
from stepwatch.files.writing import Owner, as_json
from stepwatch.recording.file import recording_of
from stepwatch.recording.run import rank_number
from stepwatch.report import record, terminal
from stepwatch.report.progress import ProgressBar
from stepwatch.report.report import Report

_SAVES_SHARE, READERS_SHARE = 0.002, 0.005  # of the loop's time
_DRAW_EVERY_SECONDS = 0.25
_JOB_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")


class Measured:
    def __init__(
        self,
        session: Session,
        unit: str,
        files: Files,
        *,
        shows_progress: bool,
        total: int | None,
        prints_report: bool,
        hang_after_ns: int | None = None,
        metrics: MetricsServer | None = None,
    ) -> None:
        self.session, self._unit, self._files = session, unit, files
        self._prints_report = prints_report
        self._bar = ProgressBar(total, unit) if shows_progress and ProgressBar.is_wanted() else None
        self._pid, self._rank, self._timer = os.getpid(), wire.own_rank(), SaveTimer(_SAVES_SHARE)
        in_a_job = any(os.environ.get(name, "1") != "1" for name in _JOB_SIZE_VARIABLES)
        self._is_one_of_many = in_a_job and self._rank is not None
        self._recordings = Recordings(files.recording) if files.recording else None
        self._loop_under_run = for_run.new_loop(session.snapshot)
        self._closed, self._saves = False, any(files) or bool(self._loop_under_run)
        self._metrics, self._publisher, self._watchdog = metrics, None, None
        if metrics:
            metrics.source = lambda: [
                replace(each, rank=rank_number(self._rank)) for each in self._summaries()
            ]
        if session.in_real_time and not self._loop_under_run:
            self._publisher = Publisher(self._recording, READERS_SHARE)
        if session.in_real_time and not session.is_paced:
            self._watchdog = Watchdog(session, hang_after_ns)
        if self._bar or self._saves or self._publisher or self._watchdog:
            feed.collector.add(self._take_turn)

    def _recording(self) -> list[bytes]:
        return [recording_of(self.session.snapshot(), self._unit, self._pid, self._rank)]

    def metrics(self) -> dict[str, float]:
        return metrics_of(self._summaries()[0])

    def report(self) -> Report:
        return Report(self._summaries()[0])

    def close(self, interrupted: bool, last_step: int | None = None) -> None:
        if self._closed or self._pid != os.getpid():
            return
        self._closed = True
        try:
            with terminal.failure_as_warning():
                self.session.close(interrupted, last_step)
        finally:
            feed.collector.remove(self._take_turn)
            for each in (self._watchdog, self._publisher, self._metrics):
                with terminal.failure_as_warning():
                    if each:
                        each.close()
            if self._bar:
                self._bar.close()
            if self._saves:
                with terminal.failure_as_warning():
                    self._save_recording(is_last=True)
            if self._prints_report or self._files.record:
                self._publish()

    def _summaries(self) -> list[Summary]:
        with feed.lock:
            return summarise_totals(self.session.snapshot(), self._unit)

    def _take_turn(self) -> float:
        if self._bar:
            self._bar.draw(self.session.marks.steps(), draining=self._closed)
        if self._saves and self._timer.is_due():
            with self._timer.saving():
                if self._files.record and not self._files.record.is_stream():
                    self._save_record(self._summaries())  # the window is analysed only at the end
                self._save_recording(is_last=False)
        for each in (self._publisher, self._watchdog):
            if each and not self._closed:
                each.take_turn()
        seconds = _DRAW_EVERY_SECONDS if self._bar else feed.QUIET_SECONDS
        return min(seconds, self._watchdog.seconds) if self._watchdog else seconds

    def _save_recording(self, is_last: bool) -> None:
        is_due = self._files.recording and (is_last or not self._files.recording.is_stream())
        with feed.lock:
            if self._loop_under_run:
                for_run.save(self._loop_under_run, is_last)
            if self._recordings and is_due:
                measurement = self.session.snapshot()
                owner = Owner(self._pid, self._rank, "", None)
                (writer,) = self._recordings.writers([owner], self._is_one_of_many)
                writer.save(measurement, self._unit)

    def _save_record(self, summaries: list[Summary]) -> None:
        if self._files.record:
            owners = (
                Owner(self._pid, self._rank, s.device.backend, s.device.number or 0)
                for s in summaries
            )
            records = map(as_json, map(record.perf_record, summaries))
            self._files.record.write(list(zip(owners, records, strict=True)), self._is_one_of_many)

    def _publish(self) -> None:
        with terminal.failure_as_warning():
            summaries = list(map(analysed, self._summaries()))
            for summary in summaries if self._prints_report else []:
                terminal.show(Report(summary))
            self._save_record(summaries)
