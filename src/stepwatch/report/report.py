"""The report that `watch` returns."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from stepwatch.analysis.summary import Summary
from stepwatch.report import markdown, terminal
from stepwatch.report.base import RunReport, TextReport
from stepwatch.report.record import perf_record

if TYPE_CHECKING:
    from stepwatch.recording.trace import Trace
    from stepwatch.report.page.model import Page


class Report(TextReport, RunReport):
    """Where the time of a loop went, on one device. `str(report)` is the text that is printed."""

    def __init__(self, summary: Summary, unit: str, process: str = "") -> None:
        self._summary, self._unit, self._process = summary, unit, process

    def to_dict(self) -> dict[str, Any]:
        """The perf record."""
        return perf_record(self._summary, self._unit)

    def __rich__(self) -> RenderableType:
        return terminal.render(self._summary, self._unit, self._process)

    def to_markdown(self) -> str:
        return markdown.measured(self._summary, self._unit, self._process)

    def _page(self) -> Page:
        from stepwatch.report.page.measured import measured_page

        return measured_page(self._summary, self._unit, self._process)

    def _trace(self) -> Trace:
        from stepwatch.analysis.traces.views import measured_trace

        return measured_trace(self._summary)

    def _trace_pieces(self) -> Iterator[bytes]:
        from stepwatch.report.chrome_trace import trace_pieces

        trace = self._trace()
        remarks = {"origin": "measured", "sees_waits": False, "device": trace.file}
        return trace_pieces([trace], int(trace.timeline.start.min()), remarks)

    def __repr__(self) -> str:
        return f"<Report: {self._summary.steps:g} {self._unit}s, bound: {self._summary.bound}>"
