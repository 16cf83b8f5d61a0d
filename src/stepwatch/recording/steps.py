"""The host's side of a loop, in memory that grows with the logarithm of its length."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import starmap, zip_longest
from math import ceil, log
from typing import NamedTuple

BUCKETS_PER_E = 200  # step times are kept to 0.25%
_ROW_GROWTH = 1.02
_RECENT_MARKS = 1 << 15


def bucket_of(ns: float) -> int:
    return round(BUCKETS_PER_E * log(max(ns, 1)))


class Row(NamedTuple):
    """Running totals at a step boundary. Times are nanoseconds, and phases exclude waiting."""

    time: int
    steps: int = 0
    batches: int = 0
    waited: int = 0
    phases: tuple[int, ...] = ()

    def accounted_since(self, earlier: Row) -> int:
        """The time in waits and named phases."""
        return self.waited - earlier.waited + sum(self.phases) - sum(earlier.phases)


class StepLog:
    """Rows that lie close together early on, where warm-up ends, and further apart later."""

    def __init__(self, start: int) -> None:
        self.rows = [Row(start)]
        self.durations: list[defaultdict[int, float]] = []  # after each row: bucket to steps
        self.phase_names: list[str] = []
        self.mark_times = array("q", [start])
        self.mark_steps = array("q", [0])
        self._row_is_final = True

    def add(self, row: Row, durations: Sequence[float] = ()) -> None:
        """Adds a boundary, and a sample of the times of the steps since the one before."""
        weight = (row.steps - self.rows[-1].steps) / (len(durations) or 1)
        if self._row_is_final:
            self.rows.append(row)
            self.durations.append(defaultdict(float))
        else:
            self.rows[-1] = row
        buckets = self.durations[-1]
        for duration in durations:
            buckets[bucket_of(duration)] += weight
        opened, start = self.rows[-2], self.rows[0].time
        self._row_is_final = (
            row.steps >= opened.steps * _ROW_GROWTH
            or row.time - start > (opened.time - start) * _ROW_GROWTH
        )
        self.mark_times.append(row.time)
        self.mark_steps.append(row.steps)
        if len(self.mark_times) > 2 * _RECENT_MARKS:
            del self.mark_times[:_RECENT_MARKS], self.mark_steps[:_RECENT_MARKS]

    def cut(self, steps: int) -> None:
        """Forgets the steps after these. Totals at the cut are interpolated."""
        after = None
        while self.rows[-1].steps > steps:
            after = self.rows.pop()
        before = self.rows[-1]
        if after and before.steps < steps:
            share = (steps - before.steps) / (after.steps - before.steps)

            def between(low: int, high: int) -> int:
                return low + ceil(share * (high - low))

            time, _, batches, waited = map(between, before[:4], after[:4])
            phases = starmap(between, zip_longest(before.phases, after.phases, fillvalue=0))
            self.rows.append(Row(time, steps, batches, waited, tuple(phases)))
        del self.durations[len(self.rows) - 1 :]

    def copy(self) -> StepLog:
        """A log that later boundaries leave alone."""
        other = StepLog(0)
        other.rows = self.rows.copy()
        other.durations = [*self.durations[:-1], *(each.copy() for each in self.durations[-1:])]
        other.phase_names = self.phase_names.copy()
        other.mark_times, other.mark_steps = self.mark_times[:], self.mark_steps[:]
        other._row_is_final = self._row_is_final
        return other
