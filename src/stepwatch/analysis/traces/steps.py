"""Finds a trace's steps: from its marks, else from the repetition of its kernels."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.steps.pattern import find_pattern, runs_of
from stepwatch.analysis.traces.work import Work
from stepwatch.recording.measurement import BY_MARKS
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN, Kind, Trace

WHOLE_TRACE = "the whole trace"
_SEVERAL = re.compile(r"steps (\d{1,12}) to (\d{1,12})")
QUEUED_NS = 100_000  # work that starts this long after its launch call was behind other work


class Steps(NamedTuple):
    """Step i launched the activities from `firsts[i]` up to `firsts[i + 1]`, in launch order."""

    firsts: Column
    source: str
    sizes: Column  # how many of the program's steps each stands for
    margins: tuple[int, int] = (0, 0)  # of a lone mark: before its first launch, and after its work
    was_queued: bool = False  # a lone step began behind earlier work

    @property
    def found(self) -> int:
        return int(self.sizes.sum())

    def reached(self, times: Column) -> Column:
        """The latest of some times, one for each activity in launch order, by each step's end."""
        own = np.maximum.accumulate(times[self.firsts[0] : self.firsts[-1]])
        return np.asarray(own[self.firsts[1:] - self.firsts[0] - 1])

    def begin(self, issued: Column, start: Column) -> int:
        own = slice(self.firsts[0], self.firsts[1])
        return int(start[own].min() if self.was_queued else issued[own][0] - self.margins[0])

    def time_ns(self, issued: Column, start: Column, end: Column) -> float:
        """The steady time per step, at the pace of the slower of host and device.

        The first step only sets the start, unless it is the only one.
        """
        ends, launches = self.reached(end), self.reached(issued)
        if len(ends) == 1:
            return float(ends[0] + self.margins[1] - self.begin(issued, start)) / self.found
        steps, host = self.sizes[1:].sum(), 0.0
        if len(ends) > 2:
            # By last launches and by first, since the first step may wait for earlier work.
            by_firsts = (issued[self.firsts[-2]] - issued[self.firsts[1]]) / self.sizes[1:-1].sum()
            host = min((launches[-1] - launches[0]) / steps, by_firsts)
        return float(max((ends[-1] - ends[0]) / steps, host))


def marks_of(trace: Trace) -> Column:
    """The rows of the step marks on the thread that has most, in order."""
    timeline, rows = trace.timeline, trace.rows(Kind.STEP)
    if len(rows):
        rows = rows[timeline.track[rows] == np.bincount(timeline.track[rows]).argmax()]
    return rows[np.argsort(timeline.start[rows], kind="stable")]


def mark_name(done_before: int, done: int) -> str:
    return f"step {done}" if done == done_before + 1 else f"steps {done_before + 1} to {done}"


def sizes_of(trace: Trace, marks: Column) -> Column:
    """How many steps each mark stands for."""
    names = (trace.timeline.names[name] for name in trace.timeline.name[marks].tolist())
    found = map(_SEVERAL.fullmatch, names)
    return np.array([max(1, int(f[2]) - int(f[1]) + 1) if f else 1 for f in found], np.int64)


def find_steps(trace: Trace, work: Work) -> Steps:
    """There must be some work."""
    found = None
    if trace.origin != "simulated":
        found = _from_marks(trace, work) or _from_repetition(trace, work)
    return found or Steps(np.array([0, len(work)]), WHOLE_TRACE, np.ones(1, np.int64))


def _from_marks(trace: Trace, work: Work) -> Steps | None:
    timeline, marks = trace.timeline, marks_of(trace)
    if not len(marks):
        return None
    edges = np.r_[timeline.start[marks], timeline.end[marks].max() + 1]
    firsts = np.asarray(work.issued[work.in_launch_order].searchsorted(edges))
    sizes, working = sizes_of(trace, marks), np.flatnonzero(np.diff(firsts))
    if not len(working):
        return None
    counts = (np.diff(firsts) / sizes)[working]
    if (
        len(working) > 1
        and counts[-1] < counts[:-1].min()
        and counts[-1] < np.median(counts[:-1]) / 2
    ):
        working = working[:-1]  # the profiler opens a last mark, for what comes after the loop
    # A step that launched nothing joins the next, and idle marks at either end are no steps.
    done = np.cumsum(sizes[int(working[0]) :]).take(working - working[0])
    steps = Steps(firsts[np.r_[working, working[-1] + 1]], BY_MARKS, np.diff(done, prepend=0))
    if len(working) > 1:
        return steps
    mark, own = marks[working[0]], work.in_launch_order[steps.firsts[0] : steps.firsts[1]]
    before = int(work.issued[own[0]] - timeline.start[mark])
    after = max(0, int(timeline.end[mark] - work.end[own].max()))
    call = work.call[own[0]]
    was_queued = call != UNKNOWN and work.start[own].min() - timeline.end[call] > QUEUED_NS
    return steps._replace(margins=(before, after), was_queued=bool(was_queued))


def _from_repetition(trace: Trace, work: Work) -> Steps | None:
    timeline, order = trace.timeline, work.in_launch_order
    kernels = np.flatnonzero((timeline.extra["kind"][work.row] == Kind.KERNEL)[order])
    own = order[kernels]
    lanes = (work.track[own], np.where(work.call[own] < 0, -1, timeline.track[work.call[own]]))
    if not (
        found := find_pattern(timeline.name[work.row[own]], (work.end - work.start)[own], lanes)
    ):
        return None
    places, keys, (period, first, _) = kernels[found.rows], found.keys, found.repetition
    pattern = np.sort(keys[first : first + period])
    runs = [
        (begin, end)
        for begin, end in zip(*runs_of(keys, period), strict=True)
        if np.array_equal(np.sort(keys[begin : begin + period]), pattern)
    ]
    begins = np.concatenate([np.arange(begin, end - period + 1, period) for begin, end in runs])
    firsts = np.unique(places[begins])
    # Other streams' launches that came just before the pattern belong to its step.
    names, between = timeline.name[work.row[order]], firsts[1] - places[begins[0] + period - 1] - 1
    back = np.arange(1, min(between, firsts[0]) + 1)
    firsts -= np.cumprod(names[firsts[0] - back] == names[firsts[1] - back]).sum()
    if (end := firsts[-1] + int(np.median(np.diff(firsts)))) <= len(work):
        firsts = np.r_[firsts, end]
    return Steps(firsts, found.source, np.ones(len(firsts) - 1, np.int64))
