"""The report that `watch` returns."""

from __future__ import annotations

from typing import Any

from rich.console import RenderableType

from stepwatch.analysis.summary import Summary
from stepwatch.outputs import terminal
from stepwatch.outputs.record import perf_record


class Report:
    """Where the time of a loop went, on one device. `str(report)` is the text that is printed."""

    def __init__(self, summary: Summary, unit: str, process: str = "") -> None:
        self._summary, self._unit, self._process = summary, unit, process

    def to_dict(self) -> dict[str, Any]:
        """The perf record."""
        return perf_record(self._summary, self._unit)

    def __rich__(self) -> RenderableType:
        return terminal.render(self._summary, self._unit, self._process and f", {self._process}")

    def __str__(self) -> str:
        return terminal.as_text(self.__rich__())

    def __repr__(self) -> str:
        return f"<Report: {self._summary.steps:g} {self._unit}s, bound: {self._summary.bound}>"
