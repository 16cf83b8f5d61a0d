"""The device's side of a loop: running totals, tied to the steps that launched the work."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import replace

import numpy as np

from stepwatch.recording.busy import BusyMeter
from stepwatch.recording.sample import SAMPLED_SPANS, Sampler
from stepwatch.recording.steps import StepLog
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.totals import Kernel, Segment, Tally, Totals, fold_old
from stepwatch.recording.window import Capture, SourceFacts, joined

MOST_GRIDS = 4096
_SEGMENT_GROWTH, _MOST_LABELLED = 0.25, 60_000


class WorkLog:
    """Adds up one source's captures. It keeps the detail of one window."""

    def __init__(
        self, facts: SourceFacts, shapes: bool, sampled_spans: int = SAMPLED_SPANS
    ) -> None:
        self.facts, self.shapes = facts, shapes
        self.kernels: list[Kernel] = []
        self._numbers: dict[int, int] = {}
        self.merged_shapes = False  # there were more grids than are kept apart
        self.observed = Totals()
        self.before_loop = Totals()
        self.unfinished_step = Totals()
        self.segments: list[Segment] = []
        self.windows = 0
        self.window = self.until = self.first_window_until = -1
        self._in_step = False  # a boundary has been seen in this window
        self._meters: defaultdict[int, BusyMeter] = defaultdict(BusyMeter)
        self.sampler = Sampler(sampled_spans)
        self.labelled: Capture | None = None  # the spans that have an operator, from any window

    def add(self, capture: Capture, steps: StepLog | None = None) -> None:
        since = self.until if capture.window == self.window else capture.window
        if capture.window != self.window:
            self.windows += 1
            self.window = capture.window
            self._in_step = False
            self.unfinished_step = Totals()
        self.until = capture.until
        if self.windows == 1:
            self.first_window_until = capture.until
        busy, numbers = self._busy_shares(capture.spans), self._number(capture)
        if steps is None:
            self.observed.add(_totals(capture.spans, numbers, busy, slice(None)))
        else:
            self._share_out(capture, numbers, busy, steps)
            capture = replace(capture, marks=steps.ends.between(since, capture.until))
        if not self.facts.lower_bound:
            self.sampler.add(capture)
        if "operator" in capture.spans.extra and capture.spans.extra["operator"].any():
            self._keep_labelled(capture)

    def _keep_labelled(self, capture: Capture) -> None:
        spans = capture.spans.select(capture.spans.extra["operator"] > 0)
        new = Capture(capture.window, capture.until, spans, capture.calls.select(slice(0)), [()])
        spans.extra["grid"] = 0 * spans.extra["grid"]
        both = joined([self.labelled, new]) if self.labelled else new
        self.labelled = replace(both, spans=both.spans.select(slice(-_MOST_LABELLED, None)))

    def kept(self) -> list[Capture]:
        return [each for each in (self.sampler.sample(), self.labelled) if each]

    def tallies(self, totals: Totals) -> dict[Kernel, Tally]:
        rows = zip(self.kernels, totals.sums.tolist(), strict=False)
        return {kernel: Tally(*sums) for kernel, sums in rows if sums[0]}

    def with_no_steps(self, sampled_spans: int) -> WorkLog:
        """An empty log that numbers kernels as this one does."""
        other = WorkLog(self.facts, self.shapes, sampled_spans)
        other.kernels, other._numbers = self.kernels, self._numbers
        return other

    def _number(self, capture: Capture) -> Column:
        """Each span's place in `kernels`."""
        spans, extra = capture.spans, capture.spans.extra
        grids = extra["grid"] if self.shapes else np.zeros(len(spans), np.int64)
        self.merged_shapes |= self.shapes and not grids.all()
        keys = (extra["device"] << 48) | (grids << 24) | spans.name
        distinct, examples, group = np.unique(keys, return_index=True, return_inverse=True)
        for key, row in zip(distinct.tolist(), examples.tolist(), strict=True):
            if key not in self._numbers:
                self._numbers[key] = len(self.kernels)
                name, grid = spans.names[spans.name[row]], capture.grids[grids[row]]
                is_transfer = bool(extra["transfer"][row])
                self.kernels.append(Kernel(int(extra["device"][row]), name, grid, is_transfer))
        return np.array([self._numbers[key] for key in distinct.tolist()], np.int64)[group]

    def _busy_shares(self, spans: Timeline) -> Column:
        shares = np.zeros(len(spans), np.int64)
        devices = spans.extra["device"]
        for device in set(devices.tolist()):
            rows = (devices == device) & (spans.extra["timed"] == 1)
            shares[rows] = self._meters[device].add(spans.start[rows], spans.end[rows])
        return shares

    def _share_out(self, capture: Capture, numbers: Column, busy: Column, steps: StepLog) -> None:
        launched, times = capture.spans.extra["launched"], steps.ends.times
        done = 0

        def take_until(time: int | None) -> None:
            nonlocal done
            upto = len(launched) if time is None else max(done, int(launched.searchsorted(time)))
            totals = _totals(capture.spans, numbers, busy, slice(done, upto))
            self.observed.add(totals)
            self.unfinished_step.add(totals)
            done = upto

        end = bisect_right(times, capture.until)
        mark = bisect_left(times, capture.window)
        if self.facts.lower_bound:  # its spans begin at a mark, or just after
            mark = max(0, bisect_right(times, capture.window) - 1)
        if not self._in_step and mark < end:
            take_until(times[mark])
            if not steps.ends.steps[mark]:
                self.before_loop = self.unfinished_step
            self.unfinished_step = Totals()
            self._open_segment(steps.ends.steps[mark], times[mark])
            self._in_step = True
        while self._in_step and end and steps.ends.steps[end - 1] > self.segments[-1].last:
            segment = self.segments[-1]
            mark = _where_segment_ends(segment, steps)
            if self.facts.lower_bound and mark < end:
                # Each of these spans stands for all the steps up to the next, so none is cut.
                later = launched[launched.searchsorted(times[mark]) :]
                mark = max(mark, bisect_right(times, later[0]) - 1) if len(later) else end - 1
            full, mark = mark < end, min(mark, end - 1)
            take_until(times[mark])
            segment.totals.add(self.unfinished_step)
            self.unfinished_step = Totals()
            segment.last, segment.until = steps.ends.steps[mark], times[mark]
            if full:
                self._open_segment(segment.last, segment.until)
        take_until(None)

    def _open_segment(self, step: int, time: int) -> None:
        if self.segments and not self.segments[-1].steps:
            self.segments.pop()
        fold_old(self.segments)
        self.segments.append(Segment(step, step, time, time))


def _where_segment_ends(segment: Segment, steps: StepLog) -> int:
    """Segments grow with the run, so there are few, and set-up stays apart from later steps."""
    age = segment.since - steps.rows[0].time
    by_steps = bisect_right(steps.ends.steps, segment.first * (1 + _SEGMENT_GROWTH))
    by_time = bisect_right(steps.ends.times, segment.since + age * _SEGMENT_GROWTH)
    return max(min(by_steps, by_time), bisect_right(steps.ends.steps, segment.last))


def _totals(spans: Timeline, numbers: Column, busy: Column, rows: slice) -> Totals:
    totals, numbers = Totals(), numbers[rows]
    if not len(numbers):
        return totals
    timed, devices, end = spans.extra["timed"][rows], spans.extra["device"][rows], spans.end[rows]
    columns = (None, timed, spans.extra["shared"][rows], (end - spans.start[rows]) * timed)
    totals.sums = np.array([np.bincount(numbers, column) for column in columns], float).T
    totals.ended, by_device = int((end * timed).max()), np.bincount(devices, busy[rows])
    for device in np.bincount(devices).nonzero()[0].tolist():
        totals.busy[device] = float(by_device[device])
    return totals
