"""The page's charts of a whole run: step time, memory, the clock and the ranks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwatch.analysis.ranks import lateness
from stepwatch.analysis.summary import Summary
from stepwatch.recording.gauges import Gauge
from stepwatch.report.attribution_text import named
from stepwatch.report.page import parts
from stepwatch.report.page.model import Chart, Plot, PlotLine
from stepwatch.report.terminal import printable
from stepwatch.words import duration

_MOST_RANKS = 8
_PLOTS = (
    (
        "GPU memory",
        "bytes",
        True,
        {Gauge.OWN_MEMORY: "the process", Gauge.ALLOCATED: "PyTorch's tensors"},
    ),
    ("Host memory", "bytes", False, {Gauge.OWN_MEMORY: "the process"}),
    ("The GPU's clock", "MHz", True, {Gauge.CLOCK_MHZ: "SMs"}),
)


def step_times(summary: Summary) -> Chart | None:
    if (detail := summary.detail) and summary.is_trace:
        edges = np.cumsum(np.r_[0, detail.step_sizes])
        note = "From one step's last work on the GPU to the next's. The first only sets the start."
        return parts.step_chart("step", edges, detail.step_times, int(bool(detail.steady)), note)
    if not summary.log:
        return None
    times, steps = np.array([row[:2] for row in summary.log.rows]).T
    steps, firsts = np.unique(steps, return_index=True)
    note = "On the host's clock. Later points are means over more steps."
    warm = int(steps.searchsorted(summary.warmup_steps))
    chart = parts.step_chart(
        summary.unit, steps, np.diff(times[firsts]) // np.diff(steps), warm, note
    )
    marks = [
        (row.number, printable(f"{duration(row.ns)}: {row.kind} at {named(row.place)}"))
        for row in summary.attribution.slow_steps
    ]
    return chart and chart._replace(
        marks=marks, note=note + " Triangles are slow steps." * bool(marks)
    )


def _ranks(ranks: Sequence[Summary]) -> list[PlotLine]:
    """Of many, the latest."""
    late = lateness(ranks)
    shown = sorted(sorted(range(len(ranks)), key=lambda at: -late[at])[:_MOST_RANKS])
    return [
        PlotLine(f"rank {ranks[at].rank}", own.edges[1:].tolist(), own.ns.tolist())
        for at in shown
        if (own := ranks[at].attribution.own_work)
    ]


def plots(ranks: Sequence[Summary], lead: Summary) -> list[Plot]:
    found, curves = [], lead.health.curves
    for title, unit, is_the_gpus, labels in _PLOTS:
        lines = [
            PlotLine(label, curve.steps.tolist(), curve.values.tolist())
            for gauge, label in labels.items()
            if (curve := curves.get((is_the_gpus, gauge)))
        ]
        found.append(Plot(title, lead.unit, unit, lines))
    if len(ranks) > 1:
        found.append(Plot("Each rank's host time outside waits", lead.unit, "ns", _ranks(ranks)))
    return [each for each in found if each.lines]
