"""When each step ended: all of the recent ones, and ever fewer of the older."""

from __future__ import annotations

from bisect import bisect_left

import numpy as np

from stepwatch.recording.timeline import Column

RECENT = 1 << 15
_ROOM, _THINNING = 2 * RECENT, 8


class StepEnds:
    """`steps[i]` had ended at `times[i]`. Its size is fixed, as growing would slow a loop."""

    def __init__(self, start: int) -> None:
        self._marks = np.empty((2, _ROOM), np.int64)
        self._times, self._steps = (row.data for row in self._marks)
        self._count = 0
        self.append(start, 0)

    @property
    def times(self) -> memoryview:
        return self._times[: self._count]

    @property
    def steps(self) -> memoryview:
        return self._steps[: self._count]

    @property
    def last(self) -> tuple[int, int]:
        return self._times[self._count - 1], self._steps[self._count - 1]

    def append(self, time: int, steps: int) -> None:
        if self._count == _ROOM:
            self._thin()
        self._times[self._count], self._steps[self._count] = time, steps
        self._count += 1

    def extend(self, times: Column, steps: Column) -> None:
        while len(times):
            if self._count == _ROOM:
                self._thin()
            size = min(len(times), _ROOM - self._count)
            own = slice(self._count, self._count + size)
            self._marks[0, own], self._marks[1, own] = times[:size], steps[:size]
            self._count, times, steps = own.stop, times[size:], steps[size:]

    def replace_from(self, marks: Column) -> None:
        """Takes rows of a time and steps, in place of any from the first of them on."""
        if len(marks):
            self._count = bisect_left(self.steps, marks[0, 1])
            self.extend(marks[:, 0], marks[:, 1])

    def rows(self, own: slice) -> Column:
        return self._marks[:, : self._count][:, own].T.copy()

    def between(self, since: int, until: int) -> Column:
        """Rows of a time and the steps by then, from `since` up to but without `until`."""
        return self.rows(slice(bisect_left(self.times, since), bisect_left(self.times, until)))

    def _thin(self) -> None:
        old = (_ROOM - RECENT) // _THINNING
        for row in self._marks:
            row[:old] = row[:-RECENT:_THINNING].copy()
            row[old : old + RECENT] = row[-RECENT:]
        self._count = old + RECENT

    def __reduce__(self) -> tuple[object, ...]:
        return _of_rows, (self.rows(slice(None)),)

    def copy(self) -> StepEnds:
        return _of_rows(self.rows(slice(None)))


def _of_rows(marks: Column) -> StepEnds:
    ends = StepEnds(0)
    ends.replace_from(marks)
    return ends
