"""Finds where warm-up ends."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from stepwatch.recording.measurement import Measurement
from stepwatch.recording.steps import Row

_SLOW = 1.1
_FIRST_FEW_STEPS, _FIRST_FEW_SHARE = 5, 0.05
_WORTH_SHOWING_NS, _BRIEF_NS = 5_000_000, 250_000_000
_SHORT_RUN_NS, _BRIEF_WINDOW_NS = 5_000_000_000, 1_500_000_000
_CLOSING_NS, _COLLECTING_NS = 15_000_000, 200_000_000


def first_steady_row(measurement: Measurement) -> int:
    """In a short run our own first window weighs on the figures, so it counts as warm-up too."""
    rows, end = measurement.steps.rows, measurement.end
    found = max(warmup_end(rows, end), _row_after_device_start_up(measurement))
    if measurement.wall_ns < _SHORT_RUN_NS and not measurement.complete:
        for closed in (work.first_window_until for work in measurement.work):
            if 0 < closed - rows[0].time < _BRIEF_WINDOW_NS:
                # Under `watch`, the window's records are then added up in the loop's own process.
                delays = (_COLLECTING_NS if measurement.own_ns else 0, _CLOSING_NS)
                found = max(found, *(_row_after(rows, end, found, closed + ns) for ns in delays))
    return found


def _row_after_device_start_up(measurement: Measurement) -> int:
    """A driver may compile behind the host's back, while the first steps stand in the queue."""
    rows, end, found = measurement.steps.rows, measurement.end, 0
    least = max(_WORTH_SHOWING_NS, _FIRST_FEW_SHARE * (end.time - rows[0].time))
    for work in (each for each in measurement.work if not each.facts.lower_bound):
        free_at = 0
        for segment in takewhile(lambda each: each.first < _FIRST_FEW_STEPS, work.segments):
            totals = segment.totals
            stalled = totals.ended - max(free_at, segment.until) - sum(totals.busy.values())
            if stalled > least and 2 * segment.last <= end.steps:
                found = max(found, bisect_left(rows, segment.last, key=lambda row: row.steps))
            free_at = max(free_at, totals.ended)
    return found


def _row_after(rows: Sequence[Row], end: Row, first: int, time: int) -> int:
    """The first row after `time`, or 0 if that would leave too little."""
    last = bisect_left(rows, time, key=lambda row: row.time)
    if last == len(rows) or 2 * rows[last].steps > end.steps:
        return 0
    pace = (end.time - rows[last].time) / (end.steps - rows[last].steps)
    for index in range(first, last):
        before, after = rows[index], rows[index + 1]
        # Steps this quick are filling the queue. Their work belongs with the time that it takes.
        gained = pace * (after.steps - before.steps) - (after.time - before.time)
        if gained > max(after.time - before.time, 0.002 * (end.time - rows[0].time)):
            return index
    return last


def warmup_end(rows: Sequence[Row], end: Row) -> int:
    """The row from which the loop is steady: 0 if it is from the start.

    Warm-up is the opening stretch, in the first half of the steps, that took longest beyond 1.1
    times the pace of the second half. A hiccup among steady steps is not warm-up.
    """
    time = np.array([row.time - rows[0].time for row in rows])
    steps = np.array([row.steps for row in rows])
    half = int(np.searchsorted(steps, steps[-1] / 2, "right")) - 1
    if half < 1:
        return 0
    pace = (time[-1] - time[half]) / (steps[-1] - steps[half])
    time, steps = time[: half + 1], steps[: half + 1]
    is_slow = np.diff(time) > _SLOW * pace * np.diff(steps)
    slow_steps = np.r_[0, np.cumsum(np.diff(steps) * is_slow)]
    first_few = steps <= max(_FIRST_FEW_STEPS, _FIRST_FEW_SHARE * end.steps)
    excess = time - _SLOW * pace * steps
    best = int(np.argmax(excess * (first_few | (2 * slow_steps >= steps))))
    if 4 * steps[best] > end.steps and time[best] > _BRIEF_NS:
        best = int(np.argmax(excess * first_few))  # so much of the run is a change of pace
    lost = time[best] - pace * steps[best]
    matters = lost >= 0.01 * (end.time - rows[0].time) or lost >= max(_WORTH_SHOWING_NS, 2 * pace)
    return best if matters else 0
