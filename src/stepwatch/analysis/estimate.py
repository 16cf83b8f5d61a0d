"""Extends what windows recorded to the steps between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import log

from stepwatch.recording.steps import Row
from stepwatch.recording.totals import Segment, Totals
from stepwatch.recording.work import WorkLog

_NEIGHBOURS = 3
_ALIKE = 2
# Recording makes a loop of tiny graph nodes three times slower, but it never makes one faster.
_FASTER_THAN_WINDOWS = 6
_LONG_ENOUGH_TO_JUDGE = 8


@dataclass
class Estimate:
    totals: Totals
    covered_steps: float
    unlike_ns: float  # time spent at a pace that no nearby window saw


def estimate(work: WorkLog, rows: Sequence[Row], first: int, last: int) -> Estimate | None:
    """The device work of steps `first` to `last`. None if no whole step was recorded."""
    segments = [segment for segment in work.segments if segment.steps]
    if not segments:
        return None
    weights = [max(0, min(s.last, last) - max(s.first, first)) / s.steps for s in segments]
    covered = sum(weight * s.recorded_steps for weight, s in zip(weights, segments, strict=True))
    unlike_ns = 0.0
    for after, gap_first, gap_last in _gaps(segments, first, last):
        near = range(max(0, after - _NEIGHBOURS), min(len(segments), after + _NEIGHBOURS))
        # Warm-up and the first step stand in for later steps only when nothing else can.
        usable = (
            [i for i in near if segments[i].last > max(first, 1)]
            or [i for i in near if segments[i].first]
            or list(near)
        )
        paces = {i: segments[i].pace for i in usable}
        for steps, pace, is_last in _pieces(
            _rows_of_gap(rows, segments, after), rows[-1], gap_first, gap_last
        ):
            for share, like in _explain(pace, list(paces.values())):
                alike = [i for i in usable if like / _ALIKE <= paces[i] <= like * _ALIKE]
                pooled = sum(segments[i].steps for i in alike)
                for i in alike:
                    weights[i] += share * steps / pooled
            usual = min(paces.values()) / _FASTER_THAN_WINDOWS < pace < max(paces.values()) * _ALIKE
            # The last steps can include the wait for the whole queue.
            if steps >= _LONG_ENOUGH_TO_JUDGE and not usual and not is_last:
                unlike_ns += steps * pace
    totals = Totals()
    for weight, segment in zip(weights, segments, strict=True):
        if weight:
            totals.add(segment.totals, weight)
    return Estimate(totals, covered, unlike_ns)


def _explain(pace: float, recorded: Sequence[float]) -> list[tuple[float, float]]:
    """Shares of the steps, each with the recorded pace that they ran at.

    Between two very different paces, the loop changed from one to the other on the way.
    """
    fast = max((each for each in recorded if each <= pace), default=pace)
    slow = min((each for each in recorded if each >= pace), default=pace)
    if pace > _ALIKE * fast and slow > max(pace, _ALIKE**2 * fast):
        share = (pace - fast) / (slow - fast)
        return [(1 - share, fast), (share, slow)]
    return [(1, min(recorded, key=lambda each: abs(log(each / pace))))]


def _gaps(segments: Sequence[Segment], first: int, last: int) -> Iterator[tuple[int, int, int]]:
    """Each run of unrecorded steps, with the index of the segment after it."""
    starts = [first, *(segment.last for segment in segments)]
    ends = [*(segment.first for segment in segments), last]
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        if min(end, last) > max(start, first):
            yield index, max(start, first), min(end, last)


def _rows_of_gap(rows: Sequence[Row], segments: Sequence[Segment], after: int) -> list[Row]:
    """The segments at its two ends know when it began and ended better than the rows do."""
    first = Row(segments[after - 1].until, segments[after - 1].last) if after else rows[0]
    last = Row(segments[after].since, segments[after].first) if after < len(segments) else rows[-1]
    return [first, *(row for row in rows if first.steps < row.steps < last.steps), last]


def _pieces(
    rows: Sequence[Row], end: Row, first: int, last: int
) -> Iterator[tuple[int, float, bool]]:
    """The steps of a range, split by how fast the loop was running."""
    for before, after in pairwise(rows):
        if (steps := min(after.steps, last) - max(before.steps, first)) > 0:
            pace = max(1, after.time - before.time) / (after.steps - before.steps)
            yield steps, pace, after is end


def recording_cost_ns(work: WorkLog, steady: Row, last: Row) -> float:
    """The source's own figure, raised where steady steps ran slower still inside windows."""
    own = work.facts.recording_ns
    segments = sorted(
        (s for s in work.segments if s.steps and s.first >= steady.steps), key=lambda s: s.pace
    )
    inside = sum(segment.recorded_steps for segment in segments)
    outside = last.steps - steady.steps - inside
    if not inside or outside < inside:
        return own
    outside_ns = last.time - steady.time - sum(s.recorded_ns for s in segments)
    seen = 0
    median = next(s for s in segments if (seen := seen + s.recorded_steps) >= inside / 2)
    slower_by = median.pace - (outside_ns - work.facts.stall_ns) / outside
    # Far beyond the source's figure, it is the loop that has changed.
    return min(max(own, slower_by * sum(s.recorded_steps for s in work.segments)), 3 * own)
