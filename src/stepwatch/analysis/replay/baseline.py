"""A trace's plan, fitted to the loop's real pace. Every change is replayed against it."""

from __future__ import annotations

import re

from stepwatch.analysis.replay.calibration import DEVICE_ERROR, Fit, Unprofiler
from stepwatch.analysis.replay.graphs import SLOWER_COSTS, GraphCosts, costs_seen_in
from stepwatch.analysis.replay.pace import Pace
from stepwatch.analysis.replay.plan import Plan
from stepwatch.analysis.traces.clocks import aligned
from stepwatch.analysis.traces.graph import build_graph
from stepwatch.analysis.traces.missing import empty_graphs
from stepwatch.analysis.traces.steps import find_steps, while_recording
from stepwatch.analysis.traces.work import Work
from stepwatch.errors import BadArgumentError, BadFileError
from stepwatch.recording.trace import UNKNOWN, Trace
from stepwatch.words import duration

HOW_TO_RECORD = (
    "record several steps with `stepwatch run --save`, or with torch.profiler, with CPU and CUDA "
    "activities and prof.step() after each"
)
GUESSED = 0.1  # the error of a replay that rests on a guess
_OTHER_BACKEND = 0.15  # as seen on PoCL, the only one that was checked
_SURPRISING = 5
_CUDA_CALL = re.compile("^cu(da)?[A-Z]")
_ONLY_SCALE = "Without that, only --scale works"


class HostUnseenError(BadFileError):
    """The device's work is whole, and the host's part is not."""


def _is_on_cuda(trace: Trace, work: Work, pace: Pace | None) -> bool:
    if pace and pace.is_measured:
        return pace.backend == "cuda"
    calls = work.call[work.call != UNKNOWN]
    return trace.origin != "profiler" or bool(trace.timeline.named(_CUDA_CALL, calls).any())


def _plan_of(trace: Trace, work: Work) -> Plan:
    if not len(work):
        raise BadFileError(f"{trace.file} holds no device work: {HOW_TO_RECORD}")
    if (graphs := empty_graphs(trace, work)).spoil_the_figures:
        raise BadFileError(f"{trace.file} cannot be replayed: {graphs}")
    steps = while_recording(find_steps(trace, work), work)
    own = work.in_launch_order[steps.firsts[0] : steps.firsts[-1]]
    calls = work.call[own[~work.is_early[own]]]
    if (missing := int((calls == UNKNOWN).sum())) > len(calls) / 5:
        raise HostUnseenError(
            f"{trace.file} lacks the calls that launched {missing:,} of its {len(calls):,} "
            f"activities: {HOW_TO_RECORD}. {_ONLY_SCALE}"
        )
    if not trace.sees_waits:
        raise HostUnseenError(
            f"{trace.file} does not show when the host waited for the device: {HOW_TO_RECORD}. "
            f"{_ONLY_SCALE}"
        )
    return Plan.as_traced(build_graph(trace, work), steps)


class Baseline:
    """Raises a BadFileError if the trace cannot be replayed.

    With no pace it is as traced or, if `unprofiled`, without what its profiler probably cost.
    """

    def __init__(self, trace: Trace, pace: Pace | None, unprofiled: bool = False) -> None:
        self.trace, work, _ = aligned(trace)
        self.traced = _plan_of(self.trace, work)
        self.graph, self.steps, order = self.traced.graph, self.traced.steps, work.in_launch_order
        self.traced_ns = self.steps.traced_ns(work)
        if self.traced_ns <= 0:
            raise BadFileError(f"the steps in {trace.file} take no time: {HOW_TO_RECORD}")
        self.warnings, self.assumptions = list(trace.warnings), list[str]()
        self.errors: list[float] = []  # shares of a step, beyond the least that a replay has
        if work.is_early[order[self.steps.firsts[-2]]]:
            self.errors.append(GUESSED)
            self.warnings.append(
                "no whole step was launched while recording, so the host is taken to keep up: if "
                "it would not, the gain is less"
            )
        self.stall_ns, self.without = 0.0, Unprofiler(self.trace, self.traced)
        if pace and pace.is_measured:
            self.fit = self._match_the_run(pace)
        else:
            self.fit = self._calibrate(pace.step_ns) if pace else Fit(unprofiled)
        self.is_cuda, self.is_calibrated = _is_on_cuda(trace, work, pace), pace is not None
        self.costs = (GraphCosts(), SLOWER_COSTS) if self.is_cuda else costs_seen_in(self.traced)
        self.graph_errors: list[float] = []  # beyond `errors`, once launches are made a graph
        if not self.is_cuda and trace.origin == "profiler":
            self.graph_errors.append(_OTHER_BACKEND)
        elif not self.is_cuda:
            self.errors.append(_OTHER_BACKEND)
            self.assumptions.append("the device's work and the host's do not slow each other")
        self.plan = self.without(self.fit)
        self.ends = self.plan.ends()
        self.replayed_ns = self.plan.step_ns(self.ends)
        if self.replayed_ns <= 0:
            raise BadFileError(f"the steps in {trace.file} take no time: {HOW_TO_RECORD}")
        self.step_ns = pace.step_ns if pace else self.replayed_ns if unprofiled else self.traced_ns

    def in_the_run(self, replayed_ns: float) -> float:
        """A replay's time per step, as the loop's own clock would have it."""
        scale = (self.step_ns - self.stall_ns) / self.replayed_ns if self.is_calibrated else 1
        return replayed_ns * scale + self.stall_ns

    def _calibrate(self, step_ns: float) -> Fit:
        if self.without.drop_hiccups(step_ns):
            self.assumptions.append("rare stalls of the host in the trace were the profiler's")
        times = f"{self.traced_ns / 1e3:,.1f} µs per step"
        if not (fit := self.without.fit(step_ns)):
            raise BadArgumentError(
                f"--step-us {step_ns / 1e3:g} cannot be this loop's: the trace takes {times}, and "
                "no profiler's cost explains the difference"
            )
        self.assumptions.append(
            f"the trace's {times} differs from the given time by the profiler's cost"
            + (
                f", and by kernels that run {abs(fit.device - 1):.1%} "
                f"{'slower' if fit.device > 1 else 'faster'} without it"
                if abs(fit.device - 1) > 0.005
                else ""
            )
        )
        if fit.surprise > _SURPRISING:
            self.errors.append(min(0.5, DEVICE_ERROR * fit.surprise))
            self.warnings.append(
                "--step-us is further from the trace than a profiler usually puts it: check that "
                "it is the same loop on the same machine"
            )
        return fit

    def _match_the_run(self, pace: Pace) -> Fit:
        """The window is a sample. What it cannot explain of the run's time stays as it is."""
        expected_ns, typical_ns = self.without(Fit()).step_ns(), pace.step_ns - pace.stall_ns
        if abs(typical_ns - expected_ns) < abs(pace.step_ns - expected_ns):
            self.stall_ns = pace.stall_ns
        target_ns = pace.step_ns - self.stall_ns
        if self.without.drop_hiccups(target_ns):
            self.assumptions.append("stalls of the host in the window are rare in the run")
        if not (fit := self.without.fit(target_ns)) or fit.surprise > _SURPRISING:
            fit = fit if fit and target_ns < expected_ns else Fit(0)
            replayed_ns = self.without(fit).step_ns()
            self.stall_ns += max(0, target_ns - replayed_ns)
            if (unlike := abs(expected_ns / target_ns - 1)) > GUESSED:
                self.errors.append(min(0.5, unlike / 2))
                self.warnings.append(
                    f"the window that was kept ran at {duration(self.traced_ns)} per step, which "
                    "is unlike the whole run: record for longer, or with --kernels exact"
                )
        return fit
