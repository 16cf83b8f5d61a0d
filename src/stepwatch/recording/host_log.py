"""What Python's threads were doing, and when a framework ended its steps. Both are bounded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.recording.signals import BEGINS_SEQUENCE, Signal
from stepwatch.recording.stacks import Stacks
from stepwatch.recording.step_ends import StepEnds, slowest_among
from stepwatch.recording.timeline import Column
from stepwatch.recording.vitals import VitalsLog

# A sample's flags: its thread's state, and then its parts in the program.
HOLDS_GIL, ASLEEP, WAITS, COLLECTS, MAIN, LAUNCHES, MARKS = (1 << bit for bit in range(7))
_MOST_SAMPLES, _MOST_CLOSE_UPS, _MOST_MARKS, _LOOSE_PARTS = 1 << 16, 1 << 12, 1 << 18, 256
_SAMPLES_OF_A_SLOW_STEP = 128


class Samples(NamedTuple):
    """In order of time. Those with no weight are extra ones, taken inside a window."""

    time: Column
    weight: Column  # the nanoseconds that each stands for
    stack: Column
    thread: Column
    flags: Column

    def select(self, rows: NDArray[Any]) -> Samples:
        return Samples(*(column[rows] for column in self))


class StepMarks(NamedTuple):
    began: Column  # 0 unless steps may overlap
    ended: Column
    flags: Column
    steps: Column  # done by then. Old marks are thinned, so it may rise by more than 1


@dataclass(frozen=True)
class HostProfile:
    stacks: Stacks
    samples: Samples
    sources: dict[str, str] = field(default_factory=dict)  # the user's own files


def _thinned_samples(rows: Column, ends: Column, steps: Column) -> Column:
    """The lightest of the older samples merge in pairs, but the slowest steps keep some detail."""
    rows = np.delete(rows, np.flatnonzero(rows[:, 1] == 0)[:-_MOST_CLOSE_UPS], axis=0)
    if len(rows) <= 0.75 * _MOST_SAMPLES:
        return rows
    old = np.flatnonzero(rows[: -_MOST_SAMPLES // 8, 1])
    slow, times, weights = slowest_among(ends, steps), rows[old, 0], rows[old, 1]
    step = ends[slow + 1].searchsorted(times)
    since, until = (np.r_[each, 0][step] for each in (ends[slow], ends[slow + 1]))
    is_detail = (times > since) & (until > 0) & (weights * _SAMPLES_OF_A_SLOW_STEP > until - since)
    light = old[(weights <= 1.5 * np.median(weights)) & ~is_detail]
    first, second = light[: len(light) // 2 * 2].reshape(-1, 2).T
    both = rows[first, 1] + rows[second, 1]
    keeps_first = np.random.default_rng(int(rows[-1, 0])).random(len(both)) * both < rows[first, 1]
    rows[first, 1] = rows[second, 1] = both
    return np.delete(rows, np.where(keeps_first, second, first), axis=0)


def _thinned_marks(rows: Column) -> Column:
    """Every other old mark goes, but none beside a step that stands out."""
    pace = np.diff(rows[:, 1]) / np.diff(rows[:, 3])
    is_odd = np.r_[True, (pace > 3 * np.median(pace)) | (rows[1:, 2] & BEGINS_SEQUENCE > 0)]
    is_kept = is_odd | np.r_[is_odd[1:], True]
    is_kept &= is_kept.mean() < 0.25
    is_kept[::2] = is_kept[len(rows) // 2 :] = True
    return np.asarray(rows[is_kept])


class _Rows:
    def __init__(self, width: int, most: int, thinned: Any) -> None:
        self._parts, self._count = [np.empty((0, width), np.int64)], 0
        self._most, self._thinned = most, thinned

    def add(self, rows: Column) -> None:
        self._parts.append(rows)
        self._count += len(rows)
        while self._count > self._most:
            before, self._parts = self._count, [self._thinned(np.concatenate(self._parts))]
            self._count = len(self._parts[0])
            if self._count == before:
                break
        if len(self._parts) > _LOOSE_PARTS:
            self.all()

    def all(self) -> Column:
        self._parts = [np.concatenate(self._parts)] if len(self._parts) > 1 else self._parts
        return self._parts[0]


class HostLog:
    def __init__(self) -> None:
        self._samples = _Rows(len(Samples._fields), _MOST_SAMPLES, self._thinned)
        self.own_steps: StepEnds | None = None  # a watch's marks
        self.vitals = VitalsLog()  # what only the process itself can read
        self._marks: dict[Signal, _Rows] = {}
        self._steps = dict.fromkeys(Signal, 0)

    def _thinned(self, rows: Column) -> Column:
        if self.own_steps and self.own_steps.last[1]:
            return _thinned_samples(rows, *self.own_steps.rows(slice(None)).T)
        marks = next(iter(self.marks().values()), None)
        nothing = np.zeros(0, np.int64)
        return _thinned_samples(rows, *((marks.ended, marks.steps) if marks else (nothing,) * 2))

    def add_samples(self, rows: Column) -> None:
        self._samples.add(rows)

    def add_marks(self, number: int, rows: Column) -> None:
        """Rows of when each began, when it ended, and its flags."""
        signal = Signal(number)
        own = self._marks.setdefault(signal, _Rows(4, _MOST_MARKS, _thinned_marks))
        own.add(np.c_[rows, self._steps[signal] + 1 + np.arange(len(rows))])
        self._steps[signal] += len(rows)

    def samples(self) -> Samples:
        return Samples(*self._samples.all().T)

    def marks(self) -> dict[Signal, StepMarks]:
        return {signal: StepMarks(*self._marks[signal].all().T) for signal in sorted(self._marks)}
