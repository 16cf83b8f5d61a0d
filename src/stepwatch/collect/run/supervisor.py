"""`stepwatch run`: measures a program that has never heard of us."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rich.console import Group

from stepwatch.analysis.ranks import leading_rank
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.whole_run import summarise_totals
from stepwatch.collect.devices.protocol import Mode
from stepwatch.collect.prometheus import MetricsServer
from stepwatch.collect.publishing import Publisher
from stepwatch.collect.run import spool
from stepwatch.collect.run.child import Child, own_environment
from stepwatch.collect.run.results import MOST_IN_FULL, Device, Result, Results, name_of
from stepwatch.collect.run.watchdog import Watchdog
from stepwatch.collect.saving import Recordings, SaveTimer
from stepwatch.errors import StepwatchError
from stepwatch.files.writing import Destination, check_folder
from stepwatch.log import debug
from stepwatch.recording.file import recording_of
from stepwatch.recording.measurement import BY_THE_CLOCK
from stepwatch.recording.run import rank_number
from stepwatch.report import terminal
from stepwatch.report.markdown import add_to_job_summary
from stepwatch.report.report import Report
from stepwatch.report.text import render

_TURN_SECONDS, _SAVES_SHARE, _MOST_ROWS = 0.05, 0.03, 16
_READERS_SHARE, _MOST_SCRAPED = 0.1, 64


class Outputs(NamedTuple):
    record: Destination | None = None
    recording: Destination | None = None
    trace: Destination | None = None
    page: Destination | None = None


class _Observer:
    def __init__(
        self, folder: Path, options: spool.Options, outputs: Outputs, notes: list[str], pid: int
    ) -> None:
        self._spool, self._options, self._outputs = (
            spool.Spool(folder, options.shapes),
            options,
            outputs,
        )
        self._results = Results(self._spool, options, pid, notes)
        self._recordings = Recordings(outputs.recording) if outputs.recording else None
        self._saved: dict[Path, Result] = {}
        self._timer, self._failed, self._pid = SaveTimer(_SAVES_SHARE), False, pid
        self._watchdog = Watchdog(self._spool, options.hang_after_ns)
        self._publisher = Publisher(self._recordings_so_far, _READERS_SHARE)
        self.lock = threading.RLock()  # a scrape comes on another thread

    def _recordings_so_far(self) -> Iterator[bytes]:
        for result in reversed(self._results.all(is_final=False)):
            yield recording_of(result.measurement(), "step", result.owner.pid, result.owner.rank)

    def totals(self) -> list[Summary]:
        with self.lock:
            return [
                replace(summary, rank=rank_number(result.owner.rank))
                for result in self._results.all(is_final=False)[-_MOST_SCRAPED:]
                for summary in summarise_totals(result.measurement(), "step")
                if summary.step_source != BY_THE_CLOCK
            ]

    def take_turn(self, is_last: bool = False) -> None:
        """Nothing that goes wrong here may end the wait for the program."""
        if self._failed:
            return
        record, recording = (each and not each.is_stream() for each in self._outputs[:2])
        try:
            self._spool.read()
            if is_last:
                return
            self._results.park_finished()
            self._results.look_for_unseen_work()
            self._spool.read_vitals(self._pid)
            self._watchdog.take_turn()
            self._publisher.take_turn()
            if (record or recording) and self._timer.is_due():
                with self._timer.saving():
                    results = self._results.all(is_final=False)
                    self._save_records(results if record else [])
                    self._save_recordings(results if recording else [])
        except Exception as error:
            debug("measuring stopped", exc_info=True)
            self._failed = True
            self._results.notes.append(f"measuring stopped early: {type(error).__name__}: {error}")

    def finish(self, status: int) -> None:
        self._publisher.close()
        if status:
            how = f"with status {status}" if status > 0 else f"on signal {-status}"
            self._results.remarks.append(
                f"the program ended {how}, so this may not be its usual run"
            )
        if self._options.mode is Mode.OFF:
            self._results.remarks.append(
                "with --kernels off, no GPU time or pattern of steps can be found"
            )
        try:
            check_folder(self._spool.folder)
        except StepwatchError as error:
            self._results.notes.append(f"launches may be missing, since the spool {error}")
        self.take_turn(is_last=True)
        results = self._results.all(is_final=True)
        # One output that fails does not cost the others.
        for output in (
            self._save_recordings,
            _show,
            self._save_records,
            self._save_traces,
            self._save_pages,
        ):
            with terminal.failure_as_warning():
                output(results)

    def _save_records(self, results: list[Result]) -> None:
        if self._outputs.record and results:
            self._outputs.record.write([(each.owner, each.record) for each in _devices(results)])

    def _save_recordings(self, results: list[Result]) -> None:
        if not (self._recordings and results):
            return
        saved, self._saved = self._saved, {}
        for result, writer in zip(
            results, self._recordings.writers([r.owner for r in results]), strict=True
        ):
            if saved.get(writer.path) is not result:  # only a parked one comes again
                writer.save(result.measurement(), "step")
            self._saved[writer.path] = result

    def _save_traces(self, results: list[Result]) -> None:
        _save_each(self._outputs.trace, results, Report._trace_pieces)

    def _save_pages(self, results: list[Result]) -> None:
        _save_each(self._outputs.page, results, lambda report: [report.to_html().encode()])


def _devices(results: list[Result]) -> list[Device]:
    return [device for result in results for device in result.devices()]


def _report(result: Result, device: int, is_one_of_many: bool) -> Report:
    return Report(result.summaries()[device], name_of(result.owner) if is_one_of_many else "")


def _places(results: list[Result]) -> list[tuple[Result, int]]:
    return [(result, number) for result in results for number in range(len(result.devices()))]


def _save_each(
    files: Destination | None, results: list[Result], content: Callable[[Report], Iterable[bytes]]
) -> None:
    def pieces(result: Result, device: int) -> Iterator[bytes]:
        yield from content(_report(result, device, len(places) > 1))

    places = _places(results)
    if files:
        files.write([(result.devices()[n].owner, pieces(result, n)) for result, n in places])


def _ranks_of_a_job(results: list[Result]) -> list[Summary]:
    """None unless each process is another rank."""
    numbers = [rank_number(result.owner.rank) for result in results]
    if len(set(numbers) - {None}) < max(2, len(results)):
        return []
    ranks = [
        replace(result.summaries()[0].without_evidence(), rank=number)
        for result, number in zip(results, numbers, strict=True)
    ]
    return sorted(ranks, key=lambda each: each.rank or 0)


def _show(results: list[Result]) -> None:
    """One report for a job, or a few in full. Of more, a table, and the longest in full."""
    if ranks := _ranks_of_a_job(results):
        terminal.show(render(ranks))
        add_to_job_summary(Report(leading_rank(ranks), "the slowest rank").to_markdown)
        return
    places = shown = _places(results)
    if len(places) > MOST_IN_FULL:
        longest_first = sorted(places, key=lambda each: -each[0].devices()[each[1]].wall_ns)
        table, shown = (
            terminal.grid("", "time", "steps", "per step", "GPU busy", "bound"),
            longest_first[:1],
        )
        for result, number in places if len(places) <= _MOST_ROWS else longest_first[:_MOST_ROWS]:
            table.add_row(*map(terminal.text, result.devices()[number].cells))
        title = f"{len(results):,} processes ran" + (
            f". The {_MOST_ROWS} longest:" if len(places) > _MOST_ROWS else ":"
        )
        terminal.show(Group(terminal.text(title, "bold"), table, "", "The longest:"))
    for result, number in shown:
        terminal.show(report := _report(result, number, len(places) > 1))
        add_to_job_summary(report.to_markdown)


def run(
    command: Sequence[str], options: spool.Options, outputs: Outputs, metrics: str | None = None
) -> int:
    """Returns the exit status, which is minus the signal for a program that one ended."""
    server = None if metrics is None else MetricsServer(metrics, _READERS_SHARE)
    try:
        return _run(command, options, outputs, server)
    finally:
        if server:
            server.close()


def _run(
    command: Sequence[str], options: spool.Options, outputs: Outputs, server: MetricsServer | None
) -> int:
    try:
        scratch = tempfile.TemporaryDirectory(prefix="stepwatch-", ignore_cleanup_errors=True)
    except OSError as error:
        terminal.show(
            terminal.warning(f"nothing is measured, as there is no spool folder: {error}")
        )
        with Child(command, own_environment()) as child:
            while (status := child.wait(_TURN_SECONDS)) is None:
                pass
        return status
    with scratch as folder:
        environment, notes = spool.environment(Path(folder), options)
        with Child(command, environment, folder) as child:
            observer = _Observer(Path(folder), options, outputs, notes, child.pid)
            if server:
                server.source = observer.totals
            while (status := child.wait(_TURN_SECONDS)) is None:
                with observer.lock:
                    observer.take_turn()
            with observer.lock, terminal.failure_as_warning():
                observer.finish(status)
    return status
