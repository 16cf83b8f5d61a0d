"""Why a device or a stream had nothing to run."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stepwatch.analysis.traces.graph import Graph, Link
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN


class Idle(NamedTuple):
    """Nanoseconds. Together they are the span less the busy time."""

    host: float  # the next work had not been launched, or had only just been
    sync: float  # likewise, but only because the host had been waiting for the device
    dependency: float  # it was launched, and waited for another stream
    gaps: float  # the ordinary pause between two queued activities
    unknown: float


def idle_time(graph: Graph, activities: Column, since: int | None = None) -> Idle:
    """Each gap among these activities is put down to what held back the one that ended it."""
    work = graph.work
    order = activities[np.argsort(work.start[activities], kind="stable")]
    free = np.maximum.accumulate(work.end[order])[:-1]
    gap = work.start[order[1:]] - (free if since is None else np.maximum(free, since))
    ending, gap = order[1:][gap > 0], gap[gap > 0]
    link = graph.link_into(ending)
    lag = np.append(graph.lag, 0)[graph.binding[ending]]
    unknown = np.where(link == UNKNOWN, gap, np.clip(lag, 0, gap) * graph.is_unexplained[ending])
    gap -= unknown
    late = link == Link.LAUNCH
    sync = _idle_after_syncs(graph, graph.launch[ending[late]], gap[late])
    return Idle(
        int(gap[late].sum()) - sync,
        sync,
        int(gap[link == Link.EVENT].sum()),
        int(gap[link == Link.STREAM].sum()),
        int(unknown.sum()),
    )


def _idle_after_syncs(graph: Graph, launches: Column, gaps: Column) -> int:
    """A host that had not waited would have been ahead by that long, and hidden as much idling."""
    returns = np.flatnonzero(graph.link_into(slice(None)) == Link.SYNC)
    waited = graph.nodes.start[returns] - graph.nodes.start[returns - 1]
    after = np.bincount(returns.searchsorted(launches), gaps, len(returns) + 1)[1:]
    return int(np.minimum(after, waited).sum())


class Waits(NamedTuple):
    """How long the host was blocked."""

    syncing: int
    for_room: int  # in a full launch queue


def waiting_time(graph: Graph, since: int, until: int) -> Waits:
    returns = graph.edges.target[graph.edges.link == Link.CALL]
    times = graph.nodes.start
    waited = times[returns].clip(since, until) - times[returns - 1].clip(since, until)
    for_room = int(waited[graph.link_into(returns) == Link.ROOM].sum())
    return Waits(int(waited.sum()) - for_room, for_room)
