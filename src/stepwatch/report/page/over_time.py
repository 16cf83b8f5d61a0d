"""The page's charts of a whole run: step time, memory, the clock and the ranks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwatch.analysis.ranks import lateness
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.clocks import shifted
from stepwatch.analysis.traces.detail import Detail
from stepwatch.recording.gauges import Gauge
from stepwatch.recording.trace import Trace
from stepwatch.report.attribution_text import named
from stepwatch.report.page import parts
from stepwatch.report.page.bands import step_edges
from stepwatch.report.page.model import Chart, Plot, PlotLine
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


def median_step_ns(summary: Summary) -> float | None:
    """Of the steady steps. A trace's first step only sets the start."""
    if not (summary.detail and summary.is_trace):
        return summary.percentiles.get(50)
    times = summary.detail.step_times[1 if summary.steady else 0 :]
    return float(np.median(times)) if len(times) else None


def _traced_step_times(summary: Summary, trace: Trace, detail: Detail) -> Chart | None:
    edges, median = step_edges(trace, detail), median_step_ns(summary) or 0
    if not summary.steady:
        return parts.step_chart("step", edges, detail.step_times, median, 0, "Each mark's length.")
    note = "From one step's last work on the GPU to the next's. The first only sets the start."
    return parts.step_chart("step", edges, detail.step_times, median, 1, note)


def step_times(summary: Summary) -> Chart | None:
    if summary.trace and summary.detail and summary.is_trace:
        trace = shifted(summary.trace, summary.detail.clock_shift_ns)
        return _traced_step_times(summary, trace, summary.detail)
    if not (summary.log and (median := median_step_ns(summary))):
        return None
    times, steps = summary.log.ends.rows(slice(None)).T
    steps, firsts = np.unique(steps[steps <= summary.steps], return_index=True)
    times, warm = np.diff(times[firsts]) // np.diff(steps), steps.searchsorted(summary.warmup_steps)
    note = "On the host's clock." + (" Grey is warm-up." if warm else "")
    chart = parts.step_chart(summary.unit, steps, times, median, int(warm), note)
    marks = [
        (row.number, f"{duration(row.ns)}: {row.kind} at {named(row.place)}")
        for row in summary.attribution.slow_steps
    ]
    if chart and marks:
        return chart._replace(marks=marks, note=f"{chart.note} Triangles are slow steps.")
    return chart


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
        whose = f" of rank {lead.rank}" if len(ranks) > 1 else ""
        found.append(Plot(title + whose, lead.unit, unit, lines))
    if len(ranks) > 1:
        found.append(Plot("Each rank's host time outside waits", lead.unit, "ns", _ranks(ranks)))
    return [each for each in found if each.lines]
