"""Ties device work to the calls that launched it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.trace import UNKNOWN, Trace


class Calls:
    """Finds calls by their correlation. Where one is used again, by the time too."""

    def __init__(self, timeline: Timeline, rows: Column, correlation: Column) -> None:
        rows = rows[correlation[rows] >= 0]
        rows = rows[np.lexsort((timeline.start[rows], correlation[rows]))]
        ids, is_inner = correlation[rows], np.zeros(len(rows), bool)
        is_inner[1:] = (ids[1:] == ids[:-1]) & (timeline.start[rows[1:]] <= timeline.end[rows[:-1]])
        self._rows, self._ids = rows[~is_inner], ids[~is_inner]
        self._start = timeline.start[self._rows]

    def find(self, ids: Column, times: Column) -> Column:
        if not len(self._ids):
            return np.full(len(ids), UNKNOWN)
        low = np.minimum(self._ids.searchsorted(ids), len(self._ids) - 1)
        high = self._ids.searchsorted(ids, "right") - 1
        while (is_open := low < high).any():
            middle = (low + high + 1) // 2
            has_begun = is_open & (self._start[middle] <= times)
            low, high = np.where(has_begun, middle, low), np.where(has_begun, high, middle - 1)
        return np.where(self._ids[low] == ids, self._rows[low], UNKNOWN)


def with_launches(trace: Trace, launch: Column) -> Trace:
    """`launch` has the row of a call, or UNKNOWN, for each row of the trace's work."""
    pairs = np.c_[launch, trace.work][launch != UNKNOWN].astype(np.int32)
    return replace(trace, timeline=replace(trace.timeline, dependencies=pairs))
