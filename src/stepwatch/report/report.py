"""The report that `watch` returns."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from stepwatch.analysis.summarise import analysed
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.window import whole_trace
from stepwatch.analysis.verdict import bound
from stepwatch.recording.trace import Trace
from stepwatch.report import markdown
from stepwatch.report.base import RunReport, TextReport
from stepwatch.report.record import perf_record
from stepwatch.report.text import render

if TYPE_CHECKING:
    from stepwatch.report.page.model import Page


class Report(TextReport, RunReport):
    """Where the time of a loop went, on one device. `str(report)` is the text that is printed."""

    def __init__(self, summary: Summary, process: str = "") -> None:
        self._totals, self._process = summary, process

    @cached_property
    def _summary(self) -> Summary:
        return analysed(self._totals)

    def to_dict(self) -> dict[str, Any]:
        """The perf record."""
        return perf_record(self._summary)

    def __rich__(self) -> RenderableType:
        return render([self._summary], self._process)

    def to_markdown(self) -> str:
        return markdown.measured(self._summary, self._process)

    def _page(self) -> Page:
        from stepwatch.report.page.run_page import run_page

        return run_page([self._summary], self._summary, self._process)

    def _trace(self) -> Trace:
        return whole_trace(self._totals)

    def _trace_pieces(self) -> Iterator[bytes]:
        from stepwatch.report.chrome_trace import trace_pieces

        trace = self._trace()
        remarks = {
            "origin": "measured",
            "sees_waits": trace.sees_waits,
            "device": self._totals.device.name,
        }
        return trace_pieces([trace], int(trace.timeline.start.min()), remarks)

    def __repr__(self) -> str:
        summary = self._summary
        return f"<Report: {summary.steps:g} {summary.unit}s, bound: {bound(summary)}>"
