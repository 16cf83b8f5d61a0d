"""The host's side of a loop: every recent step's time, and totals for the older ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import starmap, zip_longest
from math import ceil
from typing import NamedTuple

import numpy as np

from stepwatch.recording.histogram import BUCKETS_PER_E, Histogram, bucket_of
from stepwatch.recording.step_ends import StepEnds
from stepwatch.recording.timeline import Column

OWN_PHASES = ("total", "gpu_exec", "cpu_encode", "gpu_wait_spin")  # names that the record uses
_ROW_GROWTH, _LATE_ROW_GROWTH, _LATE_NS = 1.02, 1.15, 600 * 10**9
_SLOWEST_KEPT = 32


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
    """Every step's end and time, and rows that add waits and phases.

    Rows lie close together early on, where warm-up ends, and further apart later.
    """

    def __init__(self, start: int) -> None:
        self.rows = [Row(start)]
        self.durations: list[Histogram] = []  # of the steps after each row
        self.phase_names: list[str] = []
        self.ranges: set[str] = set()  # the phases that are NVTX's
        self.ends = StepEnds(start)
        self.slowest: list[SlowStep] = []
        self._slow_ns = 0.0  # what it takes to join those
        self._since_row = Histogram()
        self._row_is_final = True

    def add_range(self, name: str) -> int:
        """Its place among the phases."""
        name += " (range)" if name in OWN_PHASES else ""
        if name not in self.phase_names:
            self.phase_names.append(name)
            self.ranges.add(name)
        return self.phase_names.index(name)

    def add_mark(self, time: int, steps: int) -> None:
        """`steps` had ended at `time`."""
        before, done = self.ends.last
        time, size = max(time, before), steps - done
        self.ends.append(time, steps)
        each = (time - before) / size
        self._since_row.counts[bucket_of(each)] += size
        if each > self._slow_ns:
            self._add_slow([SlowStep(each, steps)])

    def add_marks(self, times: Column, steps: Column, lengths: Column | None = None) -> None:
        """`lengths` are the steps' own times, if not those between marks. 0 is no sample."""
        times = np.maximum.accumulate(np.r_[self.ends.last[0], times])
        sizes = np.diff(steps, prepend=self.ends.last[1])
        timed = np.arange(len(sizes)) if lengths is None else np.flatnonzero(lengths)
        each = np.maximum(np.diff(times) / sizes if lengths is None else lengths[timed], 1.0)
        buckets, bucket = np.unique(np.rint(BUCKETS_PER_E * np.log(each)).astype(int), False, True)
        counts, slow = np.bincount(bucket, sizes[timed]), each.argsort()[-_SLOWEST_KEPT:]
        self.add_summed_marks(
            times[1:],
            steps,
            np.stack([buckets, counts], axis=1).astype(np.int64).tobytes(),
            zip(each[slow].tolist(), steps[timed[slow]].tolist(), strict=True),
        )

    def add_summed_marks(
        self,
        times: Column,
        steps: Column,
        durations: bytes,
        slowest: Iterable[tuple[float, int]],
    ) -> None:
        """With their histogram's pairs, and their slowest steps."""
        self.ends.extend(times, steps)
        self._since_row.add_pairs(durations)
        self._add_slow([SlowStep(*each) for each in slowest if each[0] > self._slow_ns])

    def _add_slow(self, found: list[SlowStep]) -> None:
        if found:
            self.slowest = sorted(self.slowest + found, key=lambda each: -each.ns)[:_SLOWEST_KEPT]
            self._slow_ns = self.slowest[-1].ns if len(self.slowest) == _SLOWEST_KEPT else 0

    def add(self, row: Row) -> None:
        """Takes the totals at the latest mark."""
        if self._row_is_final:
            self.rows.append(row)
            self.durations.append(self._since_row)
        else:
            self.rows[-1] = row
            self.durations[-1].add(self._since_row)
        self._since_row = Histogram()
        steps, time = self._next_row_after(self.rows[-2])
        self._row_is_final = row.steps >= steps or row.time > time

    def _next_row_after(self, row: Row) -> tuple[float, float]:
        start = self.rows[0].time
        growth = _ROW_GROWTH if row.time - start < _LATE_NS else _LATE_ROW_GROWTH
        return row.steps * growth, start + (row.time - start) * growth

    def extend(
        self,
        times: Column,
        steps: Column,
        row_at: Callable[[int, int], Row],
        lengths: Column | None = None,
    ) -> None:
        """Adds marks, and a row wherever one is due. `row_at` gets a time and the steps by then."""
        done = 0
        while done < len(times):
            by_steps, by_time = self._next_row_after(self.rows[-1 if self._row_is_final else -2])
            due = min(steps.searchsorted(ceil(by_steps)), times.searchsorted(int(by_time), "right"))
            upto = min(len(times), max(done, int(due)) + 1)
            own = slice(done, upto)
            self.add_marks(times[own], steps[own], None if lengths is None else lengths[own])
            self.add(row_at(*self.ends.last))
            done = upto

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
        other.ends = self.ends.copy()
        other._row_is_final = self._row_is_final
        return other
