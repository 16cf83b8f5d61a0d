"""Looks for every cause, and ranks them by the gain from replaying the loop with each fixed."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from math import hypot

import numpy as np

from stepwatch.analysis.attribution import tables
from stepwatch.analysis.attribution.collectives import time_in_collectives
from stepwatch.analysis.attribution.device import Share, device_shares
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.host_work import HostWork
from stepwatch.analysis.attribution.places import callers, inside, place_of
from stepwatch.analysis.attribution.roofline import peaks_of
from stepwatch.analysis.attribution.rows import Attribution, Finding
from stepwatch.analysis.drift import drift
from stepwatch.analysis.findings import kernels, on_the_host, transfers
from stepwatch.analysis.findings.cause import Case, Cause
from stepwatch.analysis.findings.gaps import Gaps
from stepwatch.analysis.findings.resources import resource_causes
from stepwatch.analysis.own_work import own_work_by_step
from stepwatch.analysis.replay.baseline import Baseline
from stepwatch.analysis.replay.calibration import HOST_ERROR, Fit
from stepwatch.analysis.replay.fixes import fixed, together
from stepwatch.analysis.replay.pace import measured_pace
from stepwatch.analysis.replay.plan import Plan
from stepwatch.analysis.slow_steps import slow_steps
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.traces.steps import find_steps
from stepwatch.analysis.traces.work import work_of
from stepwatch.errors import StepwatchError
from stepwatch.recording.busy import busy_time
from stepwatch.recording.measurement import BY_THE_CLOCK
from stepwatch.recording.signals import NOUNS, Signal
from stepwatch.recording.timeline import Floats

_WORTH_TELLING, _LEAST_ERROR, _UNREPLAYED, _GPU_BOUND, _MOST_FINDINGS = 0.03, 0.015, 0.3, 0.8, 8
_ON_THE_HOST, _KEPT_BUSY = ("input", "host", "sync"), 0.85


def _baseline(summary: Summary, evidence: Evidence) -> Baseline | None:
    """Requests overlap, so one line of the host's calls cannot stand for them."""
    has_steps = summary.step_source not in (BY_THE_CLOCK, NOUNS[Signal.REQUEST])
    if evidence.trace and has_steps and summary.detail and summary.detail.steps:
        with suppress(StepwatchError):
            pace = None if summary.is_trace else measured_pace(summary)
            return Baseline(evidence.trace, pace, unprofiled=True)
    return None


def _shares(summary: Summary, evidence: Evidence, baseline: Baseline | None) -> list[Share]:
    """Of the whole steps after the first, which may lack its start."""
    if not (evidence.trace and summary.gpu):
        return []
    work = baseline.graph.work if baseline else work_of(evidence.trace)
    if not len(work):
        return []
    steps = baseline.steps if baseline else find_steps(evidence.trace, work)
    skipped = int(len(steps.sizes) > 1)
    own = work.in_launch_order[steps.firsts[skipped] : steps.firsts[-1]]
    per_step, busy_ns = (
        1 / int(steps.sizes[skipped:].sum()),
        busy_time(work.start[own], work.end[own]),
    )
    scale = 1.0 if summary.is_trace else summary.gpu / max(1, busy_ns * per_step)
    if summary.step_source == BY_THE_CLOCK:
        per_step, scale = per_step * scale, 1
    return device_shares(evidence, work.row[own], per_step, scale)


class Diagnosis:
    """`causes` are in the order of `findings`."""

    def __init__(
        self, summary: Summary, evidence: Evidence, baseline: Baseline | None = None
    ) -> None:
        self.baseline = baseline = baseline or _baseline(summary, evidence)
        shares, trace = _shares(summary, evidence, baseline), evidence.trace
        launching = None
        if shares and trace:
            stacks = [
                trace.timeline.extra["stack"],
                *([evidence.labelled.stack] if evidence.labelled else []),
            ]
            launching = np.unique(np.concatenate(stacks)).tolist()
        host = HostWork(evidence, launching)
        self._case = case = Case(
            summary,
            evidence,
            host,
            shares,
            baseline,
            peaks_of(trace.gpu if trace and trace.gpu else summary.device.name),
        )
        self._gaps = Gaps(evidence, host, baseline) if baseline else None
        # Where a device's time is not known, neither is what the host's work costs.
        is_on_the_cpu = summary.device.backend == "cpu" or (summary.is_trace and not summary.steady)
        is_on_the_cpu &= summary.step_source != BY_THE_CLOCK  # or start-up would be blamed
        self.is_priced = is_on_the_cpu or (bool(shares) and not summary.gpu_is_partial)
        self._own_work = list(on_the_host.own_work(case, self._gaps))
        self.own_work: Floats | float = np.minimum(
            1, sum(each.fix.less_host for each, _ in self._own_work)
        )
        self._slow_steps = slow_steps(summary, evidence, host)
        self.causes: list[Cause] = []
        self.findings: list[Finding] = []

    def rank(self) -> list[Finding]:
        case = self._case
        resources = list(resource_causes(case.summary, self._slow_steps))
        priced = [(resource_finding(case.summary, cause), cause) for cause in resources]
        if self.is_priced:
            priced += self._gains(resources)
        priced.sort(key=lambda each: -each[0].gain_ns)
        self.findings, self.causes = [each for each, _ in priced], [each for _, each in priced]
        return self.findings

    def _gains(self, resources: list[Cause]) -> list[tuple[Finding, Cause]]:
        case, explained = self._case, {each.name for each in resources if each.estimate_ns}
        causes = [each for each, _ in self._own_work if each.estimate_ns]
        causes += [
            *(() if "memory" in explained else on_the_host.slow_steps(case)),
            # On a slowed GPU, every kernel seems far from its roofline.
            *(() if "device" in explained else kernels.wasteful_kernels(case)),
            *on_the_host.launches(case),
        ]
        if self.baseline:
            causes += [
                *transfers.syncs(case, self.baseline),
                *transfers.copies(case, self.baseline),
            ]
        causes += transfers.communication(case)
        priced = [(self._priced(cause), cause) for cause in causes]
        priced = [each for each in priced if each[0].gain_ns >= _WORTH_TELLING * case.step_ns]
        priced = [each for each in priced if not _is_noise(each[0], case.step_ns)]
        if self._launching_keeps_up([cause for _, cause in priced]):
            priced = [each for each in priced if each[1].name != "launch"]
        priced = sorted(priced, key=lambda each: -each[0].gain_ns)[:_MOST_FINDINGS]
        if (
            case.shares
            and case.summary.busy >= _GPU_BOUND
            and all(c.name not in ("kernel", "copy") for _, c in priced)
            and all(c.name != "communication" or 2 * c.ns < case.step_ns for _, c in priced)
        ):
            cause = kernels.dominant_work(case)
            priced.append((_finding(cause, 0, 0), cause))
        return priced

    def _launching_keeps_up(self, causes: list[Cause]) -> bool:
        """Launches are no cause of their own if the host's other fixes keep the device busy."""
        baseline, fixes = self.baseline, [c.fix for c in causes if c.name in _ON_THE_HOST]
        if not (baseline and fixes):
            return False
        plan, _ = fixed(
            baseline.trace, baseline.plan, together(fixes), self.own_work, baseline.costs[0]
        )
        step_ns = baseline.in_the_run(plan.step_ns()) - baseline.stall_ns
        return (self._case.summary.gpu or 0) >= _KEPT_BUSY * step_ns

    def _priced(self, cause: Cause) -> Finding:
        case, baseline = self._case, self.baseline
        least = _WORTH_TELLING * case.step_ns / 4  # below that, a replay is not worth its time
        gain, errors = cause.estimate_ns, [_UNREPLAYED if case.shares else 0]
        if baseline and cause.name != "stall" and (cause.name == "sync" or gain > least):
            gain, errors = self._replayed(baseline, cause)
        if cause.name in ("input", "host", "stall"):
            gain = min(gain, cause.ns, case.idle_ns)
        sampling = cause.sampling_error_ns * gain / max(1, cause.ns)
        error = hypot(_LEAST_ERROR * case.step_ns, gain * hypot(cause.doubt, *errors), sampling)
        return _finding(cause, gain, min(error, gain))

    def _replayed(self, baseline: Baseline, cause: Cause) -> tuple[float, list[float]]:
        """The gain, and its errors as shares."""

        def fixed_ns(plan: Plan) -> float:
            return fixed(baseline.trace, plan, cause.fix, self.own_work, baseline.costs[0])[
                0
            ].step_ns()

        step_ns = max(cause.fix.least_step_ns, baseline.in_the_run(fixed_ns(baseline.plan)))
        gain, errors = baseline.step_ns - step_ns, [2 * each for each in baseline.errors]
        if cause.fix.graph:
            errors += [2 * each for each in baseline.graph_errors]
        if not baseline.is_calibrated and cause.name == "sync":
            # A profiler slows the host until it has nothing left to wait for.
            faster = baseline.without(Fit(1 + 2 * HOST_ERROR))
            most = max(1, gain, faster.step_ns() - fixed_ns(faster))
            gain, errors = (gain + most) / 2, [*errors, (most - gain) / max(1, most + gain)]
        if not baseline.is_calibrated and cause.name in ("launch", "sync"):
            errors.append(1 - baseline.step_ns / baseline.traced_ns)
        return gain, errors

    def _idle_by_stack(self) -> dict[int, float]:
        """The program's own work has the idle time that lies beside it, and launching the rest."""
        case, idle = self._case, defaultdict[int, float](float)
        left = max(0, case.summary.total - case.summary.gpu) if case.summary.gpu is not None else 0
        parts: list[tuple[dict[int, float], float]] = []
        slow = tables.time_by_stack(case.evidence.samples.select(case.evidence.in_slow_steps), 1)
        parts += [(slow, cause.ns) for cause in self.causes if cause.name == "stall"]
        for cause, times in self._own_work:
            shares, share = cause.fix.less_host, 1 - case.summary.busy
            parts.append(
                (
                    times,
                    self._gaps.idle_ns(shares)
                    if self._gaps and isinstance(shares, np.ndarray)
                    else share * cause.ns,
                )
            )
        taken = {node for times, _ in parts for node in times}
        rest = {
            n: ns
            for g in case.host.groups.values()
            for n, ns in g.ns_by_stack.items()
            if n not in taken
        }
        for times, ns in [*parts, (rest | case.host.launching_ns, left)]:
            if total := sum(times.values()):
                ns = min(ns, left)
                left -= ns
                for node, own in times.items():
                    idle[node] += ns * own / total
        return idle

    def attribution(self) -> Attribution:
        case = self._case
        stacks, shares, peaks = case.evidence.stacks, case.shares, case.peaks
        mfu, precision = tables.utilisation(shares, peaks, case.step_ns)
        lines = tables.lines_of(case.evidence, shares, self._idle_by_stack())
        return Attribution(
            self.findings,
            lines,
            tables.operators_of(stacks, shares, peaks),
            tables.modules_of(stacks, shares, peaks),
            mfu,
            precision,
            self.is_priced and bool(shares or len(case.evidence.samples.time)),
            case.evidence.method,
            tables.flames_of(case.evidence, shares) if lines else (),
            case.evidence.sources,
            self._slow_steps,
            drift(case.summary, case.evidence, case.host),
            *own_work_by_step(case.summary, case.evidence),
            time_in_collectives(case.evidence),
        )


def _is_noise(finding: Finding, step_ns: float) -> bool:
    is_small = finding.cause == "host" and finding.gain_ns < 2 * _WORTH_TELLING * step_ns
    return is_small and finding.gain_ns < 2 * finding.error_ns


def resource_finding(summary: Summary, cause: Cause) -> Finding:
    gain = cause.estimate_ns
    return _finding(cause, gain, min(gain, hypot(_LEAST_ERROR * summary.total, cause.doubt * gain)))


def _finding(cause: Cause, gain_ns: float, error_ns: float) -> Finding:
    stack = cause.stack
    return Finding(
        cause.name,
        place_of(stack),
        cause.ns,
        gain_ns,
        error_ns,
        cause.message,
        callers(stack),
        inside(stack),
        cause.remedy,
    )
