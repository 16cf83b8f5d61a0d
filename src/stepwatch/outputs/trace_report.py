"""An imported trace's summary, as text and as JSON."""

from __future__ import annotations

from typing import Any

from rich.console import Group, RenderableType

from stepwatch.analysis.trace_summary import TraceSummary, Usage
from stepwatch.outputs.record import FORMAT
from stepwatch.outputs.terminal import duration, grid, kernel_table, text, warning


def trace_record(summary: TraceSummary) -> dict[str, Any]:
    def rows(kernels: Any) -> list[dict[str, Any]]:
        return [{"name": k.full_name, "count": k.count, "total_ns": k.total_ns} for k in kernels]

    return {
        "format": FORMAT,
        "devices": [device._asdict() for device in summary.devices],
        "streams": [
            {"device": id, **each._asdict()}
            for id, streams in summary.streams.items()
            for each in streams
        ],
        "kernels": rows(summary.table.kernels),
        "transfers": rows(summary.table.transfers),
        "skipped": summary.skipped,
        "warnings": list(summary.warnings),
    }


def _share(usage: Usage) -> str:
    return f"{usage.busy_ns / usage.span_ns:.1%}" if usage.span_ns else "-"


def render_trace(summary: TraceSummary) -> Group:
    headline = f"No device work was found among {summary.slices:,} slices."
    parts: list[RenderableType] = []
    if summary.devices:
        top = max(summary.devices, key=lambda device: device.busy_ns)
        subject = f"GPU {top.id}" + ", the busiest," * (len(summary.devices) > 1)
        headline = (
            f"{subject} is busy for {_share(top)} of the time from its first work to its last."
        )
        table = grid("device", "activities", "span", "busy", "share")
        for device in summary.devices:
            streams = summary.streams[device.id]
            lines = [(f"  {each.id}", each) for each in streams] if len(streams) > 1 else []
            for label, each in [(f"GPU {device.id}", device), *lines]:
                times = map(duration, (each.span_ns, each.busy_ns))
                table.add_row(text(label), f"{each.activities:,}", *times, _share(each))
        parts += ["", table, "", kernel_table(summary.table)]
    skipped = [text(f"skipped: {count:,} events {why}") for why, count in summary.skipped.items()]
    notes = [*skipped, *map(warning, summary.warnings)]
    return Group(text(headline, "bold"), *parts, *[""] * bool(notes), *notes)
