"""Which kernels `--scale` means, and which are worth trying."""

from __future__ import annotations

import numpy as np

from stepwatch.analysis.replay.changes import base_name, forms_of, kernels_named
from stepwatch.analysis.traces.graph import Graph
from stepwatch.errors import BadArgumentError
from stepwatch.recording.timeline import Floats
from stepwatch.recording.trace import Kind, Trace
from stepwatch.whatif.outcome import Change
from stepwatch.words import counted

_KERNELS_TRIED = 3


def factors_of(trace: Trace, graph: Graph, change: Change) -> Floats:
    factors = np.ones(len(graph.work))
    for name, factor in change.scale:
        factors[kernels_named(trace, graph, name)] *= factor
    return factors


def assumption(trace: Trace, graph: Graph, name: str, factor: float) -> str:
    if not len(found := kernels_named(trace, graph, name)):
        slowest = ", ".join(_slowest(trace, graph)[:5])
        raise BadArgumentError(f"no kernel's name has {name!r} in it. The slowest: {slowest}")
    kinds = np.unique(graph.nodes.name[found])
    is_whole = name in forms_of(trace.timeline.names[kinds[0]])
    which = f"named {name!r}" if is_whole else f"with {name!r} in the name"
    return (
        f"{counted(len(found), 'launch', 'launches')} of {counted(len(kinds), 'kernel')} {which} "
        f"{'takes' if len(found) == 1 else 'take'} {factor:g} times as long, and the others as "
        "long as they did"
    )


def _slowest(trace: Trace, graph: Graph) -> list[str]:
    """Templates of one kernel count together."""
    timeline, work = trace.timeline, graph.work
    is_kernel = timeline.extra["kind"][work.row] == Kind.KERNEL
    totals = np.bincount(timeline.name[work.row], (work.end - work.start) * is_kernel)
    by_base: dict[str, float] = {}
    for number in np.flatnonzero(totals).tolist():
        base = base_name(timeline.names[number])
        by_base[base] = by_base.get(base, 0) + totals[number]
    return sorted(filter(None, by_base), key=lambda name: -by_base[name])


def likely_changes(trace: Trace, graph: Graph) -> list[Change]:
    return [Change(scale=((name, 0.5),)) for name in _slowest(trace, graph)[:_KERNELS_TRIED]]
