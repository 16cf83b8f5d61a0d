"""A trace's summary, or a job's, as text."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table

from stepwatch.analysis.kernel_table import table_of
from stepwatch.analysis.traces.summary import Steady, TraceSummary
from stepwatch.analysis.traces.verdict import job_verdict, leading_rank, own_time_ns
from stepwatch.report import trace_words as words
from stepwatch.report.terminal import grid, kernel_table, text, warning
from stepwatch.words import duration


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def _ranks(ranks: Sequence[TraceSummary]) -> Table:
    table = grid("rank", "steps", "per step", "own work", "exposed communication", "busy")
    for each in ranks:
        steady = each.steady
        exposed = steady.communication.exposed_ns / steady.steps if steady else None
        times = (duration(ns) if ns else "-" for ns in (each.step_ns, own_time_ns(each), exposed))
        busy = _share(steady.busy_ns, steady.length) if steady else "-"
        table.add_row(str(each.rank), f"{each.steps:,}", *times, busy)
    return table


def _breakdown(summary: TraceSummary, steady: Steady) -> Table:
    title = words.breakdown_title(summary)
    table = grid(title[:1].lower() + title[1:], "time", "share")
    idle = zip(words.idle_labels(summary), steady.idle, strict=True)
    for label, ns in (("busy", steady.busy_ns), *(each for each in idle if each[1])):
        table.add_row(label, duration(ns / steady.steps), _share(ns, steady.length))
    table.add_row("total", duration(steady.length / steady.steps), "100.0%", style="bold")
    return table


def _devices(summary: TraceSummary) -> Table:
    table = grid(
        "whole trace", "activities", "span", "busy", "share", "idle: host", "sync", "dependency"
    )
    for device in summary.devices:
        for label, each in words.usage_lines(summary, device):
            times = map(duration, (each.span_ns, each.busy_ns))
            shares = (_share(ns, each.span_ns) for ns in (each.busy_ns, *each.idle[:3]))
            table.add_row(text(label), f"{each.activities:,}", *times, *shares)
    return table


def render_trace(ranks: Sequence[TraceSummary]) -> Group:
    summary = leading_rank(ranks)
    pace = f": {duration(summary.step_ns)} per step" if summary.step_ns else ""
    parts: list[RenderableType] = [
        text(job_verdict(ranks), "bold"),
        text(f"{words.subject(ranks)}, {words.steps(summary)}{pace}"),
    ]
    if len(ranks) > 1:
        parts += [
            "",
            _ranks(ranks),
            text(f"  {words.OWN_WORK}", "dim"),
            "",
            f"Rank {summary.rank}:",
        ]
    if steady := summary.steady:
        shares = ((name, ns / steady.length) for name, ns in steady.path.causes.items())
        path = ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.005)
        lines = (f"Critical path: {path}.", words.on_the_path(steady), words.communication(steady))
        parts += ["", _breakdown(summary, steady), "", *(text(line) for line in lines if line)]
        parts += ["", _devices(summary), "", *(["All ranks:"] if len(ranks) > 1 else [])]
        parts.append(kernel_table(table_of(each.kernels for each in ranks)))
    notes = [text(f"skipped {each}") for each in words.skipped(ranks)]
    notes += map(warning, words.warnings(ranks))
    return Group(*parts, *([""] if notes else []), *notes)
