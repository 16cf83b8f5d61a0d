"""Makes a measurement of a program that was watched from outside, by finding its steps."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from stepwatch.analysis.attribution.activities import Activity, are_in
from stepwatch.analysis.steps.boundaries import Boundaries, end_of_wait, find_boundaries
from stepwatch.analysis.steps.loop_bodies import LoopBodies
from stepwatch.recording.history import History
from stepwatch.recording.host_log import HostProfile
from stepwatch.recording.measurement import BY_THE_CLOCK, DeviceId, Measurement
from stepwatch.recording.steps import Row, StepLog
from stepwatch.recording.tick_rows import TickRows, loop_thread
from stepwatch.recording.totals import Totals
from stepwatch.recording.window import Capture, Tick
from stepwatch.recording.work import WorkLog

_NO_PATTERN = "no repeating pattern of kernels was found, so this report is by the second"
_LATE = "the first launches of this loop may not have been counted: use --kernels exact"
_LATE_NS = 200_000_000
_SAMPLED_SPANS = 250_000
_UNLIKE, _ENOUGH_TICKS, _SET_UP_LAUNCHES = 1.15, 20, 1_000
_UNCOUNTED = (
    "these kernels cannot be counted between windows, so the step count is an estimate that "
    "ends with the last window: use --kernels exact"
)


def work_by_step(history: History, log: StepLog) -> WorkLog:
    """The windows that were kept, shared out among these steps."""
    work = history.totals.with_no_steps(_SAMPLED_SPANS)
    for capture in history.captures():
        work.add(capture, log)
    return work


def _launches_between(history: History, since: int, until: int) -> float:
    times, counts = zip(*((t.time - since, t.launches.sum()) for t in history.ticks), strict=True)
    return float(np.diff(np.interp([0, until - since], times, counts))[0])


def _launches_per_step(work: WorkLog) -> float:
    """In the window, of those that are counted outside it too. 0 if it holds no whole step."""
    if not (window := work.sampler.sample()) or len(window.marks) < 2:
        return 0
    # The later half, since a graph's first launches may come before they can be counted.
    (since, before), (until, after) = window.marks[[(len(window.marks) - 1) // 2, -1]].tolist()
    extra = window.between(since, until).spans.extra
    launches = np.unique((extra["ordinal"] << 16 | extra["site"])[extra["site"] > 0])
    return float(len(launches) / (after - before))


def _unlike_the_window(history: History, log: StepLog, work: WorkLog) -> list[str]:
    """Launches are counted outside windows too, which shows work that no window saw."""
    seen, first, last = _launches_per_step(work), log.rows[0], log.rows[-1]
    if len(history.ticks) < _ENOUGH_TICKS:
        return []
    counted = _launches_between(history, first.time, last.time) / last.steps
    if not seen or counted < _UNLIKE * seen or work.windows > 1:
        return []
    return [
        f"the run made {counted:.3g} launches per step and its window saw {seen:.3g}, so GPU time "
        "is too low: use --kernels exact"
    ]


def end_of_work(history: History, log: StepLog, work: WorkLog) -> Row:
    """The last mark's row, and then the time that the device took to run what was queued."""
    last, recorded = log.rows[-1], [each for each in work.segments if each.steps]
    if not recorded:
        return last
    latest = recorded[-1]
    backlog = latest.totals.ended - last.time
    if steps := last.steps - latest.last:
        # The host's wait shows it, but that may also be for whatever came after the loop.
        step_ns = max(latest.totals.busy.values(), default=0) / latest.steps
        most = max(0, backlog + steps * step_ns) + step_ns
        backlog = round(min(most, end_of_wait(last.time, history.ticks) - last.time))
    return last._replace(time=last.time + max(0, backlog), waited=last.waited + max(0, backlog))


def marked_measurement(history: History, log: StepLog, work: WorkLog, end: Row) -> Measurement:
    """With the steps known, work that came before or after them is left out."""
    found, in_steps = _measurement(history, log, copy(work), end), Totals()
    (work,) = found.work
    for segment in work.segments:
        in_steps.add(segment.totals)
    if launches := in_steps.sums[:, 0].sum():
        share = min(1, launches / work.observed.sums[:, 0].sum())
        work.facts = replace(
            work.facts, launches={}, recording_ns=round(share * work.facts.recording_ns)
        )
        work.observed, work.before_loop = in_steps, Totals()
    found.notes += [] if found.complete else _unlike_the_window(history, log, work)
    return found


def _measurement(history: History, log: StepLog, work: WorkLog, end: Row) -> Measurement:
    totals, facts = history.totals, history.totals.facts
    work.observed, work.windows = totals.observed, totals.windows
    work.merged_shapes, work.labelled = totals.merged_shapes, totals.labelled
    return Measurement(
        log,
        end,
        end.time - log.rows[0].time,
        [work],
        DeviceId(facts.backend, None, next(iter(facts.devices.values()), facts.backend)),
        shapes=totals.shapes,
        finished=facts.ended,
        complete=_saw_every_launch(history),
        steps_exact=facts.ended,
    )


def find_measurement(history: History, host: HostProfile | None) -> Measurement | None:
    """None if nothing was launched."""
    captures, ticks, facts = history.captures(), history.ticks, history.totals.facts
    bodies = LoopBodies(host) if host else None
    found = find_boundaries(captures, ticks, history.launch_times(), bodies)
    if not (boundaries := found or _launches_as_steps(captures, ticks)):
        return None
    log = _step_log(boundaries, history)
    measurement = _measurement(history, log, work_by_step(history, log), log.rows[-1])
    began_late = any(abs(time - log.rows[0].time) < _LATE_NS for time in facts.uncounted_before)
    is_exact = (boundaries.exact and not began_late) or measurement.complete
    if not (found and is_exact):
        measurement.notes.append(_NO_PATTERN if not found else _LATE if began_late else _UNCOUNTED)
    measurement.single_steps, measurement.step_source = boundaries.single_steps, boundaries.source
    if found and is_exact and (doubt := _doubt(history, log, measurement.work[0], host)):
        measurement.notes.append(doubt)
        is_exact = False
    measurement.steps_exact &= is_exact
    return measurement


def _autotuning(ticks: Sequence[Tick], host: HostProfile | None, until: int) -> int:
    """The launches between the ticks that lie round samples in a compiler."""
    if not host:
        return 0
    samples = host.samples.select(host.samples.time < until)
    compiling = samples.time[are_in(host.stacks, samples.stack, Activity.COMPILATION)]
    launches = np.diff(
        [0, *(tick.launches.sum() for tick in ticks)], append=ticks[-1].launches.sum()
    )
    return int(launches[np.unique(np.searchsorted([tick.time for tick in ticks], compiling))].sum())


def _doubt(history: History, log: StepLog, work: WorkLog, host: HostProfile | None) -> str:
    """A pattern counts only the steps that keep to it. Launches show whether there were others."""
    first, last, ticks = log.rows[0], log.rows[-1], history.ticks
    if not (usual := _launches_per_step(work)) or not ticks:
        return ""
    before = _launches_between(history, 0, first.time)
    before = max(0, before - _autotuning(ticks, host, first.time))
    after = _launches_between(history, last.time, ticks[-1].time)
    during = _launches_between(history, first.time, last.time)
    if during > _UNLIKE * usual * (last.steps + 2) and len(ticks) >= _ENOUGH_TICKS:
        return (
            "some steps launch other kernels than the pattern's, so they may not have been counted"
        )
    around = max(after, before - _SET_UP_LAUNCHES)
    if around > 3 * usual + _SET_UP_LAUNCHES / 10 and around > 0.1 * during:
        return (
            f"{(before + after) / (before + during + after):.0%} of the launches came before or "
            "after this pattern, and any steps among them are not counted"
        )
    return ""


def _saw_every_launch(history: History) -> bool:
    totals, ticks = history.totals, history.ticks
    if totals.windows != 1 or not ticks:
        return False
    covered = [tick for tick in ticks if tick.time <= totals.until]
    return bool(covered) and np.array_equal(covered[-1].launches, ticks[-1].launches)


def _launches_as_steps(captures: Sequence[Capture], ticks: Sequence[Tick]) -> Boundaries | None:
    """Recording slows launches, so windows stand for the rest launch for launch, not by time."""
    points = [(tick.time, int(tick.launches.sum())) for tick in ticks]
    moving = [
        after
        for before, after in zip([(0, 0), *points], points, strict=False)
        if after[1] > before[1]
    ]
    recorded = [capture.spans for capture in captures if len(capture.spans)]
    starts = [int(spans.extra["launched"][0]) for spans in recorded[:1]]
    starts += [time for time, count in points if not count][-1:] if moving and not starts else []
    if not starts and not moving:
        return None
    start = min(starts, default=moving[0][0] - 1 if moving else 0)
    moving = [point for point in moving if point[0] > start]
    ends = [max(int(s.end.max()), int(s.extra["launched"][-1]) + 1) for s in recorded[-1:]]
    if moving and ends and moving[-1][0] <= captures[-1].until + 1:
        last = (ends[0], moving[-1][1])  # the window knows the end better than a tick does
    else:
        last = moving[-1] if moving else (ends[0], 1)
    points = [(start, 0), *(p for p in moving if p[0] < last[0] and p[1] < last[1]), last]
    times, steps = np.array(points).T
    return Boundaries(times, steps, 0, BY_THE_CLOCK)


def _step_log(boundaries: Boundaries, history: History) -> StepLog:
    times, steps, log = boundaries.times, boundaries.steps, StepLog(int(boundaries.times[0]))
    rows = TickRows(history, log)
    rows.threads.add(loop_thread(history))
    log.extend(times[1:-1], steps[1:-1], rows.at)
    # The last step also holds the wait for the whole queue, so its time is no sample.
    log.add_marks(times[-1:], steps[-1:], np.zeros(1, np.int64))
    log.add(rows.at(int(times[-1]), int(steps[-1])))
    return log
