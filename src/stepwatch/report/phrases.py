"""Phrases about a run that the terminal, the page and a job's summary share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from stepwatch.analysis.names import abridged_apart, brief, shortened
from stepwatch.analysis.ranks import leading_rank
from stepwatch.analysis.summary import HOST_WORK, WAIT, Summary
from stepwatch.analysis.traces.detail import Detail, Steady, Usage
from stepwatch.recording.measurement import BY_MARKS, BY_THE_CLOCK, START_UP, Apart, Pacing
from stepwatch.recording.signals import NOUNS
from stepwatch.words import counted, duration

OWN_WORK = (
    "A rank's own work is its step less exposed communication, where it waits for the others."
)
_MOST_NAMES, _MOST_STREAMS = 3, 16


def steps(summary: Summary) -> str:
    count = counted(summary.steps, summary.unit)
    if not summary.steps:
        return "no steps found"
    return f"{count}, {'from' if summary.step_source == BY_MARKS else 'each'} {summary.step_source}"


def subject(ranks: Sequence[Summary], process: str = "") -> str:
    summary = leading_rank(ranks)
    if summary.is_trace:
        slices = counted(sum(each.detail.slices for each in ranks if each.detail), "slice")
        whose = Path(summary.file).name if len(ranks) == 1 else f"{len(ranks)} ranks"
        pace = f": {duration(summary.step_ns)} per step" if summary.step_ns else ""
        return f"{whose}, {slices}, {steps(summary)}{pace}{_mfu(summary)}"
    run, process = duration(summary.wall_ns), process if len(ranks) == 1 else f"{len(ranks)} ranks"
    if summary.step_source != BY_THE_CLOCK:
        about = "" if summary.steps_exact else "about "
        run = f"{about}{counted(summary.steps, _noun(summary))} in {run}"
    if 0 < summary.batches < summary.steps:
        run += f" ({counted(summary.batches, 'batch', 'batches')})"
    where = f"{summary.device.name} ({summary.device.backend}{process and ', '}{process})"
    has_pace = summary.total and summary.step_source != BY_THE_CLOCK
    pace = f": {duration(summary.total)} per {summary.unit}" if has_pace else ""
    return f"{run} on {where}{pace}{_mfu(summary)}"


def _noun(summary: Summary) -> str:
    is_named = summary.step_source in NOUNS.values() and summary.unit == "step"
    return summary.step_source.partition(" ")[2] if is_named else summary.unit


def _mfu(summary: Summary) -> str:
    found = summary.attribution
    if found.mfu is None:
        return ""
    share = f"{found.mfu:.1%}" if found.mfu >= 0.001 else "under 0.1%"
    return f", {share} of its {found.precision} peak (MFU)"


def apart(summary: Summary) -> str:
    def part(each: Apart) -> str:
        is_listed = 0 < len(each.steps) == each.times <= _MOST_NAMES and each.kind != START_UP
        places = f"{summary.unit}{'s' if each.times > 1 else ''} {', '.join(map(str, each.steps))}"
        when = places if is_listed else f"{each.times:,} times" if each.times > 1 else ""
        return f"{each.kind} {duration(each.ns)}{when and f' ({when})'}"

    parts = [part(each) for each in summary.apart if each.ns]
    return f"Kept apart from the steady {summary.unit}s: {', '.join(parts)}." if parts else ""


def per(summary: Summary) -> str:
    """What its times are for."""
    return "trace" if summary.is_trace and not summary.steps else summary.unit


def host_parts(summary: Summary) -> list[tuple[str, float]]:
    """None where waits cannot be told from work."""
    if summary.is_trace and not (summary.detail and summary.detail.sees_waits and summary.steady):
        return []
    return [(HOST_WORK, summary.host), (WAIT, summary.wait), *summary.phases.items()]


def idle_parts(summary: Summary) -> list[tuple[str, float]]:
    is_blind = summary.is_trace and summary.detail and not summary.detail.sees_waits
    host = "the host was late or waiting" if is_blind else "the host was late"
    causes = (host, "after a sync", "a dependency", "gaps between kernels", "cause unknown")
    return [(f"idle: {cause}", ns) for cause, ns in zip(causes, summary.idle or (), strict=False)]


def path_title(summary: Summary) -> str:
    if summary.is_trace or not summary.steady:
        return "Critical path"
    has_steps = summary.detail and summary.detail.steps and summary.log
    of_steps = f" of {counted(summary.steady.steps, summary.unit)}" if has_steps else ""
    return f"Critical path, in a window{of_steps}"


def _pacing(summary: Summary, pacing: Pacing) -> str:
    delays = [
        *((f"p{p}", ns) for p, ns in summary.delays.items()),
        ("worst", pacing.worst_delay_ns),
    ]
    target = "" if pacing.target_ns is None else f" (target {pacing.target_ns / 1e6:g} ms)"
    return (
        f"delay to other work: {', '.join(f'{name} {duration(ns)}' for name, ns in delays)}{target}"
        f"; mean batch {summary.steps / summary.batches:,.1f}"
        + (", from a graph" if pacing.graph else "")
    )


def footnotes(summary: Summary) -> list[str]:
    lines, unit = list[str](), summary.unit
    by_line = summary.attribution.method if summary.attribution.lines else ""
    lines += [f"lines are from {by_line}"] if by_line else []
    if summary.is_trace:
        return lines
    if summary.percentiles:
        figures = ", ".join(f"p{p} {duration(ns)}" for p, ns in summary.percentiles.items())
        if slowest := summary.slowest:
            figures += f", slowest {duration(slowest.ns)}"
            figures += f" ({unit} {slowest.number:,})" if slowest.number else ""
        averaged = "" if summary.single_steps else f" (of means over runs of {unit}s)"
        if summary.gpu and summary.percentiles[50] < summary.gpu / 2:
            averaged += " on the host, which runs ahead of the GPU"
        lines.append(f"{unit} time: {figures}{averaged}")
    if summary.pacing and summary.batches and summary.device.backend != "cpu":
        lines.append(_pacing(summary, summary.pacing))
    if summary.warmup_steps:
        warmup = f"{counted(summary.warmup_steps, unit)} in {duration(summary.warmup_ns)}"
        warmup += " with our first window" if summary.warmup_holds_window else ""
        lines.append(f"warm-up: {warmup}, left out of the times per {unit}")
    elif summary.percentiles:
        lines.append("warm-up: none seen")
    is_found = summary.step_source not in (BY_MARKS, BY_THE_CLOCK)
    found = f"; a {unit} is {summary.step_source}" if is_found else ""
    lines.append(f"method: {summary.method}{found}")
    attached = "; the profiler is still attached" if summary.still_attached else ""
    attached += ", until a second after the loop" if attached and summary.pacing else ""
    return [*lines, f"overhead of measuring: {summary.overhead:.2%}{attached}"]


def usage_lines(detail: Detail, device: Usage) -> list[tuple[str, Usage]]:
    streams = detail.streams[device.id]
    is_explained = detail.steady and detail.steady.device == device.id
    if sum(map(len, detail.streams.values())) > _MOST_STREAMS and not is_explained:
        streams = []
    return [(device.label, device), *((f"  {s.label}", s) for s in streams if len(streams) > 1)]


def critical_path(summary: Summary) -> list[str]:
    if not (steady := summary.steady):
        return summary.stored_path.splitlines()
    shares = ((name, ns / steady.length) for name, ns in steady.path.causes.items())
    path = ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.005)
    return list(
        filter(
            None,
            [
                path and f"{path_title(summary)}: {path}.",
                on_the_path(steady),
                communication(steady),
            ],
        )
    )


def on_the_path(steady: Steady) -> str:
    work = [(shortened(n, from_a_file=True), ns) for n, ns in steady.path.work.items()]
    short = abridged_apart(name for name, _ in work)
    times = [
        *((short[n], ns) for n, ns in work),
        *((f"{brief(n)} on the host", ns) for n, ns in steady.path.operators.items()),
    ]
    slowest = [(name, ns / steady.length) for name, ns in sorted(times, key=lambda each: -each[1])]
    names = [f"{name} {share:.0%}" for name, share in slowest[:_MOST_NAMES] if share >= 0.01]
    return f"Slowest on it: {', '.join(names)}." if names else ""


def communication(steady: Steady) -> str:
    busy, overlapped = steady.communication
    if not busy:
        return ""
    time = duration(busy / steady.steps)
    return f"Communication takes {time}, and {overlapped / busy:.0%} of it overlaps compute."


def skipped_events(ranks: Sequence[Summary]) -> dict[str, int]:
    return dict(sum((Counter(each.detail.skipped) for each in ranks if each.detail), Counter()))


def skipped(ranks: Sequence[Summary]) -> list[str]:
    return [f"events {why}: {count:,}" for why, count in skipped_events(ranks).items()]


def warnings(ranks: Sequence[Summary]) -> list[str]:
    if len(ranks) == 1:
        return list(ranks[0].warnings)
    whose: dict[str, list[str]] = {}
    for each in ranks:
        for warning in each.warnings:
            whose.setdefault(warning, []).append(str(each.rank))
    return [
        f"{'ranks' if len(own) > 1 else 'rank'} {', '.join(own)}: {warning}"
        for warning, own in whose.items()
    ]
