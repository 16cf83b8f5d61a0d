"""An estimate of the host time that a profiler, or our own recording, added to a trace."""

from __future__ import annotations

import re

import numpy as np

from stepwatch.analysis.traces.graph import Graph, Link
from stepwatch.recording.timeline import Floats
from stepwatch.recording.trace import Kind, Trace

# What torch.profiler costs for each slice that it records, on a host of the usual speed.
_COST_NS = {Kind.HOST: 1_100, Kind.LABEL: 4_000, Kind.CALL: 150, Kind.FRAME: 300, Kind.STEP: 19_000}
_LAUNCH_COST_NS, _SYNC_COST_NS = 2_000, 8_000
# It also slows the code between the slices, whose caches it spoils.
_SHARE_NEARBY, _NEARBY_NS = 0.28, 150_000
_RECORDED_LAUNCH_NS, _RECORDED_CALL_NS, _RECORDED_SHARE_NEARBY = 3_000, 300, 0.1
_LARGEST_SHARE = 0.85
_USUAL_LAUNCH_CALL_NS, _USUAL_DRIVER_CALL_NS = 6_000, 4_500
GRAPH_LAUNCH = re.compile("GraphLaunch")
GRAPH_LAUNCH_NS = 3_500  # with no profiler, whatever the graph's size


def uses_graphs(trace: Trace, graph: Graph) -> bool:
    """Whether nearly all its work comes from graphs already."""
    calls = graph.work.call[graph.work.call >= 0]
    return bool(len(calls) and trace.timeline.named(GRAPH_LAUNCH, calls).mean() >= 0.8)


def host_slowness(trace: Trace, graph: Graph) -> float:
    """From how long its launch calls take, beside the usual."""
    calls = np.unique(graph.work.call[graph.work.call >= 0])
    calls = calls[~trace.timeline.named(GRAPH_LAUNCH, calls)]
    lengths = trace.timeline.end[calls] - trace.timeline.start[calls]
    usual = _USUAL_DRIVER_CALL_NS if trace.origin == "measured" else _USUAL_LAUNCH_CALL_NS
    own = np.percentile(lengths, 40) if len(calls) else 0
    return float(np.clip(own / usual, 0.6, 1.6)) if own > 1 else 1  # a moment, where none is timed


def added_shares(trace: Trace, graph: Graph) -> Floats:
    """For each node, the profiler's share of the host's time since the moment before."""
    timeline, first = trace.timeline, len(graph.work)
    moments, rows = graph.nodes.start[first:], graph.nodes.extra["row"][first:]
    shares = np.zeros(len(graph.nodes))
    if len(moments) < 2 or trace.origin == "simulated":
        return shares
    is_ours = trace.origin == "measured"
    cost, is_launching = np.zeros(len(moments) + 1), np.zeros(len(trace.tracks), bool)
    is_launching[timeline.track[rows]] = True
    for kind, each in ({Kind.CALL: _RECORDED_CALL_NS} if is_ours else _COST_NS).items():
        own = trace.rows(kind)
        starts = timeline.start[own[is_launching[timeline.track[own]]]]
        cost += each * np.bincount(moments.searchsorted(starts, "right"), minlength=len(cost))
    launches = np.unique(graph.launch[graph.launch >= 0]) - first
    calls = rows[launches]
    length = timeline.end[calls] - timeline.start[calls]
    is_graph = timeline.named(GRAPH_LAUNCH, calls)
    cost[launches[~is_graph] + 1] += _RECORDED_LAUNCH_NS if is_ours else _LAUNCH_COST_NS
    syncs = np.unique(graph.edges.target[graph.edges.link == Link.SYNC]) - first
    cost[syncs + 1] += 0 if is_ours else _SYNC_COST_NS
    cost *= host_slowness(trace, graph)
    cost[launches[is_graph] + 1] += np.maximum(length[is_graph] - GRAPH_LAUNCH_NS, 0)
    gaps = np.maximum(np.diff(moments), 1)
    nearby = _RECORDED_SHARE_NEARBY if is_ours else _SHARE_NEARBY
    added = cost[1:-1] + nearby * np.minimum(gaps, _NEARBY_NS)
    shares[first + 1 :] = np.minimum(added / gaps, _LARGEST_SHARE)
    return shares
