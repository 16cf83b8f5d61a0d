"""The figures that only a timeline gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.traces.clocks import aligned
from stepwatch.analysis.traces.communication import Communication, communication
from stepwatch.analysis.traces.graph import Graph, build_graph
from stepwatch.analysis.traces.idle import Idle, Waits, idle_time, waiting_time
from stepwatch.analysis.traces.missing import empty_graphs
from stepwatch.analysis.traces.path import Path, trace_path
from stepwatch.analysis.traces.profiler_cost import uses_graphs
from stepwatch.analysis.traces.steps import WHOLE_TRACE, Steps, find_steps, marks_of, sizes_of
from stepwatch.recording.busy import busy_time
from stepwatch.recording.measurement import BY_MARKS
from stepwatch.recording.timeline import Column
from stepwatch.recording.totals import Kernel, Tally
from stepwatch.recording.trace import UNKNOWN, Kind, Trace

_DISTORTED = 0.05
_UNEVEN = 1.25


class Usage(NamedTuple):
    """Of a device or a stream. The span runs from its first activity's start to its last's end."""

    id: str
    label: str
    activities: int
    span_ns: int
    busy_ns: int
    idle: Idle


class Steady(NamedTuple):
    """The busiest device, from the end of the first step to the end of the last."""

    device: str
    since: int
    until: int
    steps: int
    busy_ns: int
    idle: Idle
    waits: Waits
    communication: Communication
    kernels: dict[Kernel, Tally]
    path: Path

    @property
    def length(self) -> int:
        return max(1, self.until - self.since)


@dataclass(frozen=True)
class Detail:
    origin: str
    sees_waits: bool
    slices: int
    began_ns: int  # on the clock that all ranks share
    devices: list[Usage]
    streams: dict[str, list[Usage]]  # by device
    communication: dict[str, Communication]  # by device
    kernels: dict[Kernel, Tally]
    steps: int  # 0 if none were found
    step_source: str | None
    step_ns: float | None
    step_ends: Column
    step_sizes: Column  # how many of the program's steps lie between two ends
    step_times: Column  # a step, for each of those
    steady: Steady | None
    skipped: dict[str, int]
    warnings: Sequence[str]
    clock_shift_ns: int = 0  # what was added to the device's times
    uses_graphs: bool = False
    lacks_work: bool = False


def _usage(id: str, label: str, graph: Graph, own: Column) -> Usage:
    start, end = graph.work.start[own], graph.work.end[own]
    span = int(end.max() - start.min())
    return Usage(id, label, len(own), span, busy_time(start, end), idle_time(graph, own))


def _kernels(trace: Trace, rows: Column) -> dict[Kernel, Tally]:
    timeline = trace.timeline
    is_transfer = timeline.extra["kind"][rows] == Kind.TRANSFER
    grid = timeline.extra["grid"][rows] if trace.grids else np.zeros(len(rows), np.int64)
    keys = (grid.astype(np.int64) << 33) | (timeline.name[rows].astype(np.int64) << 1) | is_transfer
    _, examples, group, counts = np.unique(keys, True, True, True)
    totals = np.zeros(len(counts), np.int64)
    np.add.at(totals, group, timeline.end[rows] - timeline.start[rows])
    return {
        Kernel(
            0,
            timeline.names[timeline.name[rows[at]]],
            trace.grids[grid[at]] if trace.grids else (),
            bool(is_transfer[at]),
        ): Tally(count, count, 0, total)
        for at, count, total in zip(
            examples.tolist(), counts.tolist(), totals.tolist(), strict=True
        )
    }


def _steady(trace: Trace, graph: Graph, steps: Steps, device: str, own: Column) -> Steady:
    work, order = graph.work, graph.work.in_launch_order
    ends, is_single = steps.reached(work.end[order]), len(steps.sizes) == 1
    counted = order[steps.firsts[0 if is_single else 1] : steps.firsts[-1]]
    since, until, at_the_edges = int(ends[0]), int(ends[-1]), 0
    if is_single:
        since, until = steps.begin(work.issued[order], work.start[order]), until + steps.margins[1]
        at_the_edges = max(0, int(work.start[own].min()) - since) + steps.margins[1]
    start, end = work.start[own].clip(since, until), work.end[own].clip(since, until)
    busy, idle = busy_time(start, end), idle_time(graph, own[work.start[own] <= until], since)
    idle = idle._replace(host=idle.host + min(at_the_edges, until - since - busy - sum(idle)))
    return Steady(
        device,
        since,
        until,
        int(steps.sizes[0 if is_single else 1 :].sum()),
        busy,
        idle._replace(unknown=idle.unknown + until - since - busy - sum(idle)),
        waiting_time(graph, since, until),
        communication(trace, work.row[own], since, until),
        _kernels(trace, work.row[counted]),
        trace_path(trace, graph, since, until),
    )


def _warnings(trace: Trace, graph: Graph, steady: Steady, steps: Steps, pace: float) -> list[str]:
    work, found = graph.work, []
    added = steady.path.profiler_ns / steady.length
    if added >= _DISTORTED and trace.origin == "profiler":
        stacks = (
            "; Python stacks are slow, so record without them"
            if len(trace.rows(Kind.FRAME))
            else ""
        )
        found.append(
            f"the profiler probably makes up about {added:.0%} of the critical path, so the loop "
            f"is less host-bound than it looks: stepwatch run gives its undisturbed time{stacks}"
        )
    unlaunched = int(((work.call == UNKNOWN) & ~work.is_early).sum())
    if trace.origin != "simulated" and unlaunched > len(work) / 20:
        found.append(
            f"{unlaunched:,} of {len(work):,} activities have no launch in the trace, so their "
            "idle time has no cause and their critical path is inferred from timing"
        )
    if (early := int(work.is_early.sum())) > len(work) / 20:
        found.append(
            f"the host ran ahead: the first {early:,} of {len(work):,} activities were launched "
            "before recording began"
        )
    if steps.layers:
        found.append(
            f"kernels repeat {steps.layers:,} times as a model's layers do, so that is not taken "
            "for a step: put a range called `step` round each pass"
        )
    if trace.origin == "measured":
        found.append(
            "this is one stretch of a run, in which recording slowed launches: the run's own "
            "report is the better verdict"
        )
    if pace > (1 + _DISTORTED) * (shown := steady.length / steady.steps):
        found.append(
            f"the host launches a step every {pace / 1e3:,.0f} µs, and the tables add up to "
            f"{shown / 1e3:,.0f} µs, since the device was catching up: they understate its idle "
            "time, so record later steps"
        )
    times = np.diff(steps.reached(work.end[work.in_launch_order])) / steps.sizes[1:]
    if len(times) > 2 and times.mean() > _UNEVEN * np.median(times):
        slowest = steps.sizes[: times.argmax() + 2].sum()
        found.append(
            f"most steps take about {np.median(times) / 1e3:,.0f} µs, and a few slow ones weigh on "
            f"these figures: step {slowest:,} takes {times.max() / 1e3:,.0f} µs"
        )
    if steps.source == BY_MARKS and steps.found == 1:
        found.append("one step may not be typical: record several")
    return found


def _without_work(trace: Trace) -> Detail:
    marks = marks_of(trace)
    times, sizes = trace.timeline.end[marks] - trace.timeline.start[marks], sizes_of(trace, marks)
    return Detail(
        *_facts(trace),
        devices=[],
        streams={},
        communication={},
        kernels={},
        steps=int(sizes.sum()),
        step_source=BY_MARKS if len(marks) else None,
        step_ns=float(times.sum() / sizes.sum()) if len(marks) else None,
        step_ends=trace.timeline.end[marks],
        step_sizes=sizes,
        step_times=times // sizes,
        steady=None,
        skipped=trace.skipped,
        warnings=trace.warnings,
    )


def _facts(trace: Trace) -> tuple[str, bool, int, int]:
    slices = len(trace.timeline)
    began = trace.epoch_ns + int(trace.timeline.start.min()) if slices else 0
    return trace.origin, trace.sees_waits, slices, began


def detail_of(trace: Trace) -> Detail:
    trace, work, shift_ns = aligned(trace)
    if (graphs := empty_graphs(trace, work)).empty:
        trace = replace(trace, warnings=[*trace.warnings, str(graphs)])
    if not len(work):
        return _without_work(trace)
    graph, steps, order = build_graph(trace, work), find_steps(trace, work), work.in_launch_order
    streams: dict[str, list[Usage]] = {}
    parts: dict[str, list[Column]] = {}
    labels = {}
    for track, own in work.streams.items():
        thread, device, label = trace.tracks[track]
        parts.setdefault(id := device or "", []).append(np.arange(own.start, own.stop))
        streams.setdefault(id, []).append(_usage(thread, thread, graph, parts[id][-1]))
        labels[id] = label
    by_device = {
        id: np.concatenate(parts[id]) for id in sorted(parts, key=lambda id: (len(id), id))
    }
    devices = [
        _usage(id, labels[id], graph, own)
        if len(streams[id]) > 1
        else streams[id][0]._replace(id=id, label=labels[id])
        for id, own in by_device.items()
    ]
    busiest = max(devices, key=lambda device: device.busy_ns).id
    steady = _steady(trace, graph, steps, busiest, by_device[busiest])
    issued, start, end = work.issued[order], work.start[order], work.end[order]
    has_steps, pace = steps.source != WHOLE_TRACE, steps.traced_ns(work)
    ends, sizes = (each[: len(each) * has_steps] for each in (steps.reached(end), steps.sizes))
    first, last = int(work.start.min()), int(work.end.max())
    return Detail(
        *_facts(trace),
        devices=devices,
        streams={id: streams[id] for id in by_device},
        communication={
            id: communication(trace, work.row[own], first, last) for id, own in by_device.items()
        },
        kernels=_kernels(trace, work.row),
        steps=steps.found * has_steps,
        step_source=steps.source if has_steps else None,
        step_ns=pace if has_steps else None,
        step_ends=ends,
        step_sizes=sizes,
        step_times=np.diff(ends, prepend=steps.begin(issued, start)) // sizes,
        steady=steady,
        skipped=trace.skipped,
        warnings=[*trace.warnings, *_warnings(trace, graph, steady, steps, pace)],
        clock_shift_ns=shift_ns,
        uses_graphs=uses_graphs(trace, graph),
        lacks_work=graphs.spoil_the_figures,
    )
