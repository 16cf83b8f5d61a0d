"""`stepwatch.report`, and the reports that it returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType

from stepwatch.analysis.ranks import leading_rank
from stepwatch.analysis.summarise import summarise
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.window import whole_trace
from stepwatch.errors import BadArgumentError
from stepwatch.files.formats import FORMAT
from stepwatch.files.writing import FilePath
from stepwatch.recording.readers.dialects import rank_in_name
from stepwatch.recording.run import Run
from stepwatch.recording.trace import Trace
from stepwatch.report import terminal
from stepwatch.report.base import RunReport, TextReport
from stepwatch.report.chrome_trace import trace_pieces
from stepwatch.report.inputs import Record, as_path, files_of, open_file, open_job, open_run
from stepwatch.report.page.model import Page
from stepwatch.report.report import Report
from stepwatch.report.report_json import report_json, usage, whole_device
from stepwatch.report.text import render
from stepwatch.words import duration

_NO_TIMELINE = "a perf record keeps no timeline: use --save with `stepwatch run`"


class TraceReport(TextReport, RunReport):
    """What holds a run back, or the ranks of a job. `str(report)` is the printed text."""

    def __init__(
        self,
        ranks: Sequence[Summary],
        shapes: bool,
        warnings: Sequence[str] = (),
        other_devices: Sequence[Summary] = (),
    ) -> None:
        self._ranks, self._shapes, self._warnings = ranks, shapes, warnings
        self._other_devices = other_devices

    def to_dict(self) -> dict[str, Any]:
        found = report_json(self._ranks, self._warnings)
        for other in (report_json([each]) for each in self._other_devices):
            for key in ("devices", "streams", "idle", "communication"):
                found[key] += other[key]
        return found

    def _run_of(self, summary: Summary) -> Run:
        """A job's files are read again, one at a time, so that memory holds only one."""
        return replace(open_run(Path(summary.file), self._shapes), rank=summary.rank)

    def _trace_of(self, summary: Summary) -> Trace:
        if len(self._ranks) > 1:
            run = self._run_of(summary)
            if isinstance(run.evidence, Trace):
                return replace(run.evidence, rank=summary.rank)
            return replace(whole_trace(summarise(run)[0]), epoch_ns=run.epoch_ns)
        trace = summary.all_processes or summary.trace
        return trace if trace and summary.is_trace else whole_trace(summary)

    def _trace(self) -> Trace:
        return self._trace_of(leading_rank(self._ranks))

    def _page(self) -> Page:
        from stepwatch.report.page.run_page import run_page

        lead = leading_rank(self._ranks)
        if (len(self._ranks) > 1 or lead.all_processes) and lead.is_trace:
            lead = replace(lead, trace=self._trace())
        elif len(self._ranks) > 1:
            lead = replace(summarise(self._run_of(lead))[0], attribution=lead.attribution)
        page = run_page(self._ranks, lead)
        return replace(page, warnings=[*self._warnings, *page.warnings])

    def _trace_pieces(self) -> Iterator[bytes]:
        ranks = self._ranks
        if ranks[0].is_trace:
            details = [each.detail for each in ranks if each.detail]
            remarks = {
                "origin": details[0].origin,
                "sees_waits": all(d.sees_waits for d in details),
            }
            began = min((each.began_ns for each in details if each.slices), default=0)
        else:
            remarks = {"origin": "measured", "sees_waits": True}
            began = min(
                t.epoch_ns + int(t.timeline.start.min()) for t in map(self._trace_of, ranks)
            )
        return trace_pieces(map(self._trace_of, ranks), began, remarks, several=len(ranks) > 1)

    def __rich__(self) -> RenderableType:
        others = (part for each in self._other_devices for part in ("", render([each])))
        return Group(render(self._ranks, warnings=self._warnings), *others)

    def __repr__(self) -> str:
        record = self.to_dict()
        return f"<TraceReport: {record['steps']} steps, bound: {record['bound']}>"


class RecordReport(TextReport, RunReport):
    """One perf record, or those of a job, read back."""

    def __init__(self, records: Sequence[Record], warnings: Sequence[str] = ()) -> None:
        self._records, self._warnings = records, list(warnings)
        self._slowest = max(records, key=lambda record: record.summary.total)

    def _rank(self, record: Record) -> int:
        ranks = [rank_in_name(each.file.name) for each in self._records]
        at = [each.file for each in self._records].index(record.file)
        return at if None in ranks else ranks[at] or 0

    def to_dict(self) -> dict[str, Any]:
        """The slowest's record, with `devices`, and with `kernels` over all of them."""
        kernels: dict[str, dict[str, Any]] = {}
        for row in (row for each in self._records for row in each.document.get("kernels", [])):
            before = kernels.get(row["name"], {"count": 0, "total_ns": 0})
            kernels[row["name"]] = row | {
                key: before[key] + row[key] for key in ("count", "total_ns")
            }
        devices = [
            usage(device)
            for number, each in enumerate(self._records)
            for device in whole_device(each.summary, str(number))
        ]
        ranks = [
            {
                "rank": self._rank(each),
                "file": str(each.file),
                "us_per_step": each.summary.total / 1e3,
            }
            for each in self._records
        ]
        return self._slowest.document | {
            "format": FORMAT,
            "devices": devices,
            "kernels": sorted(kernels.values(), key=lambda row: -row["total_ns"]),
            "ranks": ranks,
            "slowest_rank": self._rank(self._slowest) if len(ranks) > 1 else None,
            "warnings": [*self._slowest.summary.warnings, *self._warnings],
        }

    def _whose(self, record: Record) -> str:
        return record.file.name if len(self._records) > 1 else ""

    def _page(self) -> Page:
        from stepwatch.report.page.run_page import run_page

        slowest, count = self._slowest, len(self._records)
        whose = f"{slowest.file.name}, the slowest of {count}" if count > 1 else ""
        page = run_page([slowest.summary], slowest.summary, whose, self._whose(slowest))
        return replace(page, warnings=[*page.warnings, *self._warnings])

    def _trace(self) -> Trace:
        raise BadArgumentError(_NO_TIMELINE)

    def _trace_pieces(self) -> Iterator[bytes]:
        raise BadArgumentError(_NO_TIMELINE)

    def __rich__(self) -> RenderableType:
        slowest, parts = self._slowest, list[RenderableType]()
        if len(self._records) > 1:
            pace = f"{duration(slowest.summary.total)} per {slowest.summary.unit}"
            parts.append(terminal.text(f"The slowest is {slowest.file.name}, at {pace}.", "bold"))
        for each in self._records:
            parts += [
                *([""] if parts else []),
                render([each.summary], self._whose(each)),
            ]
        return Group(*parts, *map(terminal.warning, self._warnings))

    def __repr__(self) -> str:
        return f"<RecordReport: {', '.join(each.file.name for each in self._records)}>"


def report(
    *sources: FilePath | RunReport, shapes: bool = False, scheduler: str | None = None
) -> TraceReport | RecordReport:
    """Says what holds a run back.

    Args:
        sources: A recording, a trace or a perf record. Several, or a folder, are the ranks of one
            job. Or else the report of a measured run, or the result of a simulated one.
        shapes: Keep each grid size apart in a trace's kernel table.
        scheduler: The address of a Dask cluster on which to read a job's files.
    """
    if not sources:
        raise BadArgumentError("report needs a recording, a trace, a perf record or a folder")
    if len(sources) == 1 and isinstance(sources[0], Report):
        return TraceReport([sources[0]._summary], shapes)
    if len(sources) == 1 and isinstance(sources[0], TraceReport):
        return sources[0]
    if len(sources) == 1 and isinstance(sources[0], RunReport):
        found: Run | Record = Run.of_trace(sources[0]._trace())
    elif len(files := files_of(map(as_path, sources))) == 1:
        found = open_file(next(iter(files)), shapes)
    else:
        ranks, records, warnings = open_job(files, shapes, scheduler)
        return RecordReport(records, warnings) if records else TraceReport(ranks, shapes, warnings)
    if isinstance(found, Record):
        return RecordReport([found])
    first, *others = summarise(found)
    return TraceReport([first], shapes, other_devices=others)
