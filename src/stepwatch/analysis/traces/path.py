"""What a trace's critical path is made of."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.critical_path import critical_path
from stepwatch.analysis.traces.communication import collectives_on_the_host, is_communication
from stepwatch.analysis.traces.graph import Graph, Link
from stepwatch.analysis.traces.profiler_cost import added_shares
from stepwatch.analysis.traces.steps import QUEUED_NS
from stepwatch.recording.busy import covered_before, union
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import Kind, Trace

KERNELS, HOST, UNEXPLAINED = "kernels", "host", "unexplained"
LOADER = re.compile("DataLoader")
_CAUSES = {
    Link.HOST: HOST,
    Link.CALL: HOST,
    Link.LAUNCH: "launch latency",
    Link.STREAM: "gaps",
    Link.EVENT: "gaps",
    Link.SYNC: "sync",
    Link.ROOM: HOST,
}


class Path(NamedTuple):
    """Nanoseconds inside a window, largest first. The causes add up to its length."""

    causes: dict[str, int]
    work: dict[str, int]  # by the name of a kernel or transfer
    operators: dict[str, int]  # the host's part, by the outermost operator that was running
    profiler_ns: int  # how much of that part the profiler probably added
    rows: Column  # in the trace, over its whole length
    host_spans: tuple[Column, Column]


def _ranked(times: Counter[str]) -> dict[str, int]:
    return {name: ns for name, ns in times.most_common() if ns > 0}


def _by_name(trace: Trace, rows: Column, times: Column) -> dict[str, int]:
    totals = np.bincount(trace.timeline.name[rows], times)
    names = trace.timeline.names
    return _ranked(Counter({names[i]: int(totals[i]) for i in np.flatnonzero(totals).tolist()}))


def operators_of(trace: Trace, calls: Column) -> Column:
    """The outermost operators on the threads of these calls. A data loader counts as one."""
    timeline, labels = trace.timeline, trace.rows(Kind.LABEL)
    rows = np.r_[trace.rows(Kind.HOST), labels[timeline.named(LOADER, labels)], calls]
    rows = rows[np.isin(timeline.track[rows], np.unique(timeline.track[calls]))]
    rows = rows[np.lexsort((-timeline.end[rows], timeline.start[rows]))]
    reached = np.maximum.accumulate(timeline.end[rows])
    return np.asarray(rows[np.r_[True, reached[1:] > reached[:-1]][: len(rows)]])


def trace_path(trace: Trace, graph: Graph, since: int, until: int) -> Path:
    path, nodes = critical_path(graph.nodes), graph.nodes
    times = np.maximum.accumulate(np.c_[nodes.start[path], nodes.end[path]].ravel())
    parts = np.diff(np.clip(times, since, until), prepend=since)
    before, running = parts[::2], parts[1::2]
    rows, link = nodes.extra["row"][path], graph.link_into(path)
    is_odd = graph.is_unexplained[path]
    causes: Counter[str] = Counter()
    for each, cause in _CAUSES.items():
        causes[cause] += int(before[(link == each) & ~is_odd].sum())
    is_transfer = trace.timeline.extra["kind"][rows] == Kind.TRANSFER
    communicates = is_communication(trace, rows)
    causes["communication"] = int(running[communicates].sum())
    causes["transfers"] = int(running[is_transfer & ~communicates].sum())
    causes[KERNELS] = int(running[~is_transfer & ~communicates].sum())
    # A path that starts on the host leaves out only what the host did before and after it.
    causes[HOST if path[0] >= len(graph.work) else UNEXPLAINED] += (
        until - since - causes.total() - int(before[is_odd].sum())
    )
    causes[UNEXPLAINED] += int(before[is_odd].sum())
    on_host = np.flatnonzero(link == Link.HOST)
    spans = union(times[2 * on_host - 1], times[2 * on_host])
    # The host is still for long only if it waits.
    pauses = on_host[before[on_host] > QUEUED_NS]
    edges = (times[2 * pauses - 1].clip(since, until), times[2 * pauses].clip(since, until))
    first, last = (covered_before(*collectives_on_the_host(trace), each) for each in edges)
    causes["communication"] += (in_collectives := int((last - first).sum()))
    causes[HOST] -= in_collectives
    operators = operators_of(trace, nodes.extra["row"][len(graph.work) :])
    ends = np.clip(trace.timeline.end[operators], since, until)
    starts = np.clip(trace.timeline.start[operators], np.r_[since, ends[:-1]][: len(ends)], ends)
    return Path(
        _ranked(causes),
        _by_name(trace, rows, running),
        _by_name(trace, operators, covered_before(*spans, ends) - covered_before(*spans, starts)),
        int(before[on_host] @ added_shares(trace, graph)[path[on_host]]),
        rows,
        spans,
    )
