"""Durations and lags for a trace's graph, and their run on the scheduler."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from stepwatch.analysis.scheduler import NOTHING, Edge, Tasks, schedule
from stepwatch.analysis.traces.graph import Edges, Graph, Link
from stepwatch.analysis.traces.steps import Steps
from stepwatch.errors import StepwatchError
from stepwatch.recording.timeline import Column, Floats
from stepwatch.recording.trace import UNKNOWN

CUT = -1e15  # the lag of an edge that no longer holds anything


@dataclass(frozen=True)
class Plan:
    """The first edges are always the graph's own, in its order."""

    graph: Graph
    steps: Steps
    edges: Edges
    lag: Floats
    duration: Floats

    @staticmethod
    def as_traced(graph: Graph, steps: Steps) -> Plan:
        duration = (graph.nodes.end - graph.nodes.start).astype(float)
        return Plan(graph, steps, graph.edges, graph.lag.astype(float), duration)

    def copy(self) -> Plan:
        return replace(self, lag=self.lag.copy(), duration=self.duration.copy())

    def with_edges(self, edges: Edges) -> Plan:
        lag = np.r_[self.lag, np.zeros(len(edges.link))]
        return replace(self, edges=Edges.joined(self.edges, edges), lag=lag)

    def ends(self) -> Column:
        """When each node ends. A task has two edges, so a node with more is several tasks."""
        nodes, roots = self.graph.nodes, np.flatnonzero(self.graph.binding == UNKNOWN)
        target = np.r_[self.edges.target, roots]
        order, counts = np.argsort(target, kind="stable"), np.bincount(target, minlength=len(nodes))
        tasks = (counts + 1) // 2
        last = np.cumsum(tasks) - 1
        slot = (
            np.arange(len(order))
            + (2 * (last + 1 - tasks) - np.cumsum(counts) + counts)[target[order]]
        )
        after, lag = np.full(2 * (last[-1] + 1), NOTHING), np.zeros(2 * (last[-1] + 1), np.int64)
        after[slot] = np.r_[last[self.edges.source], np.full(len(roots), NOTHING)][order]
        lag[slot] = np.rint(np.r_[self.lag, nodes.start[roots] - nodes.start.min()])[order]
        duration = np.zeros(last[-1] + 1, np.int64)
        duration[last] = np.rint(self.duration)
        edges = Edge(after[::2], lag[::2]), Edge(after[1::2], lag[1::2])
        done = schedule(Tasks(np.repeat(nodes.track, tasks), duration, edges))
        if done.stuck:
            raise StepwatchError("this trace's calls and work wait for each other in a circle")
        return done.end[last]

    def step_ns(self, ends: Column | None = None) -> float:
        ends = self.ends() if ends is None else ends
        launch, order = self.graph.launch, self.graph.work.in_launch_order
        # Work with no launch is taken to be issued with the next that has one.
        issued = np.where(launch == UNKNOWN, ends.max(), ends[launch])[order]
        issued = np.minimum.accumulate(issued[::-1])[::-1]
        starts = ends - self.duration.astype(np.int64)
        step_ns = self.steps.time_ns(issued, starts[order], ends[order])
        return step_ns if self.steps.show_the_hosts_pace else max(step_ns, self._host_ns())

    def _host_ns(self) -> float:
        """The host's time in the last step, less its waits. No more than that step was traced at.

        A device with a backlog can run a step or two faster than the host could go on.
        """
        work, steps, order = self.graph.work, self.steps, self.graph.work.in_launch_order
        moments = self.graph.launch[order[: steps.firsts[-1]]]
        own, before = moments[steps.firsts[-2] :], moments[steps.firsts[0] : steps.firsts[-2]]
        launches = np.r_[before.max(initial=UNKNOWN), own]
        if not len(launches := launches[launches != UNKNOWN]):
            return 0
        _, target, link = self.edges
        between = (link <= Link.CALL) & (target > launches.min()) & (target <= launches.max())
        host_ns = np.maximum(self.lag[between], 0).sum() + steps.margins[0]
        return float(min(host_ns / steps.sizes[-1], steps.traced_ns(work)))
