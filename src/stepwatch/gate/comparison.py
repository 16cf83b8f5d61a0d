"""What changed between two runs, and whether that can be told from noise."""

from __future__ import annotations

from math import hypot, sqrt
from typing import Literal, NamedTuple

import numpy as np

from stepwatch.analysis.kernel_table import table_of
from stepwatch.analysis.summary import Summary
from stepwatch.gate.lines import changed_lines, line_times
from stepwatch.gate.parts import parts_of
from stepwatch.gate.series import Parts

Outcome = Literal["slower", "faster", "same", "inconclusive"]
# One run cannot show how runs differ. These deviations are typical of a quiet machine.
GPU_NOISE, HOST_NOISE = 0.01, 0.05
_CPU_DEVICES = ("pthread", "cpu", "swiftshader", "llvmpipe")
_SAMPLING, _MOST_LINES = 0.02, 5
_KERNEL_NOISE_US, _TWO_SIDED_95, _P90 = 0.05, 1.96, 1.28


class Side(NamedTuple):
    """One run. Times are microseconds per step."""

    label: str
    kind: Literal["perf record", "trace"]
    device: str
    step_us: float
    standard_error: float  # the standard error of that, as a share, from the steps' own spread
    parts: Parts
    counts: dict[str, float]  # launches per step, by kernel
    guessed: frozenset[str] = frozenset()  # kernels whose time is a share of a pass
    has_steps: bool = True

    @property
    def gpu_noise(self) -> float:
        is_cpu = any(word in self.device.lower() for word in _CPU_DEVICES)
        return HOST_NOISE if is_cpu else GPU_NOISE

    @property
    def noise_us(self) -> float:
        gpu = min(self.parts.gpu or 0, self.step_us)
        between = self.gpu_noise * gpu + HOST_NOISE * (self.step_us - gpu)
        return hypot(between, self.standard_error * self.step_us)


class Difference(NamedTuple):
    kind: str  # "step", "phase", "gpu", "kernel" or "line"
    name: str
    base_us: float
    new_us: float
    noise_us: float | None  # what noise exceeds once in twenty. None if it is not known
    base_count: float | None = None
    new_count: float | None = None

    @property
    def change_us(self) -> float:
        return self.new_us - self.base_us

    @property
    def is_clear(self) -> bool:
        return self.noise_us is not None and abs(self.change_us) > self.noise_us


class Compared(NamedTuple):
    outcome: Outcome
    ratio: float | None  # new over base
    interval: tuple[float, float] | None
    labels: tuple[str, str]
    total: Difference | None
    parts: list[Difference]  # the largest first
    method: str
    warnings: list[str]
    pairs: int | None = None


def side_of_record(label: str, summary: Summary) -> Side:
    steps, spread = max(1, summary.steps - summary.warmup_steps), 0.0
    if summary.percentiles:
        spread = (summary.percentiles[90] - summary.percentiles[50]) / _P90 / summary.total
    rows = summary.table.rows
    return Side(
        label,
        "perf record",
        summary.device.name,
        summary.total / 1e3,
        max(0, spread) / sqrt(max(1, min(steps, summary.batches or steps))),
        parts_of(summary),
        {row.label: row.count / (summary.steps or 1) for row in rows},
        frozenset(row.label for row in rows if row.estimated),
    )


def sides_of_traces(*traces: Summary) -> list[Side]:
    """Together, so that a kernel has the same short name in both. Each must have a time."""
    table = table_of(
        (item for each in traces if each.steady for item in each.steady.kernels.items()),
        from_a_trace=True,
    )
    names = {row.full_name: row.name for row in table.rows}
    sides = []
    for trace in traces:
        summary = trace.detail
        assert summary
        parts, counts, steady = Parts({}, None, {}), {}, summary.steady
        if steady:
            per_step = 1e3 * steady.steps
            idle = {f"idle: {cause}": ns / per_step for cause, ns in steady.idle._asdict().items()}
            kernels = {names[k.name]: t.total_ns / per_step for k, t in steady.kernels.items()}
            counts = {names[k.name]: t.dispatches / steady.steps for k, t in steady.kernels.items()}
            parts = Parts(idle, steady.busy_ns / per_step, kernels)
        step_ns, times = summary.step_ns or (steady.length if steady else 0), summary.step_times[1:]
        standard_error = (
            float(np.std(times, ddof=1) / sqrt(len(times)) / step_ns) if len(times) > 1 else 0.05
        )
        sides.append(
            Side(
                trace.file,
                "trace",
                "",
                step_ns / 1e3,
                standard_error,
                parts._replace(lines=line_times(trace)),
                counts,
                has_steps=bool(summary.steps),
            )
        )
    return sides


def differences(base: Side, new: Side) -> list[Difference]:
    def noise(share: float, *times: float, floor: float = 0) -> float:
        return _TWO_SIDED_95 * hypot(*(share * us for us in times), floor)

    found, of_the_gpu = [], max(base.gpu_noise, new.gpu_noise)
    for name in {**base.parts.host, **new.parts.host} if base.kind == new.kind else ():
        times = base.parts.host.get(name, 0), new.parts.host.get(name, 0)
        share = hypot(HOST_NOISE, base.standard_error, new.standard_error)
        bound = min(
            noise(share, *times), noise(1, base.noise_us, new.noise_us) + noise(share, min(times))
        )
        found.append(
            Difference("phase", name, *times, max(bound, noise(GPU_NOISE / 2, base.step_us)))
        )
    if base.parts.gpu is not None and new.parts.gpu is not None:
        times = base.parts.gpu, new.parts.gpu
        found.append(Difference("gpu", "GPU execution", *times, noise(of_the_gpu, *times)))
        for name in {**base.parts.kernels, **new.parts.kernels}:
            times = base.parts.kernels.get(name, 0), new.parts.kernels.get(name, 0)
            counts = base.counts.get(name, 0), new.counts.get(name, 0)
            bound = noise(2 * of_the_gpu, *times, floor=_KERNEL_NOISE_US * max(counts))
            is_guessed = name in base.guessed | new.guessed
            found.append(Difference("kernel", name, *times, None if is_guessed else bound, *counts))
    for name, before, after in changed_lines([base.parts.lines], new.parts.lines)[:_MOST_LINES]:
        bound = noise(HOST_NOISE, before, after, floor=_SAMPLING * base.step_us)
        found += [Difference("line", name, before, after, bound)] if base.kind == new.kind else []
    return sorted((e for e in found if e.base_us or e.new_us), key=lambda e: -abs(e.change_us))


def compare_sides(base: Side, new: Side, warnings: list[str]) -> Compared:
    share = _TWO_SIDED_95 * hypot(base.noise_us / base.step_us, new.noise_us / new.step_us)
    ratio = new.step_us / base.step_us
    interval = (ratio / (1 + share), ratio * (1 + share))
    outcome: Outcome = (
        "slower" if interval[0] > 1 else "faster" if interval[1] < 1 else "inconclusive"
    )
    if base.kind != new.kind:
        warnings = [
            *warnings,
            "a profiler slows the host, so a trace's step is not like a record's",
        ]
        outcome = "inconclusive"
    elif base.device != new.device:
        warnings = [*warnings, f"the devices differ: {base.device!r} and {new.device!r}"]
    method = (
        f"one run each cannot show the noise between runs, so {GPU_NOISE:.0%} of a GPU's time and "
        f"{HOST_NOISE:.0%} of a CPU's are assumed, on top of the steps' own spread"
    )
    name = "a step" if base.has_steps else "the whole trace"
    total = Difference("step", name, base.step_us, new.step_us, share * base.step_us)
    labels = base.label, new.label
    return Compared(
        outcome, ratio, interval, labels, total, differences(base, new), method, warnings
    )
