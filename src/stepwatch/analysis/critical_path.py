"""The chain of spans that decides when a timeline ends."""

from __future__ import annotations

import numpy as np

from stepwatch.recording.timeline import Column, Timeline


def critical_path(timeline: Timeline) -> Column:
    """Rows, first to last. The extra column `held_by` says what each span had to wait for."""
    if not len(timeline):
        return np.empty(0, np.int64)
    held_by, row, path = timeline.extra["held_by"].data, int(timeline.end.argmax()), []
    while row >= 0:
        path.append(row)
        row = held_by[row]
    return np.array(path[::-1], np.int64)
