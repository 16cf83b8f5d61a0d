"""The page for a trace, or for the ranks of a job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwatch.analysis.kernel_table import KernelTable, table_of
from stepwatch.analysis.traces.clocks import shifted
from stepwatch.analysis.traces.summary import Steady, TraceSummary
from stepwatch.analysis.traces.verdict import job_verdict, leading_rank, own_time_ns
from stepwatch.recording.trace import Trace
from stepwatch.report import trace_words as words
from stepwatch.report.page import parts
from stepwatch.report.page.model import Breakdown, Cell, Figure, Page, Share, Table, Tone
from stepwatch.report.page.timeline_data import timeline_data
from stepwatch.words import duration

_IDLE_TONES: tuple[Tone, ...] = ("host", "sync", "link", "gap", "rest")
_PATH_TONES: dict[str, Tone | int] = {"kernels": "device", "host": "host", "sync": "sync"}
_PATH_TONES |= {"communication": "link", "gaps": "gap", "transfers": 5, "launch latency": 7}
_STEPS_IN_VIEW, _SLICES_IN_VIEW = 3, 30


def timeline_of(trace: Trace, summary: TraceSummary, table: KernelTable) -> dict[str, Any] | None:
    """It opens on a few steps from the middle of the run."""
    colours, steady, nothing = parts.colours_of(table), summary.steady, np.zeros(0, np.int64)
    if not steady:
        return timeline_data(trace, nothing, (nothing, nothing), colours)
    trace = shifted(trace, summary.clock_shift_ns)
    view = (steady.since, steady.until) if summary.steps else None
    if len(times := summary.step_ends) > _STEPS_IN_VIEW + 1:
        activities = sum(count for count, _ in steady.kernels.values()) / (len(times) - 1)
        steps = int(min(len(times) - 1, max(1 + (activities < 200), _SLICES_IN_VIEW / activities)))
        middle = times.searchsorted(times[0] + (times[-1] - times[0]) // 2)
        first = int(np.clip(middle - steps // 2, 0, len(times) - 1 - steps))
        view = int(times[first]), int(times[first + steps])
    return timeline_data(trace, steady.path.rows, steady.path.host_spans, colours, view)


def _breakdowns(summary: TraceSummary, steady: Steady) -> list[Breakdown]:
    def share(label: str, ns: float, tone: Tone | int) -> Share:
        return Share(label, ns, duration(ns / steady.steps), tone)

    idle = zip(words.idle_labels(summary), steady.idle, _IDLE_TONES, strict=True)
    shares = [share("busy", steady.busy_ns, "device"), *(share(*each) for each in idle if each[1])]
    path = [
        share(name, ns, _PATH_TONES.get(name, "rest")) for name, ns in steady.path.causes.items()
    ]
    return [
        Breakdown(words.breakdown_title(summary), shares, words.communication(steady)),
        Breakdown("Critical path", path, words.on_the_path(steady)),
    ]


def _figures(ranks: Sequence[TraceSummary], summary: TraceSummary) -> list[Figure]:
    found = []
    if summary.step_ns is not None:
        found.append(Figure("Time per step", duration(summary.step_ns), words.steps(summary)))
    if steady := summary.steady:
        activities = sum(count for count, _ in steady.kernels.values()) / steady.steps
        per_step = " per step" if summary.steps else ""
        found.append(
            Figure(
                "GPU busy",
                f"{steady.busy_ns / steady.length:.1%}",
                duration(steady.busy_ns / steady.steps) + per_step,
            )
        )
        found.append(
            Figure(f"Activities{per_step}", f"{activities:,.0f}", "kernels, copies and fills")
        )
        if steady.communication.busy_ns:
            hidden = steady.communication.overlapped_ns / steady.communication.busy_ns
            found.append(Figure("Communication hidden", f"{hidden:.0%}", "behind compute"))
        elif steady.path.profiler_ns >= 0.01 * steady.length:
            added = f"~{steady.path.profiler_ns / steady.length:.0%}"
            found.append(Figure("The profiler's own cost", added, "of the critical path"))
    return found + (
        [Figure("Ranks", f"{len(ranks)}", f"rank {summary.rank} is shown")]
        if len(ranks) > 1
        else []
    )


def _devices(summary: TraceSummary) -> Table:
    rows = [
        [
            Cell(label.strip() if not label.startswith(" ") else f"{device.label}, {usage.label}"),
            Cell(f"{usage.activities:,}", usage.activities),
            *map(parts.time_cell, (usage.span_ns, usage.busy_ns)),
            *map(parts.time_cell, usage.idle[:3]),
            parts.share_cell(usage.busy_ns, usage.span_ns),
        ]
        for device in summary.devices
        for label, usage in words.usage_lines(summary, device)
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
    return Table("Devices and streams", headings, rows, None, "Over the whole trace.")


def _ranks(ranks: Sequence[TraceSummary]) -> Table:
    rows = [
        [
            Cell(f"rank {each.rank}", each.rank, each.file),
            parts.time_cell(each.step_ns or 0),
            parts.time_cell(own_time_ns(each) or 0),
            parts.time_cell(steady.communication.exposed_ns / steady.steps if steady else 0),
            parts.share_cell(steady.busy_ns, steady.length) if steady else Cell("-", 0),
        ]
        for each in ranks
        for steady in [each.steady]
    ]
    headings = ("Rank", "A step", "Own work", "Exposed communication", "Busy share")
    return Table("Ranks", headings, rows, None, words.OWN_WORK)


def imported_page(ranks: Sequence[TraceSummary], trace: Trace) -> Page:
    """`trace` is the leading rank's."""
    summary, table = leading_rank(ranks), table_of(each.kernels for each in ranks)
    edges = np.cumsum(np.r_[0, summary.step_sizes])
    note = "From one step's last work on the GPU to the next's. The first only sets the start."
    return Page(
        job_verdict(ranks),
        words.subject(ranks),
        _figures(ranks, summary),
        _breakdowns(summary, summary.steady) if summary.steady else [],
        parts.step_chart("step", edges, summary.step_times, int(bool(summary.steady)), note),
        timeline_of(trace, summary, table),
        ([_ranks(ranks)] if len(ranks) > 1 else [])
        + parts.kernel_tables(table)
        + ([_devices(summary)] if summary.devices else []),
        words.warnings(ranks),
        notes=[f"Skipped {each}." for each in words.skipped(ranks)],
        no_timeline="The trace holds no slices.",
    )
