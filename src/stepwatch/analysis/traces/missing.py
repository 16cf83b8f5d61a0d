"""Work that a trace shows to have been launched, and does not hold."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.traces.profiler_cost import GRAPH_LAUNCH
from stepwatch.analysis.traces.work import Work
from stepwatch.recording.trace import UNKNOWN, Kind, Trace

_SYNC = re.compile("Synchronize")
_MATTERS = 0.1


class EmptyGraphs(NamedTuple):
    empty: int
    launches: int

    @property
    def spoil_the_figures(self) -> bool:
        return self.empty > _MATTERS * self.launches

    def __str__(self) -> str:
        return (
            f"{self.empty:,} of {self.launches:,} graph launches have no kernels in the trace, so "
            "the GPU looks idler than it was: record with a newer profiler and driver, or with "
            "graphs off"
        )


def empty_graphs(trace: Trace, work: Work) -> EmptyGraphs:
    """The last ones may not have run by the end of the trace, so they do not count."""
    timeline, calls = trace.timeline, trace.rows(Kind.CALL)
    launches = calls[timeline.named(GRAPH_LAUNCH, calls)]
    if trace.origin != "profiler" or not len(launches):
        return EmptyGraphs(0, 0)
    launches = launches[np.lexsort((timeline.start[launches], timeline.track[launches]))]
    is_inner = timeline.end[launches[1:]] <= timeline.end[launches[:-1]]  # the driver's own call
    launches = launches[np.r_[True, ~is_inner | (np.diff(timeline.track[launches]) != 0)]]
    proofs = np.r_[work.call[work.call != UNKNOWN], calls[timeline.named(_SYNC, calls)]]
    has_run = timeline.start[launches] < timeline.start[proofs].max(initial=timeline.start.min())
    is_kernel = timeline.extra["kind"][work.row] == Kind.KERNEL
    empty = int((has_run & ~np.isin(launches, work.call[is_kernel])).sum())
    # Some profilers hold a graph's kernels, but do not tie them to its launch.
    untied = int(((work.call == UNKNOWN) & ~work.is_early & is_kernel).sum())
    return EmptyGraphs(0 if untied >= empty else empty, len(launches))
