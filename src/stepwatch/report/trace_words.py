"""Phrases about a trace that the terminal and the page share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from stepwatch.analysis.names import shortened
from stepwatch.analysis.traces.summary import Steady, TraceSummary, Usage
from stepwatch.recording.measurement import BY_MARKS
from stepwatch.words import counted, duration

OWN_WORK = (
    "A rank's own work is its step less exposed communication, where it waits for the others."
)
_MOST_NAMES, _MOST_STREAMS = 3, 16


def steps(summary: TraceSummary) -> str:
    count = counted(summary.steps, "step")
    if not summary.steps:
        return "no steps found"
    return f"{count}, {'from' if summary.step_source == BY_MARKS else 'each'} {summary.step_source}"


def subject(ranks: Sequence[TraceSummary]) -> str:
    slices = counted(sum(each.slices for each in ranks), "slice")
    return f"{Path(ranks[0].file).name if len(ranks) == 1 else f'{len(ranks)} ranks'}, {slices}"


def breakdown_title(summary: TraceSummary) -> str:
    label = next(
        d.label for d in summary.devices if summary.steady and d.id == summary.steady.device
    )
    return f"{'A step' if summary.steps else 'The trace'} on {label}"


def idle_labels(summary: TraceSummary) -> tuple[str, ...]:
    host = "the host was late" if summary.sees_waits else "the host was late or waiting"
    causes = (host, "after a sync", "a dependency", "gaps between kernels", "cause unknown")
    return tuple(f"idle: {cause}" for cause in causes)


def usage_lines(summary: TraceSummary, device: Usage) -> list[tuple[str, Usage]]:
    streams = summary.streams[device.id]
    is_explained = summary.steady and summary.steady.device == device.id
    if sum(map(len, summary.streams.values())) > _MOST_STREAMS and not is_explained:
        streams = []
    return [(device.label, device), *((f"  {s.label}", s) for s in streams if len(streams) > 1)]


def on_the_path(steady: Steady) -> str:
    times = [
        *steady.path.work.items(),
        *((f"{n} on the host", ns) for n, ns in steady.path.operators.items()),
    ]
    slowest = [(name, ns / steady.length) for name, ns in sorted(times, key=lambda each: -each[1])]
    names = [
        f"{shortened(name, True)} {share:.0%}"
        for name, share in slowest[:_MOST_NAMES]
        if share >= 0.01
    ]
    return f"Slowest on it: {', '.join(names)}." if names else ""


def communication(steady: Steady) -> str:
    busy, overlapped = steady.communication
    if not busy:
        return ""
    time = duration(busy / steady.steps)
    return f"Communication takes {time}, and {overlapped / busy:.0%} of it overlaps compute."


def skipped_events(ranks: Sequence[TraceSummary]) -> dict[str, int]:
    return dict(sum((Counter(each.skipped) for each in ranks), Counter()))


def skipped(ranks: Sequence[TraceSummary]) -> list[str]:
    return [f"events {why}: {count:,}" for why, count in skipped_events(ranks).items()]


def warnings(ranks: Sequence[TraceSummary]) -> list[str]:
    if len(ranks) == 1:
        return [*ranks[0].job_warnings, *ranks[0].warnings]
    whose: dict[str, list[str]] = {}
    for each in ranks:
        for warning in each.warnings:
            whose.setdefault(warning, []).append(str(each.rank))
    return [*ranks[0].job_warnings] + [
        f"{'ranks' if len(own) > 1 else 'rank'} {', '.join(own)}: {warning}"
        for warning, own in whose.items()
    ]
