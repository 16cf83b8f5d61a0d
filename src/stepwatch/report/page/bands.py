"""The lanes that are worked out from a run's trace: its critical path and its steps."""

from __future__ import annotations

import re

import numpy as np

from stepwatch.analysis.critical_path import critical_path
from stepwatch.analysis.traces.communication import collectives_on_the_host, is_communication
from stepwatch.analysis.traces.detail import Detail, Steady
from stepwatch.analysis.traces.graph import Link, build_graph
from stepwatch.analysis.traces.path import HOST, KERNELS, UNEXPLAINED
from stepwatch.analysis.traces.steps import QUEUED_NS, find_steps, mark_name, marks_of
from stepwatch.analysis.traces.work import work_of
from stepwatch.recording.busy import covered_before
from stepwatch.recording.measurement import BY_MARKS
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN, Kind, Trace
from stepwatch.report.page.model import Tone
from stepwatch.report.page.timeline_model import Band, Label

PATH_TONES: dict[str, Tone | int] = {KERNELS: "device", HOST: "host", "sync": "sync"}
PATH_TONES |= {"communication": "link", "gaps": "gap", "transfers": 5, "launch latency": 7}
_DELAYS = {
    Link.HOST: (HOST, "The GPU's next work had not been launched yet."),
    Link.CALL: (HOST, "The host was inside a call to the driver."),
    Link.LAUNCH: ("launch latency", "From a launch to the start of its work."),
    Link.STREAM: ("gaps", "The pause between two activities of one stream."),
    Link.EVENT: ("gaps", "The pause after the work that this stream waited for."),
    Link.SYNC: ("sync", "From the end of the work to the return of the wait for it."),
    Link.ROOM: (HOST, "The host waited for room in the launch queue."),
}
_NO_CAUSE = UNEXPLAINED, "Nothing in the trace says what held this up."
_BEFORE = "before the first launch", "The figures leave this out."
_AFTER = "after the last work", "The figures leave this out."
_NUMBERED_MARK = re.compile(r"(?:ProfilerStep ?#|step |steps \d+ to )?(\d{1,12})")
_STEP_REMARK = "From the end of the step before to the end of this one's work on the GPU."


def path_band(trace: Trace, steady: Steady) -> Band:
    """With no holes, and in the words and colours of the page's breakdown of it."""
    graph, labels = build_graph(trace, work_of(trace)), list[Label]()

    def number_of(cause: str, remark: str = "") -> int:
        labels.append(Label(cause, PATH_TONES.get(cause, "rest"), remark=remark))
        return len(labels) - 1

    path, nodes = critical_path(graph.nodes), graph.nodes
    rows, no_cause = nodes.extra["row"][path], number_of(*_NO_CAUSE)
    delays = np.array([*(number_of(*_DELAYS.get(link, _NO_CAUSE)) for link in Link), no_cause])
    before = np.where(graph.is_unexplained[path], no_cause, delays[graph.link_into(path)])
    running = np.select(
        [is_communication(trace, rows), trace.timeline.extra["kind"][rows] == Kind.TRANSFER],
        [number_of("communication"), number_of("transfers")],
        number_of(KERNELS),
    )
    is_from_the_host = path[0] >= len(graph.work)
    before[0] = after = number_of(HOST, "The host's own work.") if is_from_the_host else no_cause
    times = np.maximum.accumulate(np.c_[nodes.start[path], nodes.end[path]].ravel())
    edges = np.r_[min(steady.since, times[0]), times, max(steady.until, times[-1])]
    edges = np.r_[trace.timeline.start.min(), edges, trace.timeline.end.max()]
    label = np.r_[number_of(*_BEFORE), np.c_[before, running].ravel(), after, number_of(*_AFTER)]
    row = np.r_[UNKNOWN, np.c_[np.full(len(path), UNKNOWN), rows].ravel(), UNKNOWN, UNKNOWN]
    band = Band(edges[:-1], edges[1:], label, labels, row)
    waiting = number_of("communication", "The host waited for a collective that it runs itself.")
    return _joined(_with_collectives(band, trace, int(delays[Link.HOST]), waiting))


def _with_collectives(band: Band, trace: Trace, host: int, waiting: int) -> Band:
    """Relabels the parts of the host's long pauses in which gloo or MPI was at work."""
    collectives = collectives_on_the_host(trace)
    is_pause = (band.label == host) & (band.end - band.start > QUEUED_NS)
    cuts = np.concatenate(collectives)
    cuts = cuts[is_pause[band.start.searchsorted(cuts, "right") - 1]]
    edges = np.unique(np.r_[band.start, band.end[-1], cuts])
    own = band.start.searchsorted(edges[:-1], "right") - 1
    is_waiting = is_pause[own] & (np.diff(covered_before(*collectives, edges)) > 0)
    label = np.where(is_waiting, waiting, band.label[own])
    return Band(edges[:-1], edges[1:], label, band.labels, band.row[own])


def _joined(band: Band) -> Band:
    """Delays of one kind that follow each other, as between the host's calls, make one."""
    own = np.flatnonzero(band.end > band.start)
    label, row = band.label[own], band.row[own]
    firsts = np.flatnonzero((np.diff(label, prepend=UNKNOWN) != 0) | (row != UNKNOWN))
    start = band.start[own[firsts]]
    end = np.r_[start[1:], band.end[own[-1:]]]
    return Band(start, end, label[firsts], band.labels, row[firsts])


def step_edges(trace: Trace, detail: Detail) -> Column:
    """Step i has the numbers after `edges[i]`, up to `edges[i + 1]`: its marks' own, if it can."""
    edges, marks = np.cumsum(np.r_[0, detail.step_sizes]), marks_of(trace)
    if detail.step_source != BY_MARKS or not len(marks):
        return edges
    if detail.steady:  # marks that launched nothing are no steps of their own
        work = work_of(trace)
        launches = work.issued[work.in_launch_order][find_steps(trace, work).firsts[:-1]]
        marks = marks[trace.timeline.start[marks].searchsorted(launches, "right") - 1]
    names = (trace.timeline.names[name] for name in trace.timeline.name[marks].tolist())
    numbers = np.array([int(each[1]) for each in map(_NUMBERED_MARK.fullmatch, names) if each])
    is_in_step = len(numbers) == len(edges) - 1 and len(set(numbers - edges[1:])) == 1
    return edges + (numbers[0] - edges[1]) if is_in_step else edges


def step_band(detail: Detail, edges: Column) -> Band:
    """The steps as the chart times them."""
    ends, count = detail.step_ends, len(detail.step_ends)
    starts = np.r_[ends[:1] - detail.step_times[:1] * detail.step_sizes[:1], ends[:-1]]
    names = map(mark_name, edges[:-1].tolist(), edges[1:].tolist())
    labels = [Label(name, "label", remark=_STEP_REMARK) for name in names]
    return Band(starts, ends, np.arange(count), labels, np.full(count, UNKNOWN))
