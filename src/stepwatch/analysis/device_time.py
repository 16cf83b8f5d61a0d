"""One device's share of a measurement: its time per step, its kernel table, and the warnings."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from stepwatch.analysis import kernel_table
from stepwatch.analysis.estimate import estimate
from stepwatch.analysis.kernel_table import KernelTable
from stepwatch.recording.measurement import Measurement
from stepwatch.recording.totals import Kernel, Tally
from stepwatch.recording.work import MOST_GRIDS, WorkLog
from stepwatch.words import counted, first_few

_UNLIKE_SHARE = 0.1
Tallies = dict[Kernel, Tally]


@dataclass
class DeviceTime:
    busy_ns: float | None  # over the steady steps
    table: KernelTable
    method: str
    warnings: list[str] = field(default_factory=list)
    partial: bool = False  # much of the work may be missing from `busy_ns`


def _on(device: int, tallies: Tallies) -> list[tuple[Kernel, Tally]]:
    return [item for item in tallies.items() if item[0].device == device]


def _busy_ns(tallies: list[tuple[Kernel, Tally]], timed_busy_ns: float) -> float | None:
    if tallies and not any(tally.timed for _, tally in tallies):
        return None
    timed = sum(tally.total_ns for _, tally in tallies)
    whole = sum(kernel_table.whole_time(tally) for _, tally in tallies)
    return timed_busy_ns * whole / timed if timed else 0


def _whole_run(measurement: Measurement, work: WorkLog) -> tuple[Tallies, float]:
    """Tallies of every launch of the run, and the share of the steps that they rest on."""
    steps, observed = measurement.end.steps, work.tallies(work.observed)
    whole = estimate(work, measurement.steps.rows, 0, steps)
    if measurement.complete or not steps or (whole and whole.covered_steps > steps - 0.5):
        return observed, 1.0
    if whole is None:
        return observed, 0.0
    whole.totals.add(work.before_loop)
    tallies = work.tallies(whole.totals)
    for kernel, seen in observed.items():
        if seen.dispatches > tallies.get(kernel, Tally()).dispatches:
            tallies[kernel] = seen
    return tallies, whole.covered_steps / steps


def _correct_counts(
    tallies: Tallies, launches: dict[str, int], device: int
) -> tuple[Tallies, float]:
    """Where every launch was counted, only times are sampled. Also gives the change in time."""
    estimated: defaultdict[str, float] = defaultdict(float)
    for kernel, tally in tallies.items():
        estimated[kernel.name] += tally.dispatches
    corrected = {}
    for kernel, tally in tallies.items():
        count = launches.get(kernel.name) or estimated[kernel.name]
        corrected[kernel] = Tally().plus(tally, count / estimated[kernel.name])
    for name, count in launches.items():
        if count and name not in estimated:
            corrected[Kernel(device, name, (), False)] = Tally(count)
    before, after = (sum(t.total_ns for t in each.values()) for each in (tallies, corrected))
    return corrected, after / before if before else 1


def device_time(
    measurement: Measurement, work: WorkLog, device: int, first_step: int
) -> DeviceTime:
    facts, rows, end = work.facts, measurement.steps.rows, measurement.end
    steady = estimate(work, rows, first_step, end.steps)
    busy_ns = None
    if steady:
        busy_ns = _busy_ns(_on(device, work.tallies(steady.totals)), steady.totals.busy[device])
    if facts.lower_bound:
        return DeviceTime(busy_ns, KernelTable([], [], 0), facts.method)

    observed = _on(device, work.tallies(work.observed))
    totals, coverage = _whole_run(measurement, work)
    if coverage < 1 and facts.launches and len(work.observed.busy) == 1:
        totals, change = _correct_counts(totals, facts.launches, device)
        busy_ns = busy_ns and busy_ns * change
    table = kernel_table.table_of(
        _on(device, totals),
        measurement.shapes,
        coverage=coverage,
        untimed=kernel_table.count_untimed(observed),
        dropped=facts.dropped,
    )
    warnings = []
    if work.merged_shapes and measurement.shapes:
        warnings.append(
            f"only the first {MOST_GRIDS:,} grid sizes are kept apart: a kernel's row with no grid "
            "holds the rest"
        )
    seen = sum(tally.dispatches for _, tally in observed)
    if table.untimed == seen:
        busy_ns = None
    if table.untimed:
        warnings.append(
            f"{table.untimed} of {seen:.0f} records had no valid timestamps, "
            "and are left out of averages"
        )
    if table.dropped:
        warnings.append(
            f"{table.dropped} records were dropped: the table lacks them, "
            "and GPU time is scaled up for them"
        )
        busy_ns = busy_ns and busy_ns * (1 + table.dropped / seen)
    if steady is None and end.steps:
        warnings.append(
            "no whole step was recorded, so the table holds only the launches that were seen"
        )
    if steady and steady.unlike_ns > _UNLIKE_SHARE * (end.time - rows[0].time):
        warnings.append(
            f"for {steady.unlike_ns / 1e9:.2g} s the loop ran at a pace that no window saw, "
            "so its GPU time there is a guess: use exact mode or run for longer"
        )
    unseen = [row.name for row in table.kernels if not row.total_ns]
    if unseen and busy_ns is not None:
        warnings.append(
            f"GPU time leaves out kernels that were never timed: {first_few(unseen, 5)}"
        )
    is_a_guess = steady is not None and 2 * steady.unlike_ns > end.time - rows[0].time
    method = f"{facts.method}, every launch"
    if coverage < 1:
        windows = counted(work.windows, "window")
        method = f"{facts.method}, sampled in {windows} covering {100 * coverage:.2g}% of the run"
    return DeviceTime(busy_ns, table, method, warnings, partial=bool(unseen) or is_a_guess)
