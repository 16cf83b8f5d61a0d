"""Takes the profiler's own cost out of a trace, so that its replay takes the unprofiled time."""

from __future__ import annotations

from collections.abc import Callable
from math import exp, inf
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.replay.plan import Plan
from stepwatch.analysis.traces.graph import Link
from stepwatch.analysis.traces.profiler_cost import GRAPH_LAUNCH, GRAPH_LAUNCH_NS, added_shares
from stepwatch.recording.timeline import Floats
from stepwatch.recording.trace import Trace

# How far each usually is from its expected value: the host's by profilers and drift, the
# device's by its clock.
HOST_ERROR, DEVICE_ERROR = 0.5, 0.012
_LAUNCH_SHARE, _LONGEST_LAUNCH_NS = 0.4, 10_000
_FURTHEST, _CLOSE_ENOUGH = 32, 0.0005
_HICCUP_NS = 100_000


class Fit(NamedTuple):
    host: float = 1  # how many times the estimated cost is taken out of the host's time
    device: float = 1  # the factor on the device's time
    surprise: float = 0  # the distance from (1, 1), in errors


class Unprofiler:
    def __init__(self, trace: Trace, plan: Plan) -> None:
        graph, timeline = plan.graph, trace.timeline
        self.plan, link, target = plan, plan.edges.link, plan.edges.target
        self._on_device = np.isin(link, (Link.STREAM, Link.EVENT))
        self._share = np.where(link <= Link.CALL, added_shares(trace, graph)[target], 0)
        # Of a launch's latency, only the time inside the call is the host's.
        self._launches = np.flatnonzero(link == Link.LAUNCH)
        calls = graph.work.call[target[self._launches]]
        length, is_graph = (
            timeline.end[calls] - timeline.start[calls],
            timeline.named(GRAPH_LAUNCH, calls),
        )
        self._in_call = np.where(is_graph, length, np.minimum(length, _LONGEST_LAUNCH_NS))
        of_graph = 1 - GRAPH_LAUNCH_NS / np.maximum(length, GRAPH_LAUNCH_NS)
        self._share[self._launches] = np.where(is_graph, of_graph, _LAUNCH_SHARE)

    def __call__(self, fit: Fit) -> Plan:
        """Shares compound, so that no time falls below zero however much is taken out."""
        plan = self.plan.copy()
        host_time = np.maximum(plan.lag, 0)
        host_time[self._launches] = np.minimum(host_time[self._launches], self._in_call)
        kept = (1 - self._share) ** fit.host if fit.host >= 0 else 1 - fit.host * self._share
        plan.lag[:] -= host_time * (1 - kept)
        plan.lag[self._on_device] *= fit.device
        plan.duration[:] *= fit.device
        return plan

    def drop_hiccups(self, step_ns: float) -> bool:
        """Rare stalls of the host are the profiler's if the loop's time is nearer without them."""
        plan, smooth = self.plan, _without_hiccups(self.plan)
        if smooth is None:
            return False
        before = self(Fit()).step_ns()
        self.plan = plan.copy()
        self.plan.lag[:] = smooth
        if abs(self(Fit()).step_ns() - step_ns) >= abs(before - step_ns):
            self.plan = plan
        return self.plan is not plan

    def fit(self, step_ns: float) -> Fit | None:
        """The least surprising way to that time: by the host, the device, or both."""
        best = None
        for host, device in ((1, 0), (0, 1), (0.7, 0.7)):

            def at(z: float, host: float = host, device: float = device) -> Fit:
                return Fit(1 + HOST_ERROR * host * z, exp(-DEVICE_ERROR * device * z), abs(z))

            reach = best.surprise if best else _FURTHEST if device else 8
            z = _root(lambda z: self(at(z)).step_ns() / step_ns - 1, reach)
            best = best if z is None else at(z)
            if best and best.surprise < 0.5:
                break
        return best


def _root(falling: Callable[[float], float], reach: float) -> float | None:
    """By false position, within `reach` of zero."""
    near, at_near = 0.0, falling(0)
    if abs(at_near) < _CLOSE_ENOUGH:
        return near
    far = reach if at_near > 0 else -reach
    at_far, z, error = falling(far), far, inf
    if at_near * at_far > 0:
        return None
    for _ in range(30):
        z = (near * at_far - far * at_near) / (at_far - at_near)
        if abs(error := falling(z)) < _CLOSE_ENOUGH:
            break
        if error * at_far < 0:
            near, at_near = far, at_far
        else:
            at_near /= 2
        far, at_far = z, error
    return z


def _without_hiccups(plan: Plan) -> Floats | None:
    """Host gaps far longer than is usual before the same call and kernel."""
    graph, own = plan.graph, np.flatnonzero(plan.edges.link == Link.HOST)
    label = graph.nodes.name.astype(np.int64)
    launched = np.flatnonzero(graph.launch >= 0)
    label[graph.launch[launched]] = label[launched]
    keys = label[plan.edges.source[own]] << 32 | label[plan.edges.target[own]]
    own = own[order := np.lexsort((plan.lag[own], keys))]
    _, firsts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    rare = np.maximum(1, np.minimum(counts, len(plan.steps.sizes)) // 8) * (counts >= 4)
    usual = np.repeat(plan.lag[own[firsts + counts - 1 - rare]], counts)
    is_hiccup = plan.lag[own] > 2 * usual + _HICCUP_NS
    if not is_hiccup.any():
        return None
    lag = plan.lag.copy()
    lag[own[is_hiccup]] = usual[is_hiccup]
    return lag
