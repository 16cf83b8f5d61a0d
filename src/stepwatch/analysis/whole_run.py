"""The summary of a measured run's totals, for each device that did work."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from stepwatch.analysis.device_time import DeviceTime, device_time
from stepwatch.analysis.estimate import recording_cost_ns
from stepwatch.analysis.health import Health, health_of
from stepwatch.analysis.kernel_table import KernelTable
from stepwatch.analysis.summary import Summary
from stepwatch.analysis.warmup import first_steady_row
from stepwatch.recording.histogram import merged, ns_of, percentiles_of
from stepwatch.recording.measurement import BY_THE_CLOCK, START_UP, DeviceId, Measurement, Pacing
from stepwatch.recording.steps import Row, SlowStep, StepLog
from stepwatch.recording.timeline import Column
from stepwatch.recording.work import WorkLog

_EVENTS_ARE_RIGHT = 0.9
_BEHIND = 1.12  # records of tiny kernels can add up to a little more than the wall time
# What a wait may last beyond the work that it waits for: in each batch, and for each launch.
_WAIT_LATENCY_NS, _LAUNCH_LATENCY_NS = 1_500_000, 100_000
_HICCUP_NS = 20_000_000  # and once a run, for a thread that the host woke late


def summarise_totals(measurement: Measurement, unit: str) -> list[Summary]:
    """The device that the user named comes first, and otherwise the busiest."""
    has_steps = measurement.step_source != BY_THE_CLOCK
    steady_row = first_steady_row(measurement) if has_steps else 0
    devices = _devices_at_work(measurement) or {_device_in_use(measurement): []}
    found = [_summary(measurement, steady_row, *each) for each in devices.items()]
    return [replace(each, unit=unit) if has_steps else _per_second(each) for each in found]


def _per_second(summary: Summary) -> Summary:
    scale = 1e9 / summary.total if summary.total else 0
    return replace(
        summary,
        unit="second",
        steps=summary.wall_ns / 1e9,
        batches=0,
        total=summary.total * scale,
        host=summary.host * scale,
        wait=summary.wait * scale,
        phases={name: ns * scale for name, ns in summary.phases.items()},
        gpu=summary.gpu and summary.gpu * scale,
        percentiles={},
        slowest=None,
        log=None,
    )


def _device_in_use(measurement: Measurement) -> DeviceId:
    """For when no work was recorded."""
    for facts in (work.facts for work in measurement.work if work.facts.used):
        return DeviceId(facts.backend, None, next(iter(facts.devices.values()), "a device"))
    return measurement.device


def _devices_at_work(measurement: Measurement) -> dict[DeviceId, list[WorkLog]]:
    found: dict[DeviceId, list[WorkLog]] = {}
    busy: Counter[DeviceId] = Counter()
    for work in measurement.work:
        for index, busy_ns in work.observed.busy.items():
            name = work.facts.devices.get(index, f"device {index}")
            device = DeviceId(work.facts.backend, index, name)
            found.setdefault(device, []).append(work)
            busy[device] += round(busy_ns)
    named = measurement.device
    if named.number is not None:
        return {named: next((logs for each, logs in found.items() if each[:2] == named[:2]), [])}
    return {device: found[device] for device, _ in busy.most_common()}


def _best_device_time(
    measurement: Measurement, device: DeviceId, logs: list[WorkLog], steady: Row
) -> DeviceTime:
    """Kernel records where they give a figure, and otherwise events where those are right."""
    steady_ns = measurement.end.time - steady.time
    best = None
    for work in logs:
        found = device_time(measurement, work, device.number or 0, steady.steps)
        if work.facts.lower_bound:
            share = (found.busy_ns or 0) / max(1, steady_ns)
            if best and best.busy_ns is not None:
                break
            if share < _EVENTS_ARE_RIGHT:
                found.busy_ns = None
                found.warnings.append(
                    "events cannot tell GPU time from idle time in this loop: they show only "
                    f"that the GPU was busy for at least {100 * share:.0f}% of it"
                )
            if best:
                found.table, found.warnings = best.table, best.warnings + found.warnings
        best = found
    if best:
        return best
    if device.backend == "cpu":
        return DeviceTime(None, KernelTable([], []), "host clock only")
    return DeviceTime(None, KernelTable([], []), "host clock only", ["no device work was recorded"])


def _fall_back_on_submissions(found: DeviceTime, pacing: Pacing | None, steps: int) -> None:
    """A paced loop timestamps every submission, which is better than a guess."""
    if pacing and pacing.busy_ns_per_step and (found.busy_ns is None or found.partial):
        found.busy_ns, found.partial = pacing.busy_ns_per_step * steps, False
        found.method = "each submission's own timestamps, which include the gaps between launches"
        found.warnings = []
        if found.table.kernels:
            found.warnings = ["the kernel table comes from a sample that is unlike the whole run"]


def _total_and_wait(
    measurement: Measurement, logs: list[WorkLog], steady: Row, busy_ns: float | None
) -> tuple[float, float]:
    """The steady steps' time, corrected for a device that lags the host at either end."""
    end = measurement.end
    total, wait = end.time - steady.time, end.waited - steady.waited
    correction = 0.0
    if busy_ns and busy_ns > total:
        # The device went on working while the host did something else after its last mark.
        after_last_mark = measurement.steps.rows[0].time + measurement.wall_ns - end.time
        correction = min(busy_ns - total, max(0, after_last_mark))
    elif busy_ns and measurement.finished:
        # Work that warm-up left in the queue held the steady steps up, but it is not theirs.
        warm = (s.totals.ended for w in logs for s in w.segments if s.last <= steady.steps)
        correction = -min(max(0, max(warm, default=0) - steady.time), total - busy_ns)
    return total + correction, min(max(0, wait + correction), total + correction)


def _phase_times(log: StepLog, steady: Row, end: Row, room: float) -> dict[str, float]:
    spent: dict[str, float] = {}
    for name, after, before in zip_longest(log.phase_names, end.phases, steady.phases):
        ns = max(0, (after or 0) - (before or 0))
        if name in log.ranges and (stem := re.sub(r"\d+", "#", name)) in log.ranges:
            name = stem  # the sampler gave up keeping these apart
        if name is not None and (ns or name not in log.ranges):
            spent[name] = spent.get(name, 0) + ns
    fit = min(1, room / (sum(spent.values()) or 1))
    return {name: fit * ns for name, ns in spent.items()}


def _slowest(log: StepLog, steady_row: int, durations: Column) -> SlowStep | None:
    """Of the steady steps. Its number is 0 where it is known only from the histogram."""
    first, last = log.rows[steady_row].steps, log.rows[-1].steps
    unnumbered = SlowStep(ns_of(int(durations[-1, 0])), 0) if len(durations) else None
    return next((each for each in log.slowest if first < each.number <= last), unnumbered)


def _check_against_wall_time(found: DeviceTime, total: float, finished: bool) -> None:
    if not found.busy_ns or found.busy_ns <= _BEHIND * total:
        return
    if not finished:
        found.warnings.append("the host is running ahead of the GPU, so its time is too low so far")
        return
    found.warnings.append(
        "the work that was sampled would take longer than the run, so the GPU was faster outside "
        "the windows: its time is capped, and kernel times are too high"
    )
    found.busy_ns = total


def _check_waits(found: DeviceTime, total: float, wait: float, batches: int) -> None:
    launches = sum(row.count for row in found.table.rows)
    latency = _HICCUP_NS + batches * _WAIT_LATENCY_NS + launches * _LAUNCH_LATENCY_NS
    if found.busy_ns is not None and wait - found.busy_ns > max(latency, 0.3 * total):
        found.partial = True
        found.warnings.append(
            "the host waited far longer than the recorded work ran: the device was busy with "
            "something else, such as earlier work, another program or WebGPU copies"
        )


def _health(measurement: Measurement, device: DeviceId, steady: Row) -> Health:
    if not measurement.vitals.series:
        return Health()
    marks, since, until = (
        measurement.steps.ends.rows(slice(None)),
        steady.time,
        measurement.end.time,
    )
    if measurement.step_source == BY_THE_CLOCK:
        marks = np.array([[since, 0], [until, (until - since) / 1e9]])
    return health_of(measurement.vitals, device, marks, (since, until))


def _summary(
    measurement: Measurement, steady_row: int, device: DeviceId, logs: list[WorkLog]
) -> Summary:
    log, end = measurement.steps, measurement.end
    start, steady = log.rows[0], log.rows[steady_row]
    found = _best_device_time(measurement, device, logs, steady)
    _fall_back_on_submissions(found, measurement.pacing, end.steps - steady.steps)
    total, wait = _total_and_wait(measurement, logs, steady, found.busy_ns)
    _check_against_wall_time(found, total, measurement.finished)
    _check_waits(found, total, wait, end.batches)
    phases = _phase_times(log, steady, end, total - wait)
    per_step = 1 / (end.steps - steady.steps) if end.steps else 0
    related = [w for w in measurement.work if device.backend in (w.facts.backend, "cpu")]
    found.partial |= found.busy_ns is None and any(w.facts.failed for w in related)
    warnings = [*measurement.notes, *(n for w in related for n in w.facts.notes), *found.warnings]
    warnings += measurement.host_notes
    has_steps = measurement.step_source != BY_THE_CLOCK  # or windows have nothing to be set against
    cost = sum(
        w.facts.stall_ns
        + (recording_cost_ns(w, steady, log.rows[-1]) if has_steps else w.facts.recording_ns)
        for w in measurement.work
    )
    wall_ns, durations = max(1, measurement.wall_ns), merged(log.durations[steady_row:])
    paused_ns = sum(each.ns for each in measurement.apart if each.kind != START_UP)
    slowest = _slowest(log, steady_row, durations)
    most = slowest.ns if slowest else 0  # a bucket's middle may lie above it
    # Our host time costs nothing while the device has work anyway.
    idle = max(0, 1 - (found.busy_ns or 0) / max(1, total))
    return Summary(
        device=device,
        steps=end.steps,
        batches=end.batches,
        wall_ns=measurement.wall_ns + paused_ns,
        warmup_steps=steady.steps,
        warmup_ns=max(steady.time, round(end.time - total)) - start.time,  # with its queued work
        warmup_holds_window=any(start.time < w.first_window_until < steady.time for w in logs),
        total=total * per_step,
        host=max(0, total - wait - sum(phases.values())) * per_step,
        wait=wait * per_step,
        phases={name: ns * per_step for name, ns in phases.items()},
        gpu=None if found.busy_ns is None else found.busy_ns * per_step,
        gpu_is_partial=found.partial,
        percentiles={p: min(ns, most) for p, ns in percentiles_of(durations).items()},
        slowest=slowest if measurement.single_steps else None,
        single_steps=measurement.single_steps,
        step_source=measurement.step_source,
        steps_exact=measurement.steps_exact,
        method=found.method,
        windows=sum(w.windows for w in logs if not w.facts.lower_bound),
        overhead=min(1, cost / (wall_ns + paused_ns) + min(idle, measurement.own_ns / wall_ns)),
        still_attached=measurement.still_attached or any(w.facts.cannot_detach for w in logs),
        table=found.table,
        warnings=list(dict.fromkeys(warnings)),
        pacing=measurement.pacing,
        window=next((w.sampler.sample() for w in logs if not w.facts.lower_bound), None),
        labelled=next((w.labelled for w in logs if w.labelled), None),
        work=next((w for w in logs if not w.facts.lower_bound), None),
        health=_health(measurement, device, steady),
        host_profile=measurement.host,
        steady_span=(steady.time, end.time),
        apart=measurement.apart,
        pauses=measurement.pauses,
        log=log,
        shapes=measurement.shapes,
    )
