"""The last steps of a long trace, which are enough to price a change."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stepwatch.analysis.traces.detail import Detail
from stepwatch.recording.trace import UNKNOWN, Kind, Trace, Wait

_MOST_ACTIVITIES, _MOST_SLICES, _FEWEST_STEPS = 8_000, 200_000, 4


def last_steps(trace: Trace, detail: Detail) -> tuple[Trace, int]:
    """Also how many steps that is, or 0 where none were found."""
    timeline, work, ends = trace.timeline, trace.work, detail.step_ends
    share = min(_MOST_ACTIVITIES / max(1, len(work)), _MOST_SLICES / max(1, len(timeline)))
    kept = max(_FEWEST_STEPS, int(share * len(ends)))
    if share >= 1 or (len(ends) and kept >= len(ends)):
        return trace, detail.steps
    if len(ends):
        since = int(ends[-kept - 1]) - detail.clock_shift_ns
    else:
        since = int(np.quantile(timeline.end[work] if len(work) else timeline.end, 1 - share))
    is_kept = timeline.end > since
    if len(work):
        calls, launched = timeline.dependencies.T
        first = timeline.start[calls[is_kept[launched]]].min(initial=since)
        is_work = np.isin(timeline.extra["kind"], (Kind.KERNEL, Kind.TRANSFER))
        is_kept = np.where(is_work, is_kept, timeline.end > first)
    rows = np.flatnonzero(is_kept)

    def moved(row: int) -> int:
        return int(rows.searchsorted(row)) if row != UNKNOWN and is_kept[row] else UNKNOWN

    waits = {
        moved(row): Wait(wait.stream, wait.recorded_on, moved(wait.record))
        for row, wait in trace.waits.items()
        if is_kept[row] and (wait.record == UNKNOWN or is_kept[wait.record])
    }
    excerpt = replace(trace, timeline=timeline.select(rows), waits=waits)
    return excerpt, int(detail.step_sizes[-kept:].sum())
