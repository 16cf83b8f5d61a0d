"""Finds where warm-up ends."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from stepwatch.timeline.measurement import Measurement
from stepwatch.timeline.steps import Row

_SLOW = 1.1
_FIRST_FEW_STEPS, _FIRST_FEW_SHARE = 5, 0.05
_WORTH_SHOWING_NS, _BRIEF_NS = 5_000_000, 250_000_000
_CLOSING_NS, _SHORT_WINDOW_NS, _COST_THAT_SHOWS = 15_000_000, 2_000_000_000, 0.005


def first_steady_row(measurement: Measurement) -> int:
    """In a short run our own first window weighs on the figures, so it counts as warm-up too."""
    rows, end = measurement.steps.rows, measurement.end
    found = warmup_end(rows, end)
    for work in measurement.work:
        closed = work.first_window_until + _CLOSING_NS
        cost = (work.facts.stall_ns + work.facts.recording_ns) / max(1, work.windows)
        if (
            0 < closed - rows[0].time < _SHORT_WINDOW_NS
            and cost > _COST_THAT_SHOWS * measurement.wall_ns
        ):
            after = bisect_left(rows, closed, key=lambda row: row.time)
            if after < len(rows) and 2 * rows[after].steps <= end.steps:
                found = max(found, after)
    return found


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
