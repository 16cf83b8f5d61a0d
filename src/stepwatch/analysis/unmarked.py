"""Summarises a program that marks no steps, from its history."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwatch.analysis.boundaries import Boundaries, find_boundaries
from stepwatch.analysis.summary import Summary, summarise
from stepwatch.recording.history import History
from stepwatch.recording.measurement import BY_THE_CLOCK, DeviceId, Measurement
from stepwatch.recording.steps import Row, StepLog
from stepwatch.recording.window import Capture, Tick
from stepwatch.recording.work import WorkLog
from stepwatch.words import counted

_NO_PATTERN = "no repeating pattern of kernels was found, so this report is by the second"
_LATE = "the first launches of this loop may not have been counted: use --kernels exact"
_LATE_NS = 200_000_000
_SAMPLED_SPANS = 250_000
_UNCOUNTED = (
    "these kernels cannot be counted between windows, so the step count is an estimate that "
    "ends with the last window: use --kernels exact"
)


def summarise_unmarked(history: History, shapes: bool, notes: Sequence[str] = ()) -> list[Summary]:
    """One summary for each device. None at all if nothing was launched."""
    captures, ticks, totals = history.captures(), history.ticks, history.totals
    found = find_boundaries(captures, ticks)
    boundaries = found or _launches_as_steps(captures, ticks)
    if boundaries is None:
        return []
    log = _step_log(boundaries, ticks)
    work = WorkLog(totals.facts, _SAMPLED_SPANS)
    for capture in captures:
        work.add(capture, log)
    work.observed, work.windows = totals.observed, totals.windows
    complete = _saw_every_launch(history)
    began = log.rows[0].time
    began_late = any(abs(time - began) < _LATE_NS for time in totals.facts.uncounted_before)
    exact = (boundaries.exact and not began_late) or complete
    notes = list(notes)
    if not found:
        notes.append(_NO_PATTERN)
    elif not exact:
        notes.append(_LATE if began_late else _UNCOUNTED)
    kernels = counted(boundaries.kernels_per_step, "kernel")
    facts, end = totals.facts, log.rows[-1]
    measurement = Measurement(
        log,
        end,
        end.time - log.rows[0].time,
        [work],
        DeviceId(facts.backend, None, next(iter(facts.devices.values()), facts.backend)),
        shapes=shapes,
        finished=facts.ended,
        complete=complete,
        notes=notes,
        single_steps=boundaries.single_steps,
        step_source=f"a repeating pattern of {kernels}" if found else BY_THE_CLOCK,
        steps_exact=exact and facts.ended,
    )
    if found:
        return summarise(measurement)
    return [summary.per_second() for summary in summarise(measurement, find_warmup=False)]


def _saw_every_launch(history: History) -> bool:
    totals, ticks = history.totals, history.ticks
    if totals.windows != 1 or not ticks:
        return False
    covered = [tick for tick in ticks if tick.time <= totals.until]
    return bool(covered) and covered[-1].launches == ticks[-1].launches


def _launches_as_steps(captures: Sequence[Capture], ticks: Sequence[Tick]) -> Boundaries | None:
    """Recording slows launches, so windows stand for the rest launch for launch, not by time."""
    points = [(tick.time, sum(tick.launches.values())) for tick in ticks]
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
    return Boundaries(times, steps, 0)


def _step_log(boundaries: Boundaries, ticks: Sequence[Tick]) -> StepLog:
    times, steps = boundaries.times, boundaries.steps
    known = np.array([(tick.time - times[0], tick.waited) for tick in ticks] or [(0, 0)])
    waited = np.interp(times - times[0], known[:, 0], known[:, 1] - known[0, 1]).astype(np.int64)
    log = StepLog(int(times[0]))
    for time, step, wait in np.c_[times, steps, waited - waited[0]][1:].tolist():
        before = log.rows[-1]
        added = step - before.steps
        # The last step also holds the wait for the whole queue, so it is no sample.
        sample = [(time - before.time) / added] if step < steps[-1] else []
        log.add(Row(time, step, step, wait), sample)
    return log
