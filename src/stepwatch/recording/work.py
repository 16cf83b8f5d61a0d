"""The device's side of a loop: running totals, tied to the steps that launched the work."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stepwatch.recording.busy import BusyMeter
from stepwatch.recording.sample import SAMPLED_SPANS, Sampler
from stepwatch.recording.steps import StepLog
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.window import Capture, SourceFacts

_SEGMENT_GROWTH = 0.25


class Kernel(NamedTuple):
    device: int
    name: str
    grid: tuple[int, ...]
    transfer: bool


class Tally(NamedTuple):
    """`total_ns` is the time of the `timed` dispatches. Estimates make these fractional."""

    dispatches: float = 0
    timed: float = 0
    shared: float = 0
    total_ns: float = 0

    def plus(self, other: Tally, times: float = 1) -> Tally:
        return Tally(*(mine + theirs * times for mine, theirs in zip(self, other, strict=True)))


@dataclass
class Totals:
    kernels: dict[Kernel, Tally] = field(default_factory=dict)
    busy: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))  # by device
    ended: int = 0  # when the last of this work did

    def add(self, other: Totals, times: float = 1) -> None:
        self.ended = max(self.ended, other.ended)
        for kernel, tally in other.kernels.items():
            self.kernels[kernel] = self.kernels.get(kernel, Tally()).plus(tally, times)
        for device, busy in other.busy.items():
            self.busy[device] += busy * times


@dataclass
class Segment:
    """Whole steps, all of whose work was recorded."""

    first: int
    last: int
    since: int
    until: int
    totals: Totals = field(default_factory=Totals)

    @property
    def steps(self) -> int:
        return self.last - self.first


class WorkLog:
    """Adds up one source's captures. It keeps a bounded sample of their spans."""

    def __init__(self, facts: SourceFacts, sampled_spans: int = SAMPLED_SPANS) -> None:
        self.facts = facts
        self.observed = Totals()
        self.before_loop = Totals()
        self.unfinished_step = Totals()
        self.segments: list[Segment] = []
        self.windows = 0
        self.window = self.until = self.first_window_until = -1
        self._in_step = False  # a boundary has been seen in this window
        self._meters: defaultdict[int, BusyMeter] = defaultdict(BusyMeter)
        self.sampler = Sampler(sampled_spans)

    def add(self, capture: Capture, steps: StepLog | None = None) -> None:
        if capture.window != self.window:
            self.windows += 1
            self.window = capture.window
            self._in_step = False
            self.unfinished_step = Totals()
        self.until = capture.until
        if self.windows == 1:
            self.first_window_until = capture.until
        busy = self._busy_shares(capture.spans)
        self.sampler.add(capture)
        if steps is None:
            self.observed.add(_totals(capture, busy, slice(None)))
        else:
            self._share_out(capture, busy, steps)

    def _busy_shares(self, spans: Timeline) -> Column:
        shares = np.zeros(len(spans), np.int64)
        devices = spans.extra["device"]
        for device in set(devices.tolist()):
            rows = (devices == device) & (spans.extra["timed"] == 1)
            shares[rows] = self._meters[device].add(spans.start[rows], spans.end[rows])
        return shares

    def _share_out(self, capture: Capture, busy: Column, steps: StepLog) -> None:
        launched, times = capture.spans.extra["launched"], steps.mark_times
        done = 0

        def take_until(time: int | None) -> None:
            nonlocal done
            upto = len(launched) if time is None else max(done, int(launched.searchsorted(time)))
            totals = _totals(capture, busy, slice(done, upto))
            self.observed.add(totals)
            self.unfinished_step.add(totals)
            done = upto

        end = bisect_right(times, capture.until)
        mark = bisect_left(times, capture.window)
        if not self._in_step and mark < end:
            take_until(times[mark])
            if not steps.mark_steps[mark]:
                self.before_loop = self.unfinished_step
            self.unfinished_step = Totals()
            self._open_segment(steps.mark_steps[mark], times[mark])
            self._in_step = True
        while self._in_step and end and steps.mark_steps[end - 1] > self.segments[-1].last:
            segment = self.segments[-1]
            mark = _where_segment_ends(segment, steps)
            if self.facts.lower_bound and mark < end:
                # Each of these spans stands for all the steps up to the next, so none is cut.
                later = launched[launched.searchsorted(times[mark]) :]
                mark = bisect_left(times, later[0]) if len(later) else end - 1
            full, mark = mark < end, min(mark, end - 1)
            take_until(times[mark])
            segment.totals.add(self.unfinished_step)
            self.unfinished_step = Totals()
            segment.last, segment.until = steps.mark_steps[mark], times[mark]
            if full:
                self._open_segment(segment.last, segment.until)
        take_until(None)

    def _open_segment(self, step: int, time: int) -> None:
        if self.segments and not self.segments[-1].steps:
            self.segments.pop()
        self.segments.append(Segment(step, step, time, time))


def _where_segment_ends(segment: Segment, steps: StepLog) -> int:
    """Segments grow with the run, so there are few, and set-up stays apart from later steps."""
    age = segment.since - steps.rows[0].time
    by_steps = bisect_right(steps.mark_steps, segment.first * (1 + _SEGMENT_GROWTH))
    by_time = bisect_right(steps.mark_times, segment.since + age * _SEGMENT_GROWTH)
    return max(min(by_steps, by_time), bisect_right(steps.mark_steps, segment.last))


def _totals(capture: Capture, busy: Column, rows: slice) -> Totals:
    spans, totals = capture.spans.select(rows), Totals()
    if not len(spans):
        return totals
    extra = spans.extra
    totals.ended = int((spans.end * extra["timed"]).max())
    keys = (extra["device"] << 48) | (extra["grid"] << 24) | spans.name
    _, first_rows, group = np.unique(keys, return_index=True, return_inverse=True)
    columns: Sequence[Column | None] = (
        None,
        extra["timed"],
        extra["shared"],
        (spans.end - spans.start) * extra["timed"],
        busy[rows],
    )
    sums = zip(*(np.bincount(group, column).tolist() for column in columns), strict=True)
    for row, (*tally, kernel_busy) in zip(first_rows.tolist(), sums, strict=True):
        device, grid = int(extra["device"][row]), capture.grids[extra["grid"][row]]
        kernel = Kernel(device, spans.names[spans.name[row]], grid, bool(extra["transfer"][row]))
        totals.kernels[kernel] = Tally(*tally)
        totals.busy[device] += kernel_busy
    return totals
