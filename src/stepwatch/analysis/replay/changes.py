"""Faster or slower kernels, and a loop that does not wait."""

from __future__ import annotations

import re

import numpy as np

from stepwatch.analysis.names import demangled, shortened
from stepwatch.analysis.replay.plan import CUT, Plan
from stepwatch.analysis.traces.graph import Graph, Link
from stepwatch.analysis.traces.path import operators_of
from stepwatch.analysis.traces.steps import Steps
from stepwatch.recording.busy import covered_before, union
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import Kind, Trace

_TO_THE_HOST = re.compile("DtoH|D2H|DeviceToHost|device to host")
_A_FEW_VALUES_NS = 10_000


def base_name(full: str) -> str:
    """Without a template's arguments."""
    short = shortened(full, from_a_file=True)
    return short.partition("<")[0] or short


def forms_of(full: str) -> tuple[str, ...]:
    """Each way in which a user may name a kernel."""
    shown = demangled(full, from_a_file=True), shortened(full, from_a_file=True)
    return full, *shown, base_name(full)


def kernels_named(trace: Trace, graph: Graph, part: str) -> Column:
    """Those of this name or, with none, those that have it in theirs. Else the copies."""
    timeline, name = trace.timeline, graph.nodes.name[: len(graph.work)]
    forms = {number: forms_of(timeline.names[number]) for number in np.unique(name).tolist()}
    matching = [number for number, own in forms.items() if part in own] or [
        number for number, own in forms.items() if any(part in each for each in own)
    ]
    found = np.flatnonzero(np.isin(name, matching))
    kernels = found[timeline.extra["kind"][graph.work.row[found]] == Kind.KERNEL]
    return kernels if len(kernels) else found


def returns_from_syncs(graph: Graph) -> Column:
    return np.unique(graph.edges.target[graph.edges.link == Link.SYNC])


def syncs_in(graph: Graph, steps: Steps) -> Column:
    """The moments at which the host returns from a sync, among the steps' launches."""
    launches = graph.launch[graph.work.in_launch_order[steps.firsts[0] : steps.firsts[-1]]]
    returns, launches = returns_from_syncs(graph), launches[launches >= 0]
    return np.asarray(returns[(returns > launches.min()) & (returns < launches.max())])


def readbacks(trace: Trace, graph: Graph, moments: Column | None = None) -> Column:
    """The copies to the host that it waits for at once: all, or those before these returns."""
    edges = graph.edges
    is_own = (edges.link == Link.SYNC) & (moments is None or np.isin(edges.target, moments))
    copies, returns = edges.source[is_own], edges.target[is_own]
    is_at_once = (graph.launch[copies] >= 0) & (returns - graph.launch[copies] <= 2)
    return np.unique(
        copies[is_at_once & trace.timeline.named(_TO_THE_HOST, graph.work.row[copies])]
    )


def _remove_operators(trace: Trace, plan: Plan, calls: Column) -> None:
    """Takes out the host's time in the operators round these calls, if they launch nothing else."""
    timeline, nodes, edges = trace.timeline, plan.graph.nodes, plan.edges
    rows = operators_of(trace, calls)

    def count(times: Column) -> Column:
        times = np.unique(times)
        return np.asarray(
            times.searchsorted(timeline.end[rows]) - times.searchsorted(timeline.start[rows])
        )

    rows = rows[(count(timeline.start[calls]) == 1) & (count(plan.graph.work.issued) == 1)]
    spans, own = union(timeline.start[rows], timeline.end[rows]), edges.link == Link.HOST
    since, until = nodes.start[edges.source[own]], nodes.start[edges.target[own]]
    covered = covered_before(*spans, until) - covered_before(*spans, since)
    plan.lag[own] *= 1 - covered / np.maximum(until - since, 1)


def remove_syncs(trace: Trace, plan: Plan, returns: Column) -> None:
    """A readback of a few values goes with its sync, as it does when `.item()` is taken out."""
    graph, edges = plan.graph, plan.edges
    copies = readbacks(trace, graph, returns)
    copies = copies[plan.duration[copies] < _A_FEW_VALUES_NS]
    plan.duration[copies] = 0
    is_gone = np.isin(edges.target, np.r_[copies, returns]) | np.isin(
        edges.source, graph.launch[copies]
    )
    _remove_operators(trace, plan, graph.work.call[copies])
    plan.lag[is_gone] = 0
    plan.lag[is_gone & np.isin(edges.link, (Link.SYNC, Link.LAUNCH))] = CUT
