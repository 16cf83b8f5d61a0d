"""When each step ended: all of the recent ones, and the slowest and ever fewer of the older."""

from __future__ import annotations

from bisect import bisect_left

import numpy as np

from stepwatch.recording.timeline import Column

RECENT = 1 << 15
_ROOM, _THINNING, _SLOW_KEPT = 2 * RECENT, 8, 32


def slowest_among(times: Column, steps: Column) -> Column:
    """The marks that begin the slowest single steps, in order. Only those that stand out."""
    lengths = np.diff(times) * (np.diff(steps) == 1)
    if len(lengths) <= _SLOW_KEPT:
        return np.zeros(0, np.int64)
    slowest = np.sort(lengths.argpartition(-_SLOW_KEPT)[-_SLOW_KEPT:])
    usual = (times[-1] - times[0]) / max(1, steps[-1] - steps[0])
    return np.asarray(slowest[lengths[slowest] > 2 * usual])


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
        is_kept = np.zeros(_ROOM - RECENT, bool)
        slow = slowest_among(*self._marks[:, :-RECENT])
        is_kept[::_THINNING] = is_kept[slow] = is_kept[slow + 1] = True
        old = int(is_kept.sum())
        for row in self._marks:
            row[:old] = row[:-RECENT][is_kept]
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
