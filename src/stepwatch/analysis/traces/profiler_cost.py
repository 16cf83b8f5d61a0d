"""An estimate of the host time that the profiler itself added to a trace."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray

from stepwatch.analysis.traces.graph import Graph, Link
from stepwatch.timeline.trace import Kind, Trace

# What torch.profiler costs for each slice that it records, where a traced launch call takes 6 µs.
_COST_NS = {Kind.HOST: 2_200, Kind.LABEL: 8_000, Kind.CALL: 300, Kind.FRAME: 400, Kind.STEP: 32_000}
_LAUNCH_COST_NS, _LAUNCH_CALL_NS = 5_500, 6_000
_SYNC_COST_NS = 14_000  # paid after it returns
_LARGEST_SHARE = 0.85
GRAPH_LAUNCH = re.compile("GraphLaunch")
GRAPH_LAUNCH_NS = 3_500  # with no profiler, whatever the graph's size


def added_shares(trace: Trace, graph: Graph) -> NDArray[np.float64]:
    """For each node, the profiler's share of the host's time since the moment before."""
    timeline, first = trace.timeline, len(graph.work)
    moments, rows = graph.nodes.start[first:], graph.nodes.extra["row"][first:]
    shares = np.zeros(len(graph.nodes))
    if len(moments) < 2 or trace.origin != "profiler":
        return shares
    cost, is_launching = np.zeros(len(moments) + 1), np.zeros(len(trace.tracks), bool)
    is_launching[timeline.track[rows]] = True
    for kind, each in _COST_NS.items():
        own = trace.rows(kind)
        starts = timeline.start[own[is_launching[timeline.track[own]]]]
        cost += each * np.bincount(moments.searchsorted(starts, "right"), minlength=len(cost))
    launches = np.unique(graph.launch[graph.launch >= 0]) - first
    calls = rows[launches]
    length = timeline.end[calls] - timeline.start[calls]
    is_graph = timeline.named(GRAPH_LAUNCH, calls)
    cost[launches[~is_graph] + 1] += _LAUNCH_COST_NS
    cost[np.unique(graph.edges.target[graph.edges.link == Link.SYNC]) - first + 1] += _SYNC_COST_NS
    if not is_graph.all():
        cost *= np.clip(np.percentile(length[~is_graph], 40) / _LAUNCH_CALL_NS, 0.6, 1.5)
    cost[launches[is_graph] + 1] += np.maximum(length[is_graph] - GRAPH_LAUNCH_NS, 0)
    shares[first + 1 :] = np.minimum(cost[1:-1] / np.maximum(np.diff(moments), 1), _LARGEST_SHARE)
    return shares
