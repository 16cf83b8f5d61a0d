"""Finds a trace's steps: from its marks, else from the repetition of its kernels."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from stepwatch.analysis.steps.pattern import BY_PATTERN, find_pattern, runs_of
from stepwatch.analysis.traces.communication import is_communication
from stepwatch.analysis.traces.layers import are_layers
from stepwatch.analysis.traces.work import Work
from stepwatch.recording.measurement import BY_MARKS
from stepwatch.recording.timeline import Column
from stepwatch.recording.trace import UNKNOWN, Kind, Trace

WHOLE_TRACE = "the whole trace"
_SEVERAL = re.compile(r"steps (\d{1,12}) to (\d{1,12})")
_COPIES, _MOST_OF_A_STEP = re.compile("^__amd_rocclr_|^dma_request$|^MEMCPY"), 0.75
QUEUED_NS = 100_000  # work that starts this long after its launch call was behind other work


class Steps(NamedTuple):
    """Step i launched the activities from `firsts[i]` up to `firsts[i + 1]`, in launch order."""

    firsts: Column
    source: str
    sizes: Column  # how many of the program's steps each stands for
    margins: tuple[int, int] = (0, 0)  # of a lone mark: before its first launch, and after its work
    was_queued: bool = False  # a lone step began behind earlier work
    layers: int = 0  # repeats that were not taken for steps

    @property
    def found(self) -> int:
        return int(self.sizes.sum())

    @property
    def show_the_hosts_pace(self) -> bool:
        """Between fewer, the host may have waited for work from before the trace."""
        return len(self.sizes) > 2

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
        if self.show_the_hosts_pace:
            # By last launches and by first, since the first step may wait for earlier work.
            by_firsts = (issued[self.firsts[-2]] - issued[self.firsts[1]]) / self.sizes[1:-1].sum()
            host = min((launches[-1] - launches[0]) / steps, by_firsts)
        return float(max((ends[-1] - ends[0]) / steps, host))

    def traced_ns(self, work: Work) -> float:
        order = work.in_launch_order
        return self.time_ns(work.issued[order], work.start[order], work.end[order])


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
    return found or _whole_trace(work)


def _whole_trace(work: Work) -> Steps:
    return Steps(np.array([0, len(work)]), WHOLE_TRACE, np.ones(1, np.int64))


def _firsts(trace: Trace, work: Work, marks: Column) -> Column:
    """A mark may hold only part of a step. The rest comes after it, or else before it."""
    timeline, issued = trace.timeline, work.issued[work.in_launch_order]
    begins = issued.searchsorted(timeline.start[marks])
    ends = issued.searchsorted(np.maximum.accumulate(timeline.end[marks]) + 1)
    between, left = begins[1:] - ends[:-1], len(work) - ends[-1]
    usual = max(0, int(np.median(between))) if len(between) and trace.origin == "profiler" else 0
    if left < usual <= begins[0]:
        return np.asarray(np.r_[begins[0] - usual + left, np.minimum(ends + left, len(work))])
    return np.asarray(np.r_[begins, ends[-1] + min(usual, left)])


def _from_marks(trace: Trace, work: Work) -> Steps | None:
    timeline, marks = trace.timeline, marks_of(trace)
    if not len(marks):
        return None
    firsts = _firsts(trace, work, marks)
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
    was_queued |= (work.end[work.is_early] > timeline.start[mark] + QUEUED_NS).any()
    return steps._replace(margins=(before, after), was_queued=bool(was_queued))


def _telling_kernels(trace: Trace, work: Work) -> Column:
    """Places in launch order. Collectives and copies look alike, so they repeat by chance."""
    timeline, rows = trace.timeline, work.row[work.in_launch_order]
    is_kernel = timeline.extra["kind"][rows] == Kind.KERNEL
    tells = is_kernel & ~timeline.named(_COPIES, rows) & ~is_communication(trace, rows)
    return np.flatnonzero(tells if tells.any() else is_kernel)


def _from_repetition(trace: Trace, work: Work) -> Steps | None:
    timeline, order, kernels = trace.timeline, work.in_launch_order, _telling_kernels(trace, work)
    own = order[kernels]
    lanes = (work.track[own], np.where(work.call[own] < 0, -1, timeline.track[work.call[own]]))
    if not (
        found := find_pattern(timeline.name[work.row[own]], (work.end - work.start)[own], lanes)
    ):
        return None
    places, keys, (period, first, last) = kernels[found.rows], found.keys, found.repetition
    pattern = np.sort(keys[first : first + period])
    runs = [
        (begin, end)
        for begin, end in zip(*runs_of(keys, period), strict=True)
        if np.array_equal(np.sort(keys[begin : begin + period]), pattern)
    ]
    repeats = order[places[first : first + (last - first) // period * period]].reshape(-1, period)
    if are_layers(trace, work, repeats):
        return _from_passes(trace, work, places, runs, period)
    begins = np.concatenate([np.arange(begin, end - period + 1, period) for begin, end in runs])
    steps = _from_begins(trace, work, places, begins, period, found.source)
    counts = np.diff(steps.firsts)
    # One kernel repeats by chance on a stream, unless the work round it is as regular.
    is_chance = period == 1 and np.mean(abs(counts / np.median(counts) - 1) < 0.2) < 0.5
    return None if is_chance else steps


def _from_passes(
    trace: Trace, work: Work, places: Column, runs: list[tuple[int, int]], period: int
) -> Steps:
    """Each whole run of layers is a pass through the model."""
    begins, ends = np.array(runs).T
    layers = (ends - begins) // period
    whole = np.flatnonzero(layers == layers.max())
    lengths = np.diff(begins[whole])
    # Where much lies between two runs, so may a pass with other kernels, as a prefill has.
    if len(lengths) and lengths.max() < 1.5 * layers.max() * period:
        source = f"{BY_PATTERN} of {layers.max():,} layers"
        return _from_begins(trace, work, places, begins[whole], layers.max() * period, source)
    return _whole_trace(work)._replace(layers=int(layers.sum()))


def _from_begins(
    trace: Trace, work: Work, places: Column, begins: Column, period: int, source: str
) -> Steps:
    firsts, names = np.unique(places[begins]), trace.timeline.name[work.row[work.in_launch_order]]
    # Other launches that came just before the pattern belong to its step.
    between = firsts[1] - places[begins[0] + period - 1] - 1
    back = np.arange(1, min(between, firsts[0]) + 1)
    firsts -= np.cumprod(names[firsts[0] - back] == names[firsts[1] - back]).sum()
    # The last step may lack what would have come before the next.
    usual = int(np.median(np.diff(firsts)))
    if len(work) - firsts[-1] >= _MOST_OF_A_STEP * usual:
        firsts = np.r_[firsts, min(len(work), firsts[-1] + usual)]
    return Steps(firsts, source, np.ones(len(firsts) - 1, np.int64))


def while_recording(steps: Steps, work: Work) -> Steps:
    """Less the first steps, if they were launched before the host's calls were recorded."""
    early = int(steps.firsts.searchsorted(work.is_early.sum()))
    if not 0 < early < len(steps.sizes):
        return steps
    return steps._replace(firsts=steps.firsts[early:], sizes=steps.sizes[early:], was_queued=True)
