"""The host's side of a loop: every recent step's time, and totals for the older ones."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from itertools import starmap, zip_longest
from math import ceil, log
from typing import NamedTuple

import numpy as np

from stepwatch.recording.timeline import Column

BUCKETS_PER_E = 200  # step times are kept to 0.25%
OWN_PHASES = ("total", "gpu_exec", "cpu_encode", "gpu_wait_spin")  # names that the record uses
_ROW_GROWTH, _LATE_ROW_GROWTH, _LATE_NS = 1.02, 1.15, 600 * 10**9
_RECENT_MARKS, _THINNING, _SLOWEST_KEPT = 1 << 16, 8, 64


def bucket_of(ns: float) -> int:
    return round(BUCKETS_PER_E * log(max(ns, 1)))


class SlowStep(NamedTuple):
    ns: float
    number: int  # from 1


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
    """Marks are every step's end, with the older ones thinned. Rows add waits and phases.

    Rows lie close together early on, where warm-up ends, and further apart later.
    """

    def __init__(self, start: int) -> None:
        self.rows = [Row(start)]
        self.durations: list[dict[int, float]] = []  # after each row: bucket to steps
        self.phase_names: list[str] = []
        self.ranges: set[str] = set()  # the phases that are NVTX's
        self.mark_times = array("q", [start])
        self.mark_steps = array("q", [0])
        self.slowest: list[SlowStep] = []
        self._since_row: defaultdict[int, float] = defaultdict(float)
        self._row_is_final = True

    def add_range(self, name: str) -> int:
        """Its place among the phases."""
        name += " (range)" if name in OWN_PHASES else ""
        if name not in self.phase_names:
            self.phase_names.append(name)
            self.ranges.add(name)
        return self.phase_names.index(name)

    def add_marks(self, times: Column, steps: Column, is_timed: bool = True) -> None:
        """`steps[i]` steps had ended at `times[i]`."""
        if not len(times):
            return
        times = np.maximum.accumulate(np.concatenate(([self.mark_times[-1]], times)))
        steps = np.concatenate(([self.mark_steps[-1]], steps))
        self.mark_times.frombytes(times[1:].tobytes())
        self.mark_steps.frombytes(steps[1:].tobytes())
        if len(self.mark_times) > 2 * _RECENT_MARKS:
            for marks in (self.mark_times, self.mark_steps):
                marks[:-_RECENT_MARKS] = marks[:-_RECENT_MARKS:_THINNING]
        if is_timed:
            self._add_durations(times[1:] - times[:-1], steps)

    def _add_durations(self, lengths: Column, steps: Column) -> None:
        sizes = steps[1:] - steps[:-1]
        each = np.maximum(lengths / sizes, 1)
        counts = np.bincount((BUCKETS_PER_E * np.log(each) + 0.5).astype(np.intp), sizes)
        buckets = counts.nonzero()[0]
        for bucket, count in zip(buckets.tolist(), counts[buckets].tolist(), strict=True):
            self._since_row[bucket] += count
        floor = self.slowest[-1].ns if len(self.slowest) == _SLOWEST_KEPT else 0
        if len(slow := (each > floor).nonzero()[0]):
            slow = slow[each[slow].argsort()[-_SLOWEST_KEPT:]]
            found = map(SlowStep, each[slow].tolist(), steps[1:][slow].tolist())
            self.slowest = sorted([*self.slowest, *found], reverse=True)[:_SLOWEST_KEPT]

    def add(self, row: Row) -> None:
        """Takes the totals at the latest mark."""
        if self._row_is_final:
            self.rows.append(row)
            self.durations.append({})
        else:
            self.rows[-1] = row
        buckets, added, self._since_row = self.durations[-1], self._since_row, defaultdict(float)
        for bucket, count in added.items():
            buckets[bucket] = buckets.get(bucket, 0) + count
        steps, time = self._next_row_after(self.rows[-2])
        self._row_is_final = row.steps >= steps or row.time > time

    def _next_row_after(self, row: Row) -> tuple[float, float]:
        start = self.rows[0].time
        growth = _ROW_GROWTH if row.time - start < _LATE_NS else _LATE_ROW_GROWTH
        return row.steps * growth, start + (row.time - start) * growth

    def extend(self, times: Column, steps: Column, row_at: Callable[[int, int], Row]) -> None:
        """Adds marks, and a row wherever one is due. `row_at` gets a time and the steps by then."""
        done = 0
        while done < len(times):
            by_steps, by_time = self._next_row_after(self.rows[-1 if self._row_is_final else -2])
            due = min(steps.searchsorted(ceil(by_steps)), times.searchsorted(int(by_time), "right"))
            upto = min(len(times), max(done, int(due)) + 1)
            self.add_marks(times[done:upto], steps[done:upto])
            self.add(row_at(self.mark_times[-1], self.mark_steps[-1]))
            done = upto

    def marks_between(self, since: int, until: int) -> Column:
        """Rows of a time and the steps by then, from `since` up to but without `until`."""
        own = slice(bisect_left(self.mark_times, since), bisect_left(self.mark_times, until))
        return np.array([self.mark_times[own], self.mark_steps[own]], np.int64).T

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
        other.phase_names, other.ranges = self.phase_names.copy(), self.ranges.copy()
        other.slowest, other._since_row = self.slowest, self._since_row.copy()
        other.mark_times, other.mark_steps = self.mark_times[:], self.mark_steps[:]
        other._row_is_final = self._row_is_final
        return other
