"""The page for a run, measured or imported, or for the ranks of a job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwatch.analysis.kernel_table import KernelTable, over_all
from stepwatch.analysis.ranks import exposed_ns, job_verdict, lateness, own_time_ns
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.clocks import shifted
from stepwatch.analysis.traces.detail import Detail
from stepwatch.analysis.traces.window import whole_trace
from stepwatch.report import health_text, over_time, phrases
from stepwatch.report.page import attribution, parts
from stepwatch.report.page.model import Breakdown, Cell, Figure, Page, Share, Table, Tone
from stepwatch.report.page.over_time import plots, step_times
from stepwatch.report.page.timeline_data import timeline_data
from stepwatch.words import duration

_WINDOW = (
    "This is one stretch in which every launch was recorded, which slows small launches. The "
    "figures above are of the whole run."
)
_IDLE_TONES: tuple[Tone, ...] = ("host", "sync", "link", "gap", "rest")
_PATH_TONES: dict[str, Tone | int] = {"kernels": "device", "host": "host", "sync": "sync"}
_PATH_TONES |= {"communication": "link", "gaps": "gap", "transfers": 5, "launch latency": 7}
_STEPS_IN_VIEW, _SLICES_IN_VIEW = 3, 30


def _timeline(summary: Summary, table: KernelTable) -> dict[str, Any] | None:
    """It opens on a few steps from the middle of the run."""
    colours, nothing = parts.colours_of(table), np.zeros(0, np.int64)
    trace, detail, steady = summary.trace, summary.detail, summary.steady
    if not (trace and detail and steady):
        trace = trace or (whole_trace(summary) if summary.log else None)
        return timeline_data(trace, nothing, (nothing, nothing), colours) if trace else None
    view = (steady.since, steady.until) if detail.steps else None
    if len(times := detail.step_ends) > _STEPS_IN_VIEW + 1:
        activities = sum(tally.dispatches for tally in steady.kernels.values()) / (len(times) - 1)
        steps = int(min(len(times) - 1, max(1 + (activities < 200), _SLICES_IN_VIEW / activities)))
        middle = times.searchsorted(times[0] + (times[-1] - times[0]) // 2)
        first = int(np.clip(middle - steps // 2, 0, len(times) - 1 - steps))
        view = int(times[first]), int(times[first + steps])
    path, trace = steady.path, shifted(trace, detail.clock_shift_ns)
    data = timeline_data(trace, path.rows, path.host_spans, colours, view)
    if data and not summary.is_trace:
        data["notes"] += [_WINDOW, *(f"{each.capitalize()}." for each in trace.warnings)]
    return data


def _breakdowns(summary: Summary) -> list[Breakdown]:
    def share(label: str, ns: float, tone: Tone | int) -> Share:
        return Share(label, ns, duration(ns), tone)

    found, steady = [], summary.steady
    whole = "The trace" if phrases.per(summary) == "trace" else f"A {summary.unit}"
    if summary.total and (host := phrases.host_parts(summary)):
        tones: list[Tone | int] = [
            "host",
            "sync",
            *(i % parts.COLOURS for i in range(2, len(host))),
        ]
        shares = [share(*part, tone) for part, tone in zip(host, tones, strict=True)]
        found.append(Breakdown(f"{whole} on the host", shares, "The GPU's work overlaps these."))
    if summary.total and (idle := phrases.idle_parts(summary)):
        shares = [
            share(*part, tone) for part, tone in zip(idle, _IDLE_TONES, strict=True) if part[1]
        ]
        shares.insert(0, share("busy", summary.gpu or 0, "device"))
        note = phrases.communication(steady) if steady else ""
        found.append(Breakdown(f"{whole} on {summary.device.name}", shares, note))
    if steady:
        causes = steady.path.causes.items()
        shares = [share(n, ns / steady.steps, _PATH_TONES.get(n, "rest")) for n, ns in causes]
        found.append(Breakdown(phrases.path_title(summary), shares, phrases.on_the_path(steady)))
    return found + parts.kernel_breakdown(summary.table)


def _figures(ranks: Sequence[Summary], summary: Summary) -> list[Figure]:
    found, steady, unit = [], summary.steady, summary.unit
    per_step = "" if phrases.per(summary) == "trace" else f" per {unit}"
    if summary.step_ns is not None:
        spread = ", ".join(
            f"p{p} {duration(ns)}" for p, ns in summary.percentiles.items() if p != 90
        )
        note = phrases.steps(summary) if summary.is_trace else spread
        found.append(Figure(f"Time per {unit}", duration(summary.step_ns), note))
    if summary.gpu is not None:
        found.append(Figure("GPU busy", f"{summary.busy:.1%}", duration(summary.gpu) + per_step))
    elif not summary.is_trace:
        found.append(Figure("GPU busy", "unavailable", summary.method))
    if steady and (summary.is_trace or (summary.log and summary.detail and summary.detail.steps)):
        activities = sum(tally.dispatches for tally in steady.kernels.values()) / steady.steps
        found.append(
            Figure(f"Activities{per_step}", f"{activities:,.0f}", "kernels, copies and fills")
        )
    if steady and steady.communication.busy_ns:
        hidden = steady.communication.overlapped_ns / steady.communication.busy_ns
        found.append(Figure("Communication hidden", f"{hidden:.0%}", "behind compute"))
    elif steady and summary.is_trace and steady.path.profiler_ns >= 0.01 * steady.length:
        added = f"~{steady.path.profiler_ns / steady.length:.0%}"
        found.append(Figure("The profiler's own cost", added, "of the critical path"))
    if delays := summary.delays:
        found.append(Figure("Delay to other work", duration(delays[99]), "at the 99th percentile"))
    if not summary.is_trace:
        coverage = f"{summary.table.coverage:.0%} of the run recorded" if summary.windows else ""
        found.append(Figure("Overhead of measuring", f"{summary.overhead:.2%}", coverage))
    if len(ranks) > 1:
        found.append(Figure("Ranks", f"{len(ranks)}", f"rank {summary.rank} is shown"))
    return found


def _devices(detail: Detail, note: str) -> Table:
    rows = [
        [
            Cell(label.strip() if not label.startswith(" ") else f"{device.label}, {usage.label}"),
            Cell(f"{usage.activities:,}", usage.activities),
            *map(parts.time_cell, (usage.span_ns, usage.busy_ns)),
            *map(parts.time_cell, usage.idle[:3]),
            parts.share_cell(usage.busy_ns, usage.span_ns),
        ]
        for device in detail.devices
        for label, usage in phrases.usage_lines(detail, device)
    ]
    headings = (
        "Device",
        "Activities",
        "Span",
        "Busy",
        "Idle: host",
        "Idle: sync",
        "Idle: dependency",
        "Busy share",
    )
    return Table("Devices and streams", headings, rows, None, note)


def _ranks(ranks: Sequence[Summary]) -> Table:
    rows = [
        [
            Cell(f"rank {each.rank}", each.rank, each.file),
            parts.time_cell(each.step_ns or 0),
            parts.time_cell(own_time_ns(each) or 0),
            *map(parts.time_cell, (exposed_ns(each), late_ns)),
            Cell("-", 0) if each.gpu is None else parts.share_cell(each.gpu, each.total),
        ]
        for each, late_ns in zip(ranks, lateness(ranks), strict=True)
    ]
    headings = ("Rank", "A step", "Own work", "Exposed communication", "Late", "Busy share")
    return Table("Ranks", headings, rows, None, phrases.OWN_WORK)


def run_page(ranks: Sequence[Summary], lead: Summary, process: str = "") -> Page:
    """`lead` is the leading rank, with its timeline."""
    table, detail, devices = over_all([each.table for each in ranks]), lead.detail, []
    if detail and sum(map(len, detail.streams.values())) > (0 if lead.is_trace else 1):
        devices = [_devices(detail, "Over the whole trace." if lead.is_trace else "In one window.")]
    return Page(
        job_verdict(ranks),
        phrases.subject(ranks, process),
        _figures(ranks, lead),
        _breakdowns(lead),
        step_times(lead),
        _timeline(lead, table),
        [
            *([_ranks(ranks)] if len(ranks) > 1 else []),
            *attribution.tables(lead),
            *parts.kernel_tables(table),
            *devices,
        ],
        phrases.warnings(ranks),
        notes=[
            *filter(None, [phrases.apart(lead)]),
            *phrases.footnotes(lead),
            *(f"Skipped {each}." for each in phrases.skipped(ranks)),
        ],
        events=[
            *over_time.sentences(lead),
            *(f"{each[:1].upper()}{each[1:]}." for each in health_text.lines(lead)),
        ],
        plots=plots(ranks, lead),
        findings=attribution.findings(lead),
        listings=attribution.listings(lead),
        flames=attribution.flames(lead),
        no_timeline="The trace holds no slices."
        if lead.is_trace
        else "No launch was timed, or this is from a perf record, which keeps no timeline.",
    )
