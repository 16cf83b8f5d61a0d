"""The figures of every report, whether its run was measured or imported."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from stepwatch.analysis.attribution.rows import Attribution
from stepwatch.analysis.health import Health
from stepwatch.analysis.kernel_table import KernelTable
from stepwatch.analysis.traces.detail import Detail, Steady
from stepwatch.analysis.traces.idle import Idle
from stepwatch.recording.histogram import Histogram, percentiles_of
from stepwatch.recording.host_log import HostProfile
from stepwatch.recording.measurement import Apart, DeviceId, Pacing, Pause
from stepwatch.recording.steps import SlowStep, StepLog
from stepwatch.recording.trace import Trace
from stepwatch.recording.window import Capture
from stepwatch.recording.work import WorkLog

Bound = Literal["gpu", "host", "sync", "communication", "dependency", "launches", "unknown"]
HOST_WORK, WAIT = "host work", "GPU wait"


@dataclass(frozen=True, kw_only=True)
class Summary:
    """One device of one run.

    Times are nanoseconds per steady step. `host`, `wait` and the phases add up to `total`.
    """

    device: DeviceId
    steps: float
    step_source: str
    total: float
    host: float
    wait: float
    gpu: float | None
    table: KernelTable
    warnings: list[str]
    unit: str = "step"
    file: str = ""
    rank: int | None = None
    phases: dict[str, float] = field(default_factory=dict)
    shapes: bool = False
    attribution: Attribution = field(default_factory=Attribution)
    health: Health = field(default_factory=Health)
    # From a timeline: the whole of a trace, or one window of a measured run.
    is_trace: bool = False
    trace: Trace | None = None
    all_processes: Trace | None = None  # where `trace` shows one of a file's several
    detail: Detail | None = None
    idle_causes: Idle | None = None
    # From measuring.
    batches: int = 0
    wall_ns: int = 0
    warmup_steps: int = 0
    warmup_ns: int = 0
    warmup_holds_window: bool = False
    gpu_is_partial: bool = False
    percentiles: dict[int, float] = field(default_factory=dict)
    slowest: SlowStep | None = None
    single_steps: bool = True
    steps_exact: bool = True
    method: str = ""
    windows: int = 0
    overhead: float = 0
    still_attached: bool = False
    pacing: Pacing | None = None
    log: StepLog | None = None
    window: Capture | None = None
    labelled: Capture | None = None
    work: WorkLog | None = None
    host_profile: HostProfile | None = None
    steady_span: tuple[int, int] = (0, 0)  # on the host
    apart: list[Apart] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    is_analysed: bool = False  # beyond its totals
    # From a perf record, which lacks the evidence for them.
    stored_verdict: tuple[Bound, str] | None = None
    stored_path: str = ""

    def without_evidence(self) -> Summary:
        """Small enough to keep for every rank of a job."""
        small = replace(self, trace=None, all_processes=None, window=None, labelled=None)
        return replace(small, work=None, host_profile=None)

    @property
    def busy(self) -> float:
        return min(1, self.gpu / self.total) if self.gpu and self.total else 0

    @property
    def steady(self) -> Steady | None:
        return self.detail.steady if self.detail else None

    @property
    def step_ns(self) -> float | None:
        """A trace's is at the pace of the slower of host and device, so it may exceed `total`."""
        return self.detail.step_ns if self.detail and self.is_trace else self.total or None

    @property
    def idle(self) -> Idle | None:
        """With no timeline, the GPU is taken to idle after syncs for as long as the host waited."""
        if self.idle_causes or not self.gpu or self.gpu_is_partial:
            return self.idle_causes
        idle = max(0, self.total - self.gpu)
        return Idle(idle - min(idle, self.wait), min(idle, self.wait), 0, 0, 0)

    @property
    def delays(self) -> dict[int, float]:
        """Percentiles of the delay that a paced loop's batches caused."""
        if not self.pacing:
            return {}
        worst = self.pacing.worst_delay_ns
        return {
            p: min(ns, worst)
            for p, ns in percentiles_of(Histogram(self.pacing.delays).pairs()).items()
        }
