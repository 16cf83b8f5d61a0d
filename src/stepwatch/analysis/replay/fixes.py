"""A change to a plan, as data, so that several can be made together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.replay.changes import remove_syncs
from stepwatch.analysis.replay.graphs import GraphCosts, as_graphs
from stepwatch.analysis.replay.plan import Plan
from stepwatch.recording.timeline import Column, Floats
from stepwatch.recording.trace import Trace


class Fix(NamedTuple):
    less_host: Floats | float = 0  # for each edge, the share of the host's time that goes
    factors: Floats | float = 1  # on the time of each activity
    syncs: Column = np.zeros(0, np.int64)  # moments at which the host no longer waits
    graph: bool = False
    stall_ns: float = 0  # per step, of the slow steps that the window does not hold
    least_step_ns: float = 0  # work that is only moved aside still has to be done


NO_FIX = Fix()


def together(fixes: Sequence[Fix]) -> Fix:
    return Fix(
        np.minimum(1, sum(each.less_host for each in fixes)),
        reduce(np.multiply, (each.factors for each in fixes)),
        np.concatenate([each.syncs for each in fixes]),
        any(each.graph for each in fixes),
        sum(each.stall_ns for each in fixes),
        max(each.least_step_ns for each in fixes),
    )


def fixed(
    trace: Trace, plan: Plan, fix: Fix, own_work: Floats | float, costs: GraphCosts
) -> tuple[Plan, float]:
    """The new plan, and the share of the traced time that stays the host's, outside any graphs.

    `own_work` is the share of each edge that is the program's own work, which no graph removes.
    """
    kept = np.maximum(plan.lag, 0) * np.maximum(0, own_work - fix.less_host)
    plan = plan.copy()
    plan.lag[:] -= np.maximum(plan.lag, 0) * fix.less_host
    plan.duration[: len(plan.graph.work)] *= fix.factors
    if len(fix.syncs):
        remove_syncs(trace, plan, fix.syncs)
    return as_graphs(trace, plan, costs, kept) if fix.graph else (plan, 0)
