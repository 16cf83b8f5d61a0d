"""The page for a run, measured or imported, or for the ranks of a job."""

from __future__ import annotations

from collections.abc import Sequence

from stepwatch.analysis.kernel_table import over_all
from stepwatch.analysis.ranks import exposed_ns, job_verdict, lateness, own_time_ns
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.detail import Detail
from stepwatch.report import health_text, over_time, phrases
from stepwatch.report.page import attribution, parts
from stepwatch.report.page.bands import PATH_TONES
from stepwatch.report.page.model import Breakdown, Cell, Figure, Page, Share, Table, Tone
from stepwatch.report.page.over_time import median_step_ns, plots, step_times
from stepwatch.report.page.run_timeline import run_timeline
from stepwatch.words import duration

_IDLE_TONES: tuple[Tone, ...] = ("host", "sync", "link", "gap", "rest")


def _breakdowns(summary: Summary, styles: parts.KernelStyles) -> list[Breakdown]:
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
        shares = [share(n, ns / steady.steps, PATH_TONES.get(n, "rest")) for n, ns in causes]
        found.append(Breakdown(phrases.path_title(summary), shares, phrases.on_the_path(steady)))
    return found + parts.kernel_breakdown(summary.table, styles)


def _per_step(summary: Summary) -> str:
    return "" if phrases.per(summary) == "trace" else f" per {summary.unit}"


def _figures(ranks: Sequence[Summary], summary: Summary) -> list[Figure]:
    found, steady, unit = [], summary.steady, summary.unit
    per_step = _per_step(summary)
    if summary.step_ns is not None:
        spread = ", ".join(
            f"p{p} {duration(ns)}" for p, ns in summary.percentiles.items() if p != 90
        )
        if summary.is_trace and (median := median_step_ns(summary)):
            spread = f"median {duration(median)}; "
        note = spread + phrases.steps(summary) if summary.is_trace else spread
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
    headings = ("Rank", "A step", "Own work", "Exposed comms", "Late", "Busy share")
    return Table("Ranks", headings, rows, None, phrases.OWN_WORK)


def run_page(ranks: Sequence[Summary], lead: Summary, process: str = "", whose: str = "") -> Page:
    """`lead` is the leading rank, with its timeline. `whose` names it, if it is one of several."""
    table, detail, devices = over_all([each.table for each in ranks]), lead.detail, []
    if detail and sum(map(len, detail.streams.values())) > (0 if lead.is_trace else 1):
        devices = [_devices(detail, "Over the whole trace." if lead.is_trace else "In one window.")]
    styles, whose = parts.KernelStyles(table), f"rank {lead.rank}" if len(ranks) > 1 else whose

    def of_the_lead(tables: Sequence[Table]) -> list[Table]:
        return [each._replace(title=f"{each.title}, {whose}") if whose else each for each in tables]

    kernels = parts.kernel_tables(table, styles)
    together = [
        each._replace(title=f"Kernels, all {len(ranks)} ranks together") for each in kernels
    ]
    return Page(
        job_verdict(ranks),
        phrases.subject(ranks, process),
        _figures(ranks, lead),
        _breakdowns(lead, styles),
        step_times(lead),
        run_timeline(lead, styles),
        [
            *([_ranks(ranks)] if len(ranks) > 1 else []),
            *of_the_lead(attribution.tables(lead)),
            *(together if len(ranks) > 1 else of_the_lead(kernels)),
            *of_the_lead(devices),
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
        whose=whose,
        per_step=_per_step(lead),
        no_timeline="The trace holds no slices."
        if lead.is_trace
        else "No launch was timed, or this is from a perf record, which keeps no timeline.",
    )
