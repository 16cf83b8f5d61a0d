"""Scales kernels in a trace that does not show what the host waited for."""

from __future__ import annotations

from dataclasses import replace
from math import hypot

import numpy as np

from stepwatch.analysis.replay.baseline import GUESSED, HOW_TO_RECORD
from stepwatch.analysis.replay.plan import Plan
from stepwatch.analysis.traces.clocks import aligned
from stepwatch.analysis.traces.graph import build_graph
from stepwatch.analysis.traces.steps import find_steps
from stepwatch.errors import BadFileError
from stepwatch.recording.trace import UNKNOWN, Kind, Trace
from stepwatch.whatif import scaling
from stepwatch.whatif.outcome import Change, Forecast, Outcome

_ASSUMPTION = "the host keeps up, so the GPU's pauses stay as long as they were"
_WARNING = (
    "the trace does not show what the host waited for, so only --scale is replayed, and on the "
    "GPU alone: if the host sets the pace, the gain is less"
)


def _plan(trace: Trace) -> tuple[Trace, Plan]:
    trace, work, _ = aligned(trace)
    steps, timeline = find_steps(trace, work), trace.timeline
    kind = np.where(timeline.extra["kind"] == Kind.CALL, Kind.REMARK, timeline.extra["kind"])
    trace = replace(trace, timeline=replace(timeline, extra=timeline.extra | {"kind": kind}))
    graph = build_graph(trace, replace(work, call=np.full(len(work), UNKNOWN)))
    return trace, Plan.as_traced(graph, steps._replace(margins=(0, 0), was_queued=True))


def forecast_on_the_device(trace: Trace, change: Change, busy: float) -> Forecast:
    """The idler the device, the likelier it is that the host sets the pace."""
    trace, plan = _plan(trace)
    if (baseline_ns := plan.step_ns()) <= 0:
        raise BadFileError(f"the steps in {trace.file} take no time: {HOW_TO_RECORD}")

    def predict(change: Change) -> Outcome:
        assumptions = [scaling.assumption(trace, plan.graph, *each) for each in change.scale]
        changed, factors = plan.copy(), scaling.factors_of(trace, plan.graph, change)
        changed.duration[: len(factors)] *= factors
        step_ns = max(1, changed.step_ns())
        doubt_ns = abs(baseline_ns - step_ns) * min(1, 2 * (1 - busy))
        error = hypot(GUESSED, doubt_ns / step_ns)
        return Outcome(change, step_ns, error, [*assumptions, _ASSUMPTION])

    likely = [] if change.flags else scaling.likely_changes(trace, plan.graph)
    return Forecast(
        plan.steps.found,
        plan.steps.source,
        baseline_ns,
        baseline_ns,
        predict(change),
        sorted(map(predict, likely), key=lambda outcome: outcome.step_ns),
        [*trace.warnings, _WARNING],
    )
