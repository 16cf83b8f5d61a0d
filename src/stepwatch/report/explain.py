"""`stepwatch.report`, and the reports that it returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType

from stepwatch.analysis.traces.summary import TraceSummary, summarise_trace
from stepwatch.analysis.traces.verdict import leading_rank
from stepwatch.errors import BadArgumentError
from stepwatch.files.formats import FORMAT
from stepwatch.recording.readers.chrome import read_trace
from stepwatch.recording.readers.dialects import rank_in_name
from stepwatch.recording.trace import Trace
from stepwatch.report import terminal
from stepwatch.report.base import RunReport, TextReport
from stepwatch.report.chrome_trace import trace_pieces
from stepwatch.report.inputs import FilePath, Record, as_path, files_of, open_file, open_job
from stepwatch.report.page.model import Page
from stepwatch.report.trace_record import trace_record
from stepwatch.report.trace_report import render_trace
from stepwatch.words import duration

_NO_TIMELINE = "a perf record keeps no timeline: use --trace with `stepwatch run` or `demo`"


class TraceReport(TextReport, RunReport):
    """What holds a trace back, or the traces of a job. `str(report)` is the printed text."""

    def __init__(self, ranks: Sequence[TraceSummary], trace: Trace | None, shapes: bool) -> None:
        self._ranks, self._kept, self._shapes = ranks, trace, shapes

    def to_dict(self) -> dict[str, Any]:
        return trace_record(self._ranks)

    def _trace_of(self, summary: TraceSummary) -> Trace:
        """A job's traces are read again, one at a time, so that memory holds only one."""
        return self._kept or replace(
            read_trace(Path(summary.file), self._shapes), rank=summary.rank
        )

    def _trace(self) -> Trace:
        return self._trace_of(leading_rank(self._ranks))

    def _page(self) -> Page:
        from stepwatch.report.page.imported import imported_page

        return imported_page(self._ranks, self._trace())

    def _trace_pieces(self) -> Iterator[bytes]:
        ranks = self._ranks
        remarks = {"origin": ranks[0].origin, "sees_waits": all(each.sees_waits for each in ranks)}
        began = min((each.began_ns for each in ranks if each.slices), default=0)
        return trace_pieces(map(self._trace_of, ranks), began, remarks, several=len(ranks) > 1)

    def __rich__(self) -> RenderableType:
        return render_trace(self._ranks)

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
            {
                "id": str(number),
                "activities": sum(row.count for row in s.table.rows),
                "span_ns": s.wall_ns,
                "busy_ns": min(s.wall_ns, round(s.gpu * s.steps)),
            }
            for number, s in enumerate(each.summary for each in self._records)
            if s.gpu is not None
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
        return record.file.name * (len(self._records) > 1)

    def _page(self) -> Page:
        from stepwatch.report.page.measured import measured_page

        slowest, count = self._slowest, len(self._records)
        whose = f"{slowest.file.name}, the slowest of {count}" if count > 1 else ""
        page = measured_page(slowest.summary, slowest.unit, whose)
        return replace(page, warnings=[*page.warnings, *self._warnings])

    def _trace(self) -> Trace:
        raise BadArgumentError(_NO_TIMELINE)

    def _trace_pieces(self) -> Iterator[bytes]:
        raise BadArgumentError(_NO_TIMELINE)

    def __rich__(self) -> RenderableType:
        slowest, parts = self._slowest, list[RenderableType]()
        if len(self._records) > 1:
            pace = f"{duration(slowest.summary.total)} per {slowest.unit}"
            parts.append(terminal.text(f"The slowest is {slowest.file.name}, at {pace}.", "bold"))
        for each in self._records:
            parts += [
                *([""] if parts else []),
                terminal.render(each.summary, each.unit, self._whose(each)),
            ]
        return Group(*parts, *map(terminal.warning, self._warnings))

    def __repr__(self) -> str:
        return f"<RecordReport: {', '.join(each.file.name for each in self._records)}>"


def report(*sources: FilePath | RunReport, shapes: bool = False) -> TraceReport | RecordReport:
    """Says what holds a run back.

    Args:
        sources: A trace or a perf record. Several, or a folder, are the ranks of one job. Or else
            the report of a measured run or the result of a simulated one, whose timeline is
            analysed as a trace is.
        shapes: Keep each grid size apart in a trace's kernel table.
    """
    if not sources:
        raise BadArgumentError("report needs a trace, a perf record or a folder of them")
    if len(sources) == 1 and isinstance(sources[0], RunReport):
        found: Trace | Record = sources[0]._trace()
    elif len(files := files_of(map(as_path, sources))) == 1:
        found = open_file(next(iter(files)), shapes)
    else:
        traces, records, warnings = open_job(files, shapes)
        if records:
            return RecordReport(records, warnings)
        traces[0] = replace(traces[0], job_warnings=warnings)
        return TraceReport(traces, None, shapes)
    if isinstance(found, Record):
        return RecordReport([found])
    return TraceReport([summarise_trace(found)], found, shapes)
