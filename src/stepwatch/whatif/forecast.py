"""Predicts a change, and says how far the prediction can be trusted."""

from __future__ import annotations

from collections.abc import Sequence
from math import hypot

import numpy as np

from stepwatch.analysis.attribution.rows import Finding
from stepwatch.analysis.findings.cause import Cause
from stepwatch.analysis.replay import changes
from stepwatch.analysis.replay.baseline import GUESSED, HOW_TO_RECORD, Baseline
from stepwatch.analysis.replay.calibration import HOST_ERROR
from stepwatch.analysis.replay.fixes import NO_FIX, Fix, fixed, together
from stepwatch.analysis.replay.graphs import GraphCosts
from stepwatch.analysis.replay.plan import Plan
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.communication import is_communication
from stepwatch.analysis.traces.graph import Edges, Link
from stepwatch.analysis.traces.profiler_cost import uses_graphs
from stepwatch.recording.busy import busy_time
from stepwatch.recording.timeline import Column, Floats
from stepwatch.whatif import scaling
from stepwatch.whatif.outcome import Change, Forecast, Outcome
from stepwatch.words import duration

_FOR_EVENTS = (
    "record with experimental_config="
    "torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)"
)
_LEAST_ERROR, _HOST_DRIFT, _CROWDING = 0.025, 0.08, 0.25
_OWN_PYTHON_NS = 300_000


class _Forecaster:
    def __init__(
        self, baseline: Baseline, causes: Sequence[Cause], own_work: Floats | float
    ) -> None:
        self._baseline, self._causes, self._own_work = baseline, causes, own_work
        self._trace, self.graph, self.steps = baseline.trace, baseline.graph, baseline.steps
        self.traced_ns, self._has_graphs = baseline.traced_ns, uses_graphs(self._trace, self.graph)
        self.warnings, self._assumptions = baseline.warnings.copy(), baseline.assumptions.copy()
        self._errors, fit = [_LEAST_ERROR, *baseline.errors], baseline.fit
        hosts = (fit.host - HOST_ERROR, fit.host + HOST_ERROR) if baseline.is_calibrated else (1,)
        rivals = [baseline.without(fit._replace(host=host)) for host in hosts]
        self._rivals = [(plan, plan.step_ns()) for plan in rivals]
        added = 1 - self._rivals[0][1] / baseline.replayed_ns
        if not (baseline.is_calibrated or fit.host) and added > 0.03:
            self.warnings.append(
                f"the profiler probably added about {added:.0%} of the baseline, which distorts "
                "every gain: give the loop's unprofiled time per step with --step-us"
            )
        self._note_guesses()

    def _note_guesses(self) -> None:
        graph, waits = self.graph, self.graph.stream_waits
        if waits.guessed_streams:
            self._errors.append(GUESSED)
            self.warnings.append(
                f"the trace does not say which streams its {waits.guessed_streams:,} event waits "
                f"join, so they are guessed: on CUDA, {_FOR_EVENTS}"
            )
        elif waits.guessed_sources:
            self._assumptions.append(
                "an event whose stream is not recorded came from the likeliest that fits the timing"
            )
        if graph.ignored_waits:
            self._assumptions.append("other threads keep up with the main one")
        if len(self.steps.sizes) == 1:
            self._errors.append(GUESSED)
            self.warnings.append(
                f"only one step was found, so it is replayed alone: {HOW_TO_RECORD}"
            )
        if is_communication(self._trace, graph.work.row).any():
            self._assumptions.append(
                "communication takes as long as it did, waits for other ranks too"
            )
        steady = graph.work.in_launch_order[self.steps.firsts[1] : self.steps.firsts[-1]]
        odd = graph.lag[graph.binding[steady[graph.is_unexplained[steady]]]].sum()
        if (share := min(1, odd / self.traced_ns / self.steps.found)) > 0.02:
            self._errors.append(share)
            self.warnings.append(
                f"streams stall for {share:.0%} of the time with no cause in the trace"
            )

    def _fix_of(self, change: Change) -> Fix:
        factors = scaling.factors_of(self._trace, self.graph, change)
        syncs = changes.returns_from_syncs(self.graph) if change.no_sync else NO_FIX.syncs
        named = Fix(factors=factors, syncs=syncs, graph=change.graph and not self._has_graphs)
        return together([named, *(self._causes[number - 1].fix for number in change.fix)])

    def _changed(self, plan: Plan, change: Change, costs: GraphCosts) -> tuple[Plan, float]:
        return fixed(self._trace, plan, self._fix_of(change), self._own_work, costs)

    def _overlapped_ns(self, plan: Plan, ends: Column) -> float:
        own = slice(len(self.graph.work))
        lengths = np.rint(plan.duration[own]).astype(np.int64)
        return float(lengths.sum() - busy_time(ends[own] - lengths, ends[own])) / self.steps.found

    def predict(self, change: Change) -> Outcome:
        assumptions = [scaling.assumption(self._trace, self.graph, *each) for each in change.scale]
        plan, outside = self._changed(self._baseline.plan, change, self._baseline.costs[0])
        ends = plan.ends()
        step_ns = max(plan.step_ns(ends), 1)
        outside_ns = min(step_ns, outside * self.traced_ns)
        errors, shifts = self._errors.copy(), []
        for rival, baseline_ns in self._rivals:
            shift = self._changed(rival, change, self._baseline.costs[0])[0].step_ns() / step_ns
            errors.append(_HOST_DRIFT * min(1, 4 * abs(shift - 1)) / len(self._rivals))
            # Where the host's cost moves the baseline too, the given time has pinned it.
            pinned = (
                abs(baseline_ns / self._baseline.replayed_ns - 1) * self._baseline.is_calibrated
            )
            shifts.append(max(0, abs(shift - 1) - pinned))
        errors.append(float(np.mean(shifts)))
        if change.no_sync:
            syncs = len(changes.syncs_in(self.graph, self.steps))
            assumptions.append(
                "no result is needed on the host: each sync goes, with its readback of a few values"
                if syncs
                else "these steps hold no sync to remove"
            )
        if change.graph and self._has_graphs:
            assumptions.append("--graph changes nothing, since this work comes from graphs already")
        elif change.graph:
            if self._trace.origin == "measured":  # with no operators, that work may be the model's
                errors.append(min(outside_ns, _OWN_PYTHON_NS) / 2 / step_ns)
            errors.append(
                self._changed(self._baseline.plan, change, self._baseline.costs[1])[0].step_ns()
                / step_ns
                - 1
            )
            assumptions.append(
                "each stretch of launches between syncs is one graph, which costs "
                + (
                    "what it does on an H100"
                    if self._baseline.is_cuda
                    else "what one launch does here, as none was timed on such a device"
                )
                + "; the host's work among and just before them goes"
                + (
                    f", and {outside_ns / 1e3:,.0f} µs per step between them stays"
                    if outside_ns > 0
                    else ""
                )
            )
        if len(possible := self.graph.stream_waits.possible):
            stricter = plan.with_edges(Edges.of(possible[:, 0], possible[:, 1], Link.EVENT))
            errors.append((stricter.step_ns() / step_ns - 1) / 2)
        crowding = abs(
            self._overlapped_ns(plan, ends)
            - self._overlapped_ns(self._baseline.plan, self._baseline.ends)
        )
        if crowding > 0.02 * step_ns:
            errors.append(_CROWDING * crowding / step_ns)
            assumptions.append("kernels that run side by side do not slow each other")
        fix, causes = self._fix_of(change), self._causes
        if fix.graph:
            errors += self._baseline.graph_errors
        stall_ns = max(0, self._baseline.stall_ns - fix.stall_ns)
        step_ns = max(
            fix.least_step_ns, self._baseline.in_the_run(step_ns) - self._baseline.stall_ns
        )
        gain_ns = max(0, self._baseline.step_ns - step_ns - stall_ns)
        doubt = max((causes[number - 1].doubt for number in change.fix), default=0)
        error = hypot(hypot(*errors) * step_ns, stall_ns / 2, doubt * gain_ns) / (
            step_ns + stall_ns
        )
        if stall_ns > 0.01 * self._baseline.step_ns:
            assumptions.append(
                f"slow steps that the window does not hold go on adding {duration(stall_ns)} "
                "per step"
            )
        assumptions += [f"finding {n} is fixed: {causes[n - 1].assumption}" for n in change.fix]
        return Outcome(change, step_ns + stall_ns, error, assumptions + self._assumptions)

    def likely_changes(self) -> list[Change]:
        found = [Change(graph=True)]
        if len(changes.syncs_in(self.graph, self.steps)):
            found += [Change(no_sync=True), Change(graph=True, no_sync=True)]
        found = [each for each in found if not (each.graph and self._has_graphs)]
        return found + scaling.likely_changes(self._trace, self.graph)


def estimated(summary: Summary, findings: Sequence[Finding], change: Change) -> Forecast:
    """With no window to replay, gains add up, as far as the device's work leaves room."""
    own = [findings[number - 1] for number in change.fix]
    on_the_gpu = sum(each.gain_ns for each in own if each.cause in ("kernel", "device"))
    step_ns = max(
        1, (summary.gpu or 0) - on_the_gpu, summary.total - sum(each.gain_ns for each in own)
    )
    assumption = "each finding's time goes, and the rest stays: this run has no steps to replay"
    outcome = Outcome(
        change, step_ns, hypot(*(each.error_ns for each in own)) / step_ns, [assumption]
    )
    steps, total = int(summary.steps), summary.total
    return Forecast(steps, summary.step_source, total, total, outcome, [], summary.warnings)


def forecast(
    baseline: Baseline, change: Change, causes: Sequence[Cause], own_work: Floats | float
) -> Forecast:
    """`causes` and `own_work` are a diagnosis's, of the same trace."""
    forecaster = _Forecaster(baseline, causes, own_work)
    likely = [] if change.flags else forecaster.likely_changes()
    return Forecast(
        forecaster.steps.found,
        forecaster.steps.source,
        forecaster.traced_ns,
        baseline.step_ns,
        forecaster.predict(change),
        sorted(map(forecaster.predict, likely), key=lambda outcome: outcome.step_ns),
        forecaster.warnings,
    )
