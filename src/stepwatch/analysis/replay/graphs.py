"""A loop whose launches are replayed from CUDA graphs: one for each stretch between syncs."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.replay.changes import readbacks
from stepwatch.analysis.replay.plan import CUT, Plan
from stepwatch.analysis.traces.graph import Edges, Link
from stepwatch.analysis.traces.path import LOADER, operators_of
from stepwatch.analysis.traces.profiler_cost import GRAPH_LAUNCH_NS, host_slowness
from stepwatch.recording.busy import covered_before, union
from stepwatch.recording.timeline import Column, Floats, Mask
from stepwatch.recording.trace import UNKNOWN, Kind, Trace

_QUIET_NS = 100_000
_OUR_OWN_PAUSE_NS = 1_000_000  # adding up a round of marks takes less
_LONG_KERNEL_NS, _SHORTEST_NODE_NS = 3_500, 900


class GraphCosts(NamedTuple):
    """Nanoseconds, with no profiler, on an H100 or H200 with a host of the usual speed."""

    timestamps: float = 110  # what being traced adds to each activity
    drain: float = 280  # after a long kernel, before the next node. Less after a short one
    event: float = 400
    between_graphs: float = 1_500
    launch: float = GRAPH_LAUNCH_NS  # the host's time
    latency: float = 7_500  # from then until an idle device starts
    wake: float = 3_500  # from the end of the work until the host goes on


SLOWER_COSTS = GraphCosts(0, 450, 900, 1_800, 4_000, 9_500, 4_500)


def costs_seen_in(plan: Plan) -> tuple[GraphCosts, GraphCosts]:
    """Where no graph was ever timed, each costs what a launch does there. Also a slower guess."""

    def usual(link: Link) -> float:
        binding = plan.graph.binding[plan.graph.link_into(slice(None)) == link]
        return float(np.percentile(plan.lag[binding], 25)) if len(binding) else 0

    gap, launch, latency, wake = map(usual, (Link.STREAM, Link.HOST, Link.LAUNCH, Link.SYNC))
    costs = GraphCosts(0, gap, gap, gap, launch, latency, wake)
    return costs, GraphCosts(*(1.5 * each for each in costs))


def _segments(trace: Trace, plan: Plan) -> Column:
    """For each node that launches or is launched into a graph, that graph's number."""
    graph, edges = plan.graph, plan.edges
    is_member = graph.launch != UNKNOWN
    is_member[readbacks(trace, graph)] = False
    begins = np.zeros(len(graph.nodes), bool)
    begins[edges.target[(edges.link == Link.SYNC) & (plan.lag != CUT)]] = True
    firsts = graph.launch[
        graph.work.in_launch_order[plan.steps.firsts[plan.steps.firsts < len(is_member)]]
    ]
    begins[firsts[firsts != UNKNOWN]] = True
    segment, launches = np.full(len(begins), UNKNOWN), graph.launch[is_member]
    segment[np.flatnonzero(is_member)] = segment[launches] = np.cumsum(begins)[launches]
    return segment


def _own_work(trace: Trace, plan: Plan, outside: Mask, inside: Mask) -> Floats:
    """For each edge between graphs, the host's time that is not spent on getting to a launch.

    That is a data loader, a long run of operators that launch nothing, or a stretch
    in which no slice begins or ends that is far longer than
    any that steps have among the launches.
    """
    timeline, nodes, edges = trace.timeline, plan.graph.nodes, plan.edges
    rows = trace.rows(Kind.HOST, Kind.CALL, Kind.LABEL, Kind.STEP)
    threads = np.unique(timeline.track[nodes.extra["row"][len(plan.graph.work) :]])
    rows = rows[np.isin(timeline.track[rows], threads)]
    timestamps = np.unique(np.r_[timeline.start[rows], timeline.end[rows]])
    among = union(nodes.start[edges.source[inside]], nodes.start[edges.target[inside]])
    usual = np.sort(np.r_[0, np.diff(covered_before(*among, timestamps))])[-len(plan.steps.sizes) :]
    longest = max(_QUIET_NS * host_slowness(trace, plan.graph), 3 * usual[0])
    quiet, loaders = (
        np.flatnonzero(np.diff(timestamps) > longest),
        rows[timeline.named(LOADER, rows)],
    )
    spans = union(
        np.r_[timestamps[quiet], timeline.start[loaders]],
        np.r_[timestamps[quiet + 1], timeline.end[loaders]],
    )
    own = np.zeros(len(plan.lag))
    since, until = nodes.start[edges.source[outside]], nodes.start[edges.target[outside]]
    own[outside] = covered_before(*spans, until) - covered_before(*spans, since)
    operators, issued = (
        operators_of(trace, nodes.extra["row"][len(plan.graph.work) :]),
        nodes.start[len(plan.graph.work) :],
    )
    starts, ends = timeline.start[operators], timeline.end[operators]
    launches_nothing = issued.searchsorted(starts) == issued.searchsorted(ends, "right")
    spans = union(
        np.r_[spans[0], starts[launches_nothing]], np.r_[spans[1], ends[launches_nothing]]
    )
    with_operators = covered_before(*spans, until) - covered_before(*spans, since)
    own[outside] = np.where(with_operators > 2 * longest, with_operators, own[outside])
    own = np.minimum(own, np.maximum(plan.lag, 0))
    is_habit = 2 * np.count_nonzero(own) >= len(plan.steps.sizes) - 1
    if trace.origin == "measured" and not is_habit:
        own[own < _OUR_OWN_PAUSE_NS] = 0
    return own * (is_habit or own.sum() > 0.1 * np.ptp(nodes.start))


def _one_after_another(plan: Plan, segment: Column) -> Edges:
    """A graph starts when all of the last has ended, whatever streams it was captured from."""
    work, pairs = plan.graph.work, []
    members = np.flatnonzero(segment[: len(work)] != UNKNOWN)
    fronts: dict[int, list[tuple[int, int]]] = {}
    if len(work.streams) > 1 and len(members):
        is_new = (np.diff(segment[members]) != 0) | (np.diff(work.track[members]) != 0)
        firsts, lasts = members[np.r_[True, is_new]], members[np.r_[is_new, True]]
        for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
            fronts.setdefault(int(segment[first]), []).append((first, last))
    for one, following in pairwise(sorted(fronts)):
        pairs += [(last, first) for _, last in fronts[one] for first, _ in fronts[following]]
    source, target = np.array(pairs, int).reshape(-1, 2).T
    is_forward = work.issued[source] < work.issued[target]
    return Edges.of(source[is_forward], target[is_forward], Link.STREAM)


def as_graphs(trace: Trace, plan: Plan, costs: GraphCosts, kept: Floats) -> tuple[Plan, float]:
    """Also the share of the trace that stays the host's: at least `kept`, on each edge."""
    segment, activities = _segments(trace, plan), len(plan.graph.work)
    plan = plan.with_edges(_one_after_another(plan, segment))
    source, target, link = plan.edges
    moments = segment[activities:]
    passed = np.maximum.accumulate(moments)
    ahead = np.minimum.accumulate(np.where(moments == UNKNOWN, len(segment), moments)[::-1])[::-1]
    on_host = link <= Link.CALL
    inside = on_host.copy()
    inside[on_host] = passed[source[on_host] - activities] == ahead[target[on_host] - activities]
    own = _own_work(trace, plan, ~inside & (link == Link.HOST), inside)
    own[: len(kept)] = np.maximum(own[: len(kept)], kept)
    is_within = (segment[source] == segment[target]) & (segment[target] != UNKNOWN)
    is_gone = (plan.duration[target] == 0) & (segment[target] == UNKNOWN)
    span_ns = max(1, np.ptp(plan.graph.nodes.start))
    slowness = host_slowness(trace, plan.graph)
    drain = costs.drain * np.minimum(plan.duration[source] / _LONG_KERNEL_NS, 1)
    lag = np.select(
        [
            (plan.lag == CUT) | (link == Link.ROOM),
            inside,
            on_host,
            link == Link.LAUNCH,
            link == Link.SYNC,
            is_within & (link == Link.STREAM),
            is_within,
            is_gone,
        ],
        [
            CUT,
            own,
            own + slowness * costs.launch * (segment[target] != UNKNOWN),
            slowness * costs.latency,
            slowness * costs.wake,
            drain,
            costs.event,
            0,
        ],
        costs.between_graphs,
    )
    duration = np.maximum(plan.duration - costs.timestamps, _SHORTEST_NODE_NS) * (plan.duration > 0)
    return replace(plan, lag=lag, duration=duration), float(own.sum() / span_ns)
