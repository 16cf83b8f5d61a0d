"""The attribution in a perf record."""

from __future__ import annotations

from typing import Annotated

import msgspec

from stepwatch.analysis.attribution.places import NOWHERE, Place
from stepwatch.analysis.attribution.rows import (
    Attribution,
    CauseName,
    Drift,
    Finding,
    Line,
    Operator,
    SlowCause,
    SlowStepRow,
)
from stepwatch.analysis.health import Amount, GpuState, Memory
from stepwatch.recording.measurement import Apart


class _Place(msgspec.Struct, kw_only=True):
    file: str | None = None
    line: int | None = None
    function: str | None = None

    @property
    def place(self) -> Place:
        return Place(self.file, self.line, self.function)


class _Finding(_Place):
    cause: CauseName
    us: Amount
    gain_us: Amount
    gain_error_us: Amount
    message: str
    callers: list[_Place] = msgspec.field(default_factory=list)
    inside: _Place | None = None

    def row(self) -> Finding:
        ns, gain, error = (1e3 * us for us in (self.us, self.gain_us, self.gain_error_us))
        callers, inside = (
            [each.place for each in self.callers],
            self.inside.place if self.inside else NOWHERE,
        )
        return Finding(self.cause, self.place, ns, gain, error, self.message, callers, inside)


class _Line(_Place):
    host_us: Amount
    wait_us: Amount
    gpu_us: Amount
    gpu_idle_us: Amount
    launches: Amount

    def row(self) -> Line:
        host, wait, gpu, idle = (
            1e3 * us for us in (self.host_us, self.wait_us, self.gpu_us, self.gpu_idle_us)
        )
        return Line(self.place, host, wait, gpu, idle, self.launches)


class _Operator(msgspec.Struct):
    name: str
    gpu_us: Amount
    calls: Amount
    backward_us: Amount = 0
    optimizer_us: Amount = 0
    flops: Amount | None = None
    bytes: Amount | None = None
    flops_per_s: Amount | None = None
    bytes_per_s: Amount | None = None
    roofline_pct: Amount | None = None

    def row(self) -> Operator:
        rates = ((self.flops, self.flops_per_s), (self.bytes, self.bytes_per_s))
        known_ns = next((1e9 * amount / rate for amount, rate in rates if amount and rate), 0)
        roofline = None if self.roofline_pct is None else self.roofline_pct / 100
        backward, optimizer = 1e3 * self.backward_us, 1e3 * self.optimizer_us
        return Operator(
            self.name,
            1e3 * self.gpu_us,
            self.calls,
            backward,
            optimizer,
            self.flops,
            self.bytes,
            roofline,
            known_ns,
        )


class _SlowStep(_Place):
    index: Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
    us: Amount
    lost_us: Amount
    cause: SlowCause
    kind: str
    inside: _Place | None = None

    def row(self) -> SlowStepRow:
        inside, times = self.inside.place if self.inside else NOWHERE, (self.us, self.lost_us)
        ns, lost_ns = (1e3 * us for us in times)
        return SlowStepRow(self.index, ns, lost_ns, self.cause, self.kind, self.place, inside)


class _Drift(_Place):
    first_us: Amount
    last_us: Amount
    kind: str
    kernel: str | None = None

    def row(self) -> Drift:
        return Drift(1e3 * self.first_us, 1e3 * self.last_us, self.kind, self.place, self.kernel)


class _Apart(msgspec.Struct):
    kind: str
    total_us: Amount
    count: int
    steps: list[int]


class RecordedAttribution(msgspec.Struct):
    findings: list[_Finding] = msgspec.field(default_factory=list)
    lines: list[_Line] = msgspec.field(default_factory=list)
    lines_method: str | None = None
    operators: list[_Operator] = msgspec.field(default_factory=list)
    modules: list[_Operator] = msgspec.field(default_factory=list)
    mfu_pct: Amount | None = None
    mfu_precision: str | None = None
    slow_steps: list[_SlowStep] = msgspec.field(default_factory=list)
    drift: _Drift | None = None
    memory: Memory | None = None
    gpu_health: GpuState | None = None
    apart: list[_Apart] = msgspec.field(default_factory=list)

    def attribution(self) -> Attribution:
        return Attribution(
            [each.row() for each in self.findings],
            [each.row() for each in self.lines],
            [each.row() for each in self.operators],
            [each.row() for each in self.modules],
            None if self.mfu_pct is None else self.mfu_pct / 100,
            self.mfu_precision or "",
            method=self.lines_method or "",
            slow_steps=[each.row() for each in self.slow_steps],
            drift=self.drift.row() if self.drift else None,
        )

    def time_apart(self) -> list[Apart]:
        return [
            Apart(each.kind, round(1e3 * each.total_us), each.count, each.steps)
            for each in self.apart
        ]
