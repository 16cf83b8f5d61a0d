"""The page for a measured run, or for its perf record."""

from __future__ import annotations

import numpy as np

from stepwatch.analysis.summary import HOST_WORK, WAIT, Summary
from stepwatch.analysis.traces.summary import summarise_trace
from stepwatch.analysis.traces.views import measured_trace
from stepwatch.analysis.verdict import verdict
from stepwatch.report import terminal
from stepwatch.report.page import parts
from stepwatch.report.page.imported import timeline_of
from stepwatch.report.page.model import Breakdown, Chart, Figure, Page, Share
from stepwatch.words import duration

_SAMPLE = (
    "This is one stretch in which every launch was recorded, which slows small launches. The "
    "figures above are of the whole run. The host's waits are not placed, so they show as its time."
)


def _figures(summary: Summary, unit: str) -> list[Figure]:
    spread = ", ".join(f"p{p} {duration(ns)}" for p, ns in summary.percentiles.items() if p != 90)
    found = [Figure(f"Time per {unit}", duration(summary.total), spread)]
    if summary.gpu is None:
        found.append(Figure("GPU busy", "unavailable", summary.method))
    else:
        found.append(
            Figure("GPU busy", f"{summary.busy:.1%}", f"{duration(summary.gpu)} per {unit}")
        )
    if delays := summary.delays:
        found.append(Figure("Delay to other work", duration(delays[99]), "at the 99th percentile"))
    coverage = f"{summary.table.coverage:.0%} of the run recorded" if summary.windows else ""
    return [*found, Figure("Overhead of measuring", f"{summary.overhead:.2%}", coverage)]


def _host(summary: Summary, unit: str) -> Breakdown:
    shares = [
        Share(HOST_WORK, summary.host, duration(summary.host), "host"),
        Share(WAIT, summary.wait, duration(summary.wait), "sync"),
        *(
            Share(name, ns, duration(ns), (2 + i) % parts.COLOURS)
            for i, (name, ns) in enumerate(summary.phases.items())
        ),
    ]
    return Breakdown(f"A {unit} on the host", shares, "The GPU's work overlaps these.")


def _chart(summary: Summary, unit: str) -> Chart | None:
    if not summary.log:
        return None
    times, steps = np.array([row[:2] for row in summary.log.rows]).T
    steps, firsts = np.unique(steps, return_index=True)
    note = "On the host's clock. Later points are means over more steps."
    warm = int(steps.searchsorted(summary.warmup_steps))
    return parts.step_chart(unit, steps, np.diff(times[firsts]) // np.diff(steps), warm, note)


def measured_page(summary: Summary, unit: str, process: str) -> Page:
    trace, timeline = measured_trace(summary), None
    if summary.log or len(trace.work):
        timeline = timeline_of(trace, summarise_trace(trace), summary.table)
    if timeline and len(trace.work):
        timeline["notes"] += [_SAMPLE, *(f"{each.capitalize()}." for each in trace.warnings)]
    return Page(
        verdict(summary, unit),
        terminal.subject(summary, unit, process),
        _figures(summary, unit),
        ([_host(summary, unit)] if summary.total else []) + parts.kernel_breakdown(summary.table),
        _chart(summary, unit),
        timeline,
        parts.kernel_tables(summary.table),
        summary.warnings,
        notes=terminal.footnotes(summary, unit),
        no_timeline="No launch was timed, or this is from a perf record, which keeps no timeline.",
    )
