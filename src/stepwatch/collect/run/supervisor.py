"""`stepwatch run`: measures a program that has never heard of us."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stepwatch.analysis.summary import Summary, summarise
from stepwatch.analysis.unmarked import summarise_unmarked
from stepwatch.collect.devices.protocol import Mode
from stepwatch.collect.run import spool
from stepwatch.collect.run.child import Child
from stepwatch.errors import StepwatchError
from stepwatch.files.writing import Destination, Owner, as_json, check_folder
from stepwatch.host import processor_name
from stepwatch.recording.measurement import BY_THE_CLOCK, DeviceId, Measurement
from stepwatch.recording.steps import Row, StepLog
from stepwatch.report import terminal
from stepwatch.report.markdown import add_to_job_summary
from stepwatch.report.record import perf_record
from stepwatch.report.report import Report

_TURN_SECONDS, _SAVE_EVERY_SECONDS = 0.05, 2


def _unit(summary: Summary) -> str:
    return "second" if summary.step_source == BY_THE_CLOCK else "step"


class Outputs(NamedTuple):
    record: Destination | None = None
    trace: Destination | None = None
    page: Destination | None = None


class _Observer:
    def __init__(
        self, folder: Path, shapes: bool, outputs: Outputs, notes: list[str], pid: int
    ) -> None:
        self._spool, self._shapes, self._files = spool.Spool(folder), shapes, outputs.record
        self._outputs, self._folder = outputs, folder
        self._notes, self._pid = notes, pid
        self._began = time.perf_counter_ns()
        self._save_at = time.monotonic() + _SAVE_EVERY_SECONDS / 2
        self._failed = False
        self._remarks: list[str] = []  # unlike notes, these do not mean that work went unseen

    def take_turn(self) -> None:
        """Nothing that goes wrong here may end the wait for the program."""
        if self._failed:
            return
        try:
            self._spool.read()
            began = time.monotonic()
            if self._files and began > self._save_at and not self._files.is_stream():
                with suppress(OSError):  # the last save reports it
                    self._save(self._results(final=False))
                self._save_at = began + max(_SAVE_EVERY_SECONDS, 30 * (time.monotonic() - began))
        except Exception as error:
            self._failed = True
            self._notes.append(f"measuring stopped early: {type(error).__name__}: {error}")

    def finish(self, status: int, mode: Mode) -> None:
        if status:
            how = f"with status {status}" if status > 0 else f"on signal {-status}"
            self._remarks.append(f"the program ended {how}, so this may not be its usual run")
        if mode is Mode.OFF:
            self._remarks.append("with --kernels off, no steps or GPU time can be found")
        self._save_at = float("inf")
        try:
            check_folder(self._folder)
        except StepwatchError as error:
            self._notes.append(f"launches may be missing, since the spool {error}")
        self.take_turn()
        results = self._results(final=True)
        reports = []
        for owner, summary in results:
            process = f"rank {owner.rank}" if owner.rank else f"process {owner.pid}"
            reports.append((owner, Report(summary, _unit(summary), process * (len(results) > 1))))
            terminal.show(reports[-1][1])
            add_to_job_summary(reports[-1][1].to_markdown)
        # One file that cannot be written does not cost the others.
        with terminal.failure_as_warning():
            self._save(results)
        if self._outputs.trace:
            with terminal.failure_as_warning():
                self._outputs.trace.write(
                    [(owner, each._trace_pieces()) for owner, each in reports]
                )
        if self._outputs.page:
            self._outputs.page.write([(owner, each.to_html().encode()) for owner, each in reports])

    def _save(self, results: list[tuple[Owner, Summary]]) -> None:
        if self._files:
            self._files.write([(owner, as_json(_record(summary))) for owner, summary in results])

    def _results(self, final: bool) -> list[tuple[Owner, Summary]]:
        results, unused_notes = [], []
        for stream in self._spool.streams.values():
            facts, notes = stream.decoder.facts, self._notes.copy()
            if final and not facts.ended:
                notes.append(
                    "this process was killed or is still running, so its last moments are missing"
                )
            summaries = summarise_unmarked(stream.history, self._shapes, notes + self._remarks)
            results += [
                (Owner(stream.pid, facts.rank, facts.backend, s.device.number or 0), s)
                for s in summaries
            ]
            unused_notes += [] if summaries else facts.notes
        return results or [(Owner(self._pid, None, "cpu", 0), self._host_only(unused_notes))]

    def _host_only(self, notes: list[str]) -> Summary:
        log = StepLog(self._began)
        log.add(Row(time.perf_counter_ns(), 1))
        end, notes = log.rows[-1], [*self._notes, *notes, *spool.blind_spots()]
        # With a note, there may have been device work that we could not see.
        device = (
            DeviceId("unknown", None, "unknown")
            if notes
            else DeviceId("cpu", None, processor_name())
        )
        notes.append("no CUDA, OpenCL or WebGPU launch was seen, so this report is by the second")
        measurement = Measurement(
            log,
            end,
            end.time - self._began,
            [],
            device,
            notes=self._remarks + notes,
            step_source=BY_THE_CLOCK,
        )
        return summarise(measurement)[0].per_second()


def _record(summary: Summary) -> dict[str, object]:
    record = perf_record(summary, _unit(summary))
    record.setdefault("steps", 0)
    return record


def _run_unmeasured(command: Sequence[str]) -> int:
    with Child(command, os.environ) as child:
        while (status := child.wait(_TURN_SECONDS)) is None:
            pass
    return status


def run(command: Sequence[str], mode: Mode, shapes: bool, outputs: Outputs) -> int:
    """Returns the exit status, which is minus the signal for a program that one ended."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix="stepwatch-", ignore_cleanup_errors=True)
    except OSError as error:
        terminal.show(terminal.warning(f"nothing is measured, for want of a spool folder: {error}"))
        return _run_unmeasured(command)
    with scratch as folder:
        environment, notes = spool.environment(Path(folder), mode)
        with Child(command, environment) as child:
            observer = _Observer(Path(folder), shapes, outputs, notes, child.pid)
            while (status := child.wait(_TURN_SECONDS)) is None:
                observer.take_turn()
            with terminal.failure_as_warning():
                observer.finish(status, mode)
    return status
