"""Rebuilds what waited for what: the host's calls, streams, events and syncs."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.traces.host_waits import HostWaits, host_waits
from stepwatch.analysis.traces.steps import QUEUED_NS, marks_of
from stepwatch.analysis.traces.stream_waits import StreamWaits, stream_waits
from stepwatch.analysis.traces.work import Work
from stepwatch.recording.timeline import Column, Mask, Timeline
from stepwatch.recording.trace import ASCEND_ENQUEUE, UNKNOWN, Trace


class Link(IntEnum):
    """Why one node comes after another."""

    HOST = 0  # the host's work between two calls
    CALL = 1  # the least that a call which waits takes
    LAUNCH = 2
    STREAM = 3
    EVENT = 4
    SYNC = 5
    ROOM = 6  # in a full launch queue


# The usual lag of each link, until the trace shows its own.
_USUAL_NS = np.array([0, 4_000, 8_000, 1_300, 2_500, 4_000, 4_000])
_UNEXPLAINED_NS, _TIGHT_NS = 8_000, 20_000


class Edges(NamedTuple):
    source: Column
    target: Column
    link: Column

    @staticmethod
    def of(source: Column, target: Column, link: Link | Column) -> Edges:
        links = np.broadcast_to(link, len(source)).astype(np.int8)
        return Edges(source.astype(np.int32), target.astype(np.int32), links)

    @staticmethod
    def joined(*parts: Edges) -> Edges:
        return Edges(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Graph:
    """The nodes are the activities of `work`, then the host's moments in order.

    A moment is the start of a call that launches or waits, or the return of one that waited. The
    extra columns are `row`, in the trace, and `held_by`. Each node starts at the latest, over its
    edges, of the source's end plus the lag. An activity that overlaps the one before it on its
    stream starts here when that ends.
    """

    work: Work
    nodes: Timeline
    edges: Edges
    lag: Column
    binding: Column  # for each node, the edge that decided its start, or UNKNOWN
    launch: Column  # for each activity, the moment of its launch, or UNKNOWN
    is_unexplained: Mask  # for each node: it started long after all that we know to hold it
    stream_waits: StreamWaits
    ignored_waits: int  # by threads that ran beside the main one

    def link_into(self, nodes: Column | slice) -> Column:
        return np.append(self.edges.link, np.int8(UNKNOWN))[self.binding[nodes]]


class _Host(NamedTuple):
    time: Column
    row: Column
    is_return: Mask
    calls: Column  # in the order of their rows
    begun: Column  # for each of those, its first moment
    returned: Column  # and its last, or UNKNOWN if it is not taken to wait


def _host(trace: Trace, work: Work, waits: HostWaits) -> _Host:
    """Threads take turns, as Python's do, so they make one line."""
    timeline = trace.timeline
    calls = np.unique(np.r_[work.call[work.call != UNKNOWN], waits.call])
    start, end, thread = timeline.start[calls], timeline.end[calls], timeline.track[calls]
    end[calls.searchsorted(waits.call)] = waits.until
    blocking = np.flatnonzero(np.isin(calls, waits.call))
    blocking = blocking[np.argsort(start[blocking], kind="stable")]
    if len(blocking):
        marked = np.intersect1d(timeline.track[marks_of(trace)[:1]], thread)
        main = marked[0] if len(marked) else np.bincount(thread).argmax()
        starts = np.sort(start)
        others = starts.searchsorted(end[blocking]) - starts.searchsorted(start[blocking], "right")
        blocking = blocking[(others <= 0) | (thread[blocking] == main)]
        reached = np.maximum.accumulate(end[blocking])
        blocking = blocking[np.r_[True, start[blocking][1:] >= reached[:-1]][: len(blocking)]]
    time, is_beside = start.copy(), np.zeros(len(calls), bool)
    if len(blocking):
        # A call made during another's wait is put just before it, so that it does not wait too.
        during = blocking[np.maximum(start[blocking].searchsorted(start) - 1, 0)]
        is_beside = (start > start[during]) & (start < end[during])
        time[is_beside] = start[during[is_beside]]
    rank = np.r_[np.where(is_beside, 1, 2), np.where(end[blocking] > start[blocking], 0, 4)]
    rank[blocking] = 3
    time = np.r_[time, end[blocking]]
    order = np.lexsort((rank, time))
    moment = np.empty(len(order), np.int32)
    moment[order] = len(work) + np.arange(len(order))
    returned = np.full(len(calls), UNKNOWN, np.int32)
    returned[blocking] = moment[len(calls) :]
    row = np.r_[calls, calls[blocking]][order]
    return _Host(time[order], row, order >= len(calls), calls, moment[: len(calls)], returned)


def _nodes(trace: Trace, work: Work, host: _Host) -> Timeline:
    start, end = np.r_[work.start, host.time], np.r_[work.end, host.time]
    for own in work.streams.values():
        np.maximum.accumulate(end[own], out=end[own])
        start[own][1:] = np.maximum(start[own][1:], end[own][:-1])
    timeline, row = trace.timeline, np.r_[work.row, host.row].astype(np.int32)
    track = np.r_[work.track, np.full(len(host.row), len(timeline.tracks), np.int32)]
    tracks = [*timeline.tracks, "host"]
    return Timeline(
        start, end, track, timeline.name[row], tracks, timeline.names, extra={"row": row}
    )


def _latest(nodes: Timeline, edges: Edges, lags: Column) -> tuple[Column, Column]:
    """For each node, when its edges would let it start, and the edge that says so."""
    times = nodes.end[edges.source] + lags[edges.link]
    ready = np.full(len(nodes), np.iinfo(np.int64).min)
    np.maximum.at(ready, edges.target, times)
    deciding = np.flatnonzero(times == ready[edges.target])
    binding = np.full(len(nodes), UNKNOWN, np.int32)
    binding[edges.target[deciding]] = deciding
    return ready, binding


def _from_timing(trace: Trace, work: Work, nodes: Timeline, edges: Edges) -> Edges:
    """A late start just after another stream's work ended was probably waiting for it."""
    is_launched = work.call != UNKNOWN
    ready = _latest(nodes, edges, 0 * _USUAL_NS)[0][: len(work)]
    ready = np.where(is_launched, np.maximum(ready, trace.timeline.end[work.call]), ready)
    late = np.flatnonzero(work.start > ready + _UNEXPLAINED_NS * is_launched)
    other = work.last_ended_by(work.start[late])
    fits = (other != UNKNOWN) & (work.track[other] != work.track[late])
    fits &= (nodes.end[other] > ready[late]) & (nodes.end[other] <= work.start[late])
    fits &= (work.start[other] < work.start[late]) & (work.issued[other] <= work.issued[late])
    fits &= ~is_launched[late] | (work.start[late] - work.end[other] < _TIGHT_NS)
    return Edges.of(other[fits], late[fits], Link.EVENT)


def _unseen_waits(work: Work, host: _Host) -> Edges:
    """With no record of waits, a launch on to an idle device is held by the work before it."""
    last = work.last_ended_by(host.time[1:])
    is_idle = work.in_flight(host.time[1:]) == 0
    fits = is_idle & (last != UNKNOWN) & (work.end[last] > host.time[:-1])
    fits &= work.issued[last] < host.time[1:]
    return Edges.of(last[fits], len(work) + 1 + np.flatnonzero(fits), Link.HOST)


def build_graph(trace: Trace, work: Work) -> Graph:
    waits, between = host_waits(trace, work), stream_waits(trace, work)
    host = _host(trace, work, waits)
    nodes, launched = _nodes(trace, work, host), np.flatnonzero(work.call != UNKNOWN)
    launch = np.full(len(work), UNKNOWN, np.int32)
    launch[launched] = host.begun[host.calls.searchsorted(work.call[launched])]
    returned = host.returned[host.calls.searchsorted(waits.call)]
    is_kept = (returned != UNKNOWN) & (waits.awaited != UNKNOWN)
    later, moments = np.flatnonzero(~work.is_first), np.arange(len(work) + 1, len(nodes))
    edges = Edges.joined(
        Edges.of(moments - 1, moments, np.where(host.is_return[1:], Link.CALL, Link.HOST)),
        Edges.of(launch[launched], launched, Link.LAUNCH),
        Edges.of(later - 1, later, Link.STREAM),
        Edges.of(between.pairs[:, 0], between.pairs[:, 1], Link.EVENT),
        Edges.of(
            waits.awaited[is_kept],
            returned[is_kept],
            np.where(waits.for_room[is_kept], Link.ROOM, Link.SYNC),
        ),
    )
    edges = Edges.joined(edges, _from_timing(trace, work, nodes, edges))
    if not trace.sees_waits:
        edges = Edges.joined(edges, _unseen_waits(work, host))
    slack = nodes.start[edges.target] - nodes.end[edges.source]
    usual = _USUAL_NS * bool(len(launched))
    decisive = _latest(nodes, edges, usual)[1]
    decisive = decisive[decisive != UNKNOWN]
    for each in set(Link) - {Link.HOST}:
        if len(launched) and len(own := slack[decisive[edges.link[decisive] == each]]) >= 3:
            usual[each] = np.median(own)
    binding = _latest(nodes, edges, usual)[1]
    lag, decisive = np.minimum(slack, usual[edges.link]), binding[binding != UNKNOWN]
    lag[decisive] = slack[decisive]
    nodes.extra["held_by"] = np.append(edges.source, np.int32(UNKNOWN))[binding]
    ignored = len(np.unique(waits.call[(returned == UNKNOWN) & (waits.awaited != UNKNOWN)]))
    graph = Graph(
        work, nodes, edges, lag, binding, launch, np.zeros(len(nodes), bool), between, ignored
    )
    link, delay = (
        graph.link_into(activities := slice(len(work))),
        np.append(lag, 0)[binding[activities]],
    )
    is_odd = np.isin(link, (Link.STREAM, Link.EVENT)) & (delay > _TIGHT_NS)
    # A launch call can itself be slow, and that is the host's time.
    is_late = (link == Link.LAUNCH) & (work.start - trace.timeline.end[work.call] > QUEUED_NS)
    # On Ascend the launch is only a note to another thread of the host, which may be behind.
    is_late[launched] &= ~trace.timeline.named(ASCEND_ENQUEUE, work.call[launched])
    graph.is_unexplained[activities] = is_odd | (is_late & trace.sees_waits)
    return graph
