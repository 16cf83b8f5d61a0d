"""Predicts a change, and says how far the prediction can be trusted."""

from __future__ import annotations

from math import hypot

import numpy as np

from stepwatch.analysis.names import shortened
from stepwatch.analysis.traces.clocks import aligned
from stepwatch.analysis.traces.communication import is_communication
from stepwatch.analysis.traces.graph import Edges, Link, build_graph
from stepwatch.analysis.traces.profiler_cost import uses_graphs
from stepwatch.analysis.traces.steps import find_steps
from stepwatch.analysis.traces.work import Work
from stepwatch.errors import BadArgumentError, BadFileError
from stepwatch.recording.busy import busy_time
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN, Kind, Trace
from stepwatch.whatif import changes
from stepwatch.whatif.calibration import DEVICE_ERROR, HOST_ERROR, Fit, Unprofiler
from stepwatch.whatif.graphs import SLOWER_COSTS, GraphCosts, as_graphs, costs_seen_in
from stepwatch.whatif.outcome import Change, Forecast, Outcome
from stepwatch.whatif.pace import Pace
from stepwatch.whatif.plan import Plan
from stepwatch.words import counted, duration

HOW_TO_RECORD = (
    "record several steps with `stepwatch run --save`, or with torch.profiler, with CPU and CUDA "
    "activities and prof.step() after each"
)
_FOR_EVENTS = (
    "record with experimental_config="
    "torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)"
)
_LEAST_ERROR, _HOST_DRIFT, _GUESSED, _CROWDING = 0.025, 0.08, 0.1, 0.25
_OWN_PYTHON_NS = 300_000
_OTHER_BACKEND = 0.15  # as seen on PoCL, the only one that was checked
_SURPRISING, _KERNELS_TRIED = 5, 3


def _plan_of(trace: Trace, work: Work) -> Plan:
    if not len(work):
        raise BadFileError(f"{trace.file} holds no device work: {HOW_TO_RECORD}")
    steps = find_steps(trace, work)
    calls = work.call[work.in_launch_order[steps.firsts[0] : steps.firsts[-1]]]
    if (missing := int((calls == UNKNOWN).sum())) > len(calls) / 5:
        raise BadFileError(
            f"{trace.file} lacks the calls that launched {missing:,} of its {len(calls):,} "
            f"activities: {HOW_TO_RECORD}"
        )
    if not trace.sees_waits:
        raise BadFileError(
            f"{trace.file} does not show when the host waited for the device: {HOW_TO_RECORD}"
        )
    return Plan.as_traced(build_graph(trace, work), steps)


class _Forecaster:
    def __init__(self, trace: Trace, pace: Pace | None) -> None:
        step_ns, self._stall_ns = pace.step_ns if pace else None, 0.0
        trace, work, _ = aligned(trace)
        self._trace, self._traced = trace, _plan_of(trace, work)
        self.graph, self.steps = self._traced.graph, self._traced.steps
        self._has_graphs, order = uses_graphs(trace, self.graph), work.in_launch_order
        self.traced_ns = self.steps.time_ns(work.issued[order], work.start[order], work.end[order])
        if self.traced_ns <= 0:
            raise BadFileError(f"the steps in {trace.file} take no time: {HOW_TO_RECORD}")
        self.baseline_ns, self._is_calibrated = step_ns or self.traced_ns, step_ns is not None
        self.warnings, self._assumptions = list(trace.warnings), list[str]()
        self._errors, self._without = [_LEAST_ERROR], Unprofiler(trace, self._traced)
        if pace and pace.is_measured:
            fit = self._match_the_run(pace)
        else:
            fit = self._calibrate(pace.step_ns) if pace else Fit(0)
        self._is_cuda = not pace or pace.backend == "cuda"
        if not self._is_cuda:
            self._errors.append(_OTHER_BACKEND)
            self._assumptions.append("the device's work and the host's do not slow each other")
        self._costs = (GraphCosts(), SLOWER_COSTS) if self._is_cuda else costs_seen_in(self._traced)
        hosts = (fit.host - HOST_ERROR, fit.host + HOST_ERROR) if step_ns else (1,)
        self._plan = self._without(fit)
        self._ends = self._plan.ends()
        self._replayed_ns = self._plan.step_ns(self._ends)
        rivals = [self._without(fit._replace(host=host)) for host in hosts]
        self._rivals = [(plan, plan.step_ns()) for plan in rivals]
        if step_ns is None and (added := 1 - self._rivals[0][1] / self._replayed_ns) > 0.03:
            self.warnings.append(
                f"the profiler probably added about {added:.0%} of the baseline, which distorts "
                "every gain: give the loop's unprofiled time per step with --step-us"
            )
        self._note_guesses()

    def _calibrate(self, step_ns: float) -> Fit:
        if self._without.drop_hiccups(step_ns):
            self._assumptions.append("rare stalls of the host in the trace were the profiler's")
        times = f"{self.traced_ns / 1e3:,.1f} µs per step"
        if not (fit := self._without.fit(step_ns)):
            raise BadArgumentError(
                f"--step-us {step_ns / 1e3:g} cannot be this loop's: the trace takes {times}, and "
                "no profiler's cost explains the difference"
            )
        self._assumptions.append(
            f"the trace's {times} differs from the given time by the profiler's cost"
            + (
                f", and by kernels that run {abs(fit.device - 1):.1%} "
                f"{'slower' if fit.device > 1 else 'faster'} without it"
                if abs(fit.device - 1) > 0.005
                else ""
            )
        )
        if fit.surprise > _SURPRISING:
            self._errors.append(min(0.5, DEVICE_ERROR * fit.surprise))
            self.warnings.append(
                "--step-us is further from the trace than a profiler usually puts it: check that "
                "it is the same loop on the same machine"
            )
        return fit

    def _match_the_run(self, pace: Pace) -> Fit:
        """The window is a sample. What it cannot explain of the run's time stays as it is."""
        expected_ns, typical_ns = self._without(Fit()).step_ns(), pace.step_ns - pace.stall_ns
        if abs(typical_ns - expected_ns) < abs(pace.step_ns - expected_ns):
            self._stall_ns = pace.stall_ns
        target_ns = pace.step_ns - self._stall_ns
        if self._without.drop_hiccups(target_ns):
            self._assumptions.append("stalls of the host in the window are rare in the run")
        if not (fit := self._without.fit(target_ns)) or fit.surprise > _SURPRISING:
            fit = fit if fit and target_ns < expected_ns else Fit(0)
            replayed_ns = self._without(fit).step_ns()
            self._stall_ns += max(0, target_ns - replayed_ns)
            if (unlike := abs(expected_ns / target_ns - 1)) > _GUESSED:
                self._errors.append(min(0.5, unlike / 2))
                self.warnings.append(
                    f"the window that was kept ran at {duration(self.traced_ns)} per step, which "
                    "is unlike the whole run: record for longer, or with --kernels exact"
                )
        if self._stall_ns > 0.01 * pace.step_ns:
            self._assumptions.append(
                f"slow steps that the window does not hold go on adding {duration(self._stall_ns)} "
                "per step"
            )
        return fit

    def _note_guesses(self) -> None:
        graph, waits = self.graph, self.graph.stream_waits
        if waits.guessed_streams:
            self._errors.append(_GUESSED)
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
            self._errors.append(_GUESSED)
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

    def _changed(self, plan: Plan, change: Change, costs: GraphCosts) -> tuple[Plan, float]:
        plan = plan.copy()
        for name, factor in change.scale:
            plan.duration[changes.kernels_named(self._trace, self.graph, name)] *= factor
        if change.no_sync:
            changes.remove_syncs(self._trace, plan)
        is_new = change.graph and not self._has_graphs
        return as_graphs(self._trace, plan, costs) if is_new else (plan, 0)

    def _overlapped_ns(self, plan: Plan, ends: Column) -> float:
        own = slice(len(self.graph.work))
        lengths = np.rint(plan.duration[own]).astype(np.int64)
        return float(lengths.sum() - busy_time(ends[own] - lengths, ends[own])) / self.steps.found

    def predict(self, change: Change) -> Outcome:
        assumptions = [self._scaled(*each) for each in change.scale]
        plan, outside_ns = self._changed(self._plan, change, self._costs[0])
        ends = plan.ends()
        step_ns = max(plan.step_ns(ends), 1)
        errors, shifts = self._errors.copy(), []
        for rival, baseline_ns in self._rivals:
            shift = self._changed(rival, change, self._costs[0])[0].step_ns() / step_ns
            errors.append(_HOST_DRIFT * min(1, 4 * abs(shift - 1)) / len(self._rivals))
            # Where the host's cost moves the baseline too, the given time has pinned it.
            pinned = abs(baseline_ns / self._replayed_ns - 1) * self._is_calibrated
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
                self._changed(self._plan, change, self._costs[1])[0].step_ns() / step_ns - 1
            )
            assumptions.append(
                "each stretch of launches between syncs is one graph, which costs "
                + ("what it does on an H100" if self._is_cuda else "what one launch does here")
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
            self._overlapped_ns(plan, ends) - self._overlapped_ns(self._plan, self._ends)
        )
        if crowding > 0.02 * step_ns:
            errors.append(_CROWDING * crowding / step_ns)
            assumptions.append("kernels that run side by side do not slow each other")
        if self._is_calibrated:
            step_ns *= (self.baseline_ns - self._stall_ns) / self._replayed_ns
        error = hypot(hypot(*errors) * step_ns, self._stall_ns / 2) / (step_ns + self._stall_ns)
        return Outcome(change, step_ns + self._stall_ns, error, assumptions + self._assumptions)

    def _scaled(self, name: str, factor: float) -> str:
        found = changes.kernels_named(self._trace, self.graph, name)
        if not len(found):
            raise BadArgumentError(
                f"no kernel's name has {name!r} in it. The slowest: {', '.join(self._slowest(5))}"
            )
        kinds = len(np.unique(self.graph.nodes.name[found]))
        return (
            f"{len(found):,} launches of {counted(kinds, 'kernel')} with {name!r} in the "
            f"name take {factor:g} times as long, and the others as long as they did"
        )

    def _slowest(self, most: int) -> list[str]:
        """Templates of one kernel count together."""
        timeline, work = self._trace.timeline, self.graph.work
        is_kernel = timeline.extra["kind"][work.row] == Kind.KERNEL
        totals = np.bincount(timeline.name[work.row], (work.end - work.start) * is_kernel)
        by_base: dict[str, float] = {}
        for number in np.flatnonzero(totals).tolist():
            short = shortened(timeline.names[number], from_a_file=True)
            base = short.partition("<")[0] or short
            by_base[base] = by_base.get(base, 0) + totals[number]
        return sorted(filter(None, by_base), key=lambda name: -by_base[name])[:most]

    def likely_changes(self) -> list[Change]:
        found = [Change(graph=True)]
        if len(changes.syncs_in(self.graph, self.steps)):
            found += [Change(no_sync=True), Change(graph=True, no_sync=True)]
        found = [each for each in found if not (each.graph and self._has_graphs)]
        return found + [Change(scale=((name, 0.5),)) for name in self._slowest(_KERNELS_TRIED)]


def forecast(trace: Trace, change: Change, pace: Pace | None) -> Forecast:
    forecaster = _Forecaster(trace, pace)
    likely = [] if change.flags else forecaster.likely_changes()
    return Forecast(
        forecaster.steps.found,
        forecaster.steps.source,
        forecaster.traced_ns,
        forecaster.baseline_ns,
        forecaster.predict(change),
        sorted(map(forecaster.predict, likely), key=lambda outcome: outcome.step_ns),
        forecaster.warnings,
    )
