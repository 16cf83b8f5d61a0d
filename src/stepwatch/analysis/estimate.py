"""Extends what windows recorded to the steps between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import log

from stepwatch.timeline.steps import Row
from stepwatch.timeline.work import Segment, Totals, WorkLog

_NEIGHBOURS = 3
_ALIKE = log(2)
# Recording makes a loop of tiny graph nodes three times slower, but it never makes one faster.
_SLOWER_THAN_WINDOWS, _FASTER_THAN_WINDOWS = 2, 6
_LONG_ENOUGH_TO_JUDGE = 8


@dataclass
class Estimate:
    totals: Totals
    covered_steps: float
    unlike_ns: float  # time spent at a pace that no nearby window saw


def _pace(segment: Segment) -> float:
    return max(1, segment.until - segment.since) / segment.steps


def estimate(work: WorkLog, rows: Sequence[Row], first: int, last: int) -> Estimate | None:
    """The device work of steps `first` to `last`. None if no whole step was recorded."""
    segments = [segment for segment in work.segments if segment.steps]
    if not segments:
        return None
    weights = [max(0, min(s.last, last) - max(s.first, first)) / s.steps for s in segments]
    covered = sum(weight * s.steps for weight, s in zip(weights, segments, strict=True))
    unlike_ns = 0.0
    for after, gap_first, gap_last in _gaps(segments, first, last):
        near = range(max(0, after - _NEIGHBOURS), min(len(segments), after + _NEIGHBOURS))
        # Warm-up and the first step stand in for later steps only when nothing else can.
        usable = (
            [i for i in near if segments[i].last > max(first, 1)]
            or [i for i in near if segments[i].first]
            or list(near)
        )
        for steps, pace in _pieces(rows, gap_first, gap_last):
            distance = {i: abs(log(_pace(segments[i]) / pace)) for i in usable}
            nearest = min(usable, key=distance.__getitem__)
            alike = [i for i in usable if distance[i] <= distance[nearest] + _ALIKE]
            pooled = sum(segments[i].steps for i in alike)
            for i in alike:
                weights[i] += steps / pooled
            ratio = pace / _pace(segments[nearest])
            if (
                steps >= _LONG_ENOUGH_TO_JUDGE
                and not 1 / _FASTER_THAN_WINDOWS < ratio < _SLOWER_THAN_WINDOWS
            ):
                unlike_ns += steps * pace
    totals = Totals()
    for weight, segment in zip(weights, segments, strict=True):
        if weight:
            totals.add(segment.totals, weight)
    return Estimate(totals, covered, unlike_ns)


def _gaps(segments: Sequence[Segment], first: int, last: int) -> Iterator[tuple[int, int, int]]:
    """Each run of unrecorded steps, with the index of the segment after it."""
    starts = [first, *(segment.last for segment in segments)]
    ends = [*(segment.first for segment in segments), last]
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        if min(end, last) > max(start, first):
            yield index, max(start, first), min(end, last)


def _pieces(rows: Sequence[Row], first: int, last: int) -> Iterator[tuple[int, float]]:
    """The steps of a range, split by how fast the loop was running."""
    for before, after in pairwise(rows):
        if (steps := min(after.steps, last) - max(before.steps, first)) > 0:
            yield steps, max(1, after.time - before.time) / (after.steps - before.steps)


def recording_cost_ns(work: WorkLog, steady: Row, last: Row) -> float:
    """The source's own figure, raised where steady steps ran slower still inside windows."""
    own = work.facts.recording_ns
    segments = sorted((s for s in work.segments if s.steps and s.first >= steady.steps), key=_pace)
    inside = sum(segment.steps for segment in segments)
    outside = last.steps - steady.steps - inside
    if not inside or outside < inside:
        return own
    outside_ns = last.time - steady.time - sum(s.until - s.since for s in segments)
    seen = 0
    median = next(s for s in segments if (seen := seen + s.steps) >= inside / 2)
    slower_by = _pace(median) - (outside_ns - work.facts.stall_ns) / outside
    # Far beyond the source's figure, it is the loop that has changed.
    return min(max(own, slower_by * sum(s.steps for s in work.segments)), 3 * own)
