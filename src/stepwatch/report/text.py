"""A run's summary, or those of a job's ranks, as text."""

from __future__ import annotations

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table

from stepwatch.analysis.kernel_table import over_all
from stepwatch.analysis.ranks import exposed_ns, job_verdict, lateness, leading_rank, own_time_ns
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.detail import Detail
from stepwatch.report import attribution_text, health_text, over_time, phrases
from stepwatch.report.terminal import grid, kernel_table, text, warning
from stepwatch.words import duration, number

_WORTH_A_ROW, _MOST_RANKS = 0.0005, 16


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def _ranks(ranks: Sequence[Summary]) -> Table:
    """Of many, the latest."""
    table = grid("rank", "steps", "per step", "own work", "exposed communication", "late", "busy")
    late = lateness(ranks)
    for at in sorted(sorted(range(len(ranks)), key=lambda at: -late[at])[:_MOST_RANKS]):
        each = ranks[at]
        amounts = each.step_ns, own_time_ns(each), exposed_ns(each), late[at]
        times = (duration(ns) if ns else "-" for ns in amounts)
        busy = "-" if each.gpu is None else f"{each.busy:.1%}"
        table.add_row(str(each.rank), f"{each.steps:,.0f}", *times, busy)
    if len(ranks) > _MOST_RANKS:
        table.add_row(f"({len(ranks) - _MOST_RANKS:,} more)")
    return table


def _breakdown(summary: Summary) -> Table:
    table = grid("host", f"µs/{phrases.per(summary)}", "share")

    def add(name: str, ns: float, style: str = "") -> None:
        table.add_row(text(name), number(ns / 1e3), _share(ns, summary.total), style=style)

    for name, ns in phrases.host_parts(summary):
        add(name, ns)
    add("total", summary.total, "bold")
    table.add_row()
    is_one_of_many = summary.detail and len(summary.detail.devices) > 1
    label = text("GPU execution" + (f" on {summary.device.name}" if is_one_of_many else ""))
    if summary.gpu is None:
        table.add_row(label, "unavailable", "")
    else:
        table.add_row(label, number(summary.gpu / 1e3), f"{summary.busy:.1%} busy", style="bold")
    for name, ns in phrases.idle_parts(summary):
        if ns >= _WORTH_A_ROW * summary.total:
            add(name, ns)
    return table


def _devices(detail: Detail) -> Table:
    table = grid(
        "whole trace", "activities", "span", "busy", "share", "idle: host", "sync", "dependency"
    )
    for device in detail.devices:
        for label, each in phrases.usage_lines(detail, device):
            times = map(duration, (each.span_ns, each.busy_ns))
            shares = (_share(ns, each.span_ns) for ns in (each.busy_ns, *each.idle[:3]))
            table.add_row(text(label), f"{each.activities:,}", *times, *shares)
    return table


def opening(ranks: Sequence[Summary], process: str = "") -> list[RenderableType]:
    """The verdict, the findings, what happened over the run, and the ranks."""
    summary = leading_rank(ranks)
    parts: list[RenderableType] = [
        text(job_verdict(ranks), "bold"),
        text(phrases.subject(ranks, process)),
    ]
    if summary.attribution.findings:
        parts += ["", attribution_text.findings_table(summary.attribution.findings)]
    if events := [*over_time.sentences(summary), *filter(None, [phrases.apart(summary)])]:
        parts += ["", *map(text, events)]
    if len(ranks) > 1:
        parts += [
            "",
            _ranks(ranks),
            text(f"  {phrases.OWN_WORK}", "dim"),
            "",
            f"Rank {summary.rank}:",
        ]
    return parts


def render(ranks: Sequence[Summary], process: str = "", warnings: Sequence[str] = ()) -> Group:
    summary, table = leading_rank(ranks), over_all([each.table for each in ranks])
    parts = opening(ranks, process)
    if summary.total and (summary.steady or not summary.is_trace):
        parts += ["", _breakdown(summary)]
    parts += attribution_text.tables(summary)
    if path := phrases.critical_path(summary):
        parts += ["", *map(text, path)]
    if summary.detail and summary.steady and summary.is_trace:
        parts += ["", _devices(summary.detail)]
    if table.rows:
        parts += ["", *(["All ranks:"] if len(ranks) > 1 else []), kernel_table(table)]
    notes = [
        *health_text.lines(summary),
        *phrases.footnotes(summary),
        *(f"skipped {each}" for each in phrases.skipped(ranks)),
    ]
    ending = [*map(text, notes), *map(warning, [*warnings, *phrases.warnings(ranks)])]
    return Group(*parts, *([""] if ending else []), *ending)
