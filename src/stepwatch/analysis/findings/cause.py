"""A cause before it is priced, and what is known when causes are looked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stepwatch.analysis.attribution.device import Share
from stepwatch.analysis.attribution.evidence import Evidence
from stepwatch.analysis.attribution.host_work import HostWork
from stepwatch.analysis.attribution.roofline import Peaks
from stepwatch.analysis.attribution.rows import CauseName
from stepwatch.analysis.replay.baseline import Baseline
from stepwatch.analysis.replay.fixes import Fix
from stepwatch.analysis.summary import Summary
from stepwatch.recording.stacks import Stack

WORTH_A_LOOK = 0.02  # of a step


class Cause(NamedTuple):
    name: CauseName
    stack: Stack
    ns: float  # per step
    message: str
    assumption: str  # what its fix is taken to do
    fix: Fix
    estimate_ns: float  # the most that it could gain, for when there is no replay
    doubt: float = 0.05  # the share of its gain by which the fix may differ from a real one
    sampling_error_ns: float = 0
    remedy: str = ""


class Case(NamedTuple):
    summary: Summary
    evidence: Evidence
    host: HostWork
    shares: Sequence[Share]
    baseline: Baseline | None
    peaks: Peaks | None

    @property
    def step_ns(self) -> float:
        return self.baseline.step_ns if self.baseline else self.summary.total

    @property
    def idle_ns(self) -> float:
        return max(0, self.step_ns - (self.summary.gpu or 0))

    def uses(self, package: str) -> bool:
        """Whether any stack passes through it."""
        return any(frame.is_in(package) for frame in self.evidence.stacks.frames.values())
