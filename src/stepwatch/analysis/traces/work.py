"""A trace's device activities, stream by stream."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from stepwatch.recording.timeline import Column, Mask
from stepwatch.recording.trace import UNKNOWN, Kind, Trace

_RARELY = 0.05


@dataclass(frozen=True)
class Work:
    """One row an activity. Each stream's lie together, in order of their starts."""

    row: Column  # in the trace
    track: Column
    start: Column
    end: Column
    call: Column  # the trace's row for its launch, or UNKNOWN
    issued: Column  # when the host gave it, or the latest that it can have. Rises along a stream
    streams: dict[int, slice]  # by track
    is_early: Mask  # launched before recording began, by a host that ran ahead

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def in_launch_order(self) -> Column:
        return np.lexsort((self.start, self.issued))

    @cached_property
    def is_first(self) -> Mask:
        """Of its stream."""
        return np.asarray(np.diff(self.track, prepend=UNKNOWN) != 0)

    def last_issued_before(self, track: int, times: Column) -> Column:
        own = self.streams.get(track, slice(0, 0))
        count = self.issued[own].searchsorted(times)
        return np.where(count > 0, own.start + count - 1, UNKNOWN)

    @cached_property
    def _in_end_order(self) -> Column:
        return np.argsort(self.end, kind="stable").astype(np.int32)

    def last_ended_by(self, times: Column) -> Column:
        """On any stream."""
        count = self.end[self._in_end_order].searchsorted(times, "right")
        return np.where(count > 0, self._in_end_order[count - 1], UNKNOWN)

    def in_flight(self, times: Column) -> Column:
        """How many activities had been issued, and had not ended."""
        issued = self.issued[self.in_launch_order].searchsorted(times)
        return np.asarray(issued - self.end[self._in_end_order].searchsorted(times, "right"))


def _launched_early(call: Column, start: Column, streams: Iterable[slice]) -> Mask:
    """What comes first on a stream with no launch, where the rest has its launches."""
    found, has_launch = np.zeros(len(call), bool), call != UNKNOWN
    for own in streams if has_launch.any() else ():
        head = int(has_launch[own].argmax())
        if not has_launch[own].any():
            found[own] = start[own][-1] < start[has_launch].min()
        elif 1 - has_launch[own][head:].mean() < _RARELY:
            found[own][:head] = True
    return found


def work_of(trace: Trace) -> Work:
    timeline, row = trace.timeline, trace.work
    row = row[np.lexsort((timeline.start[row], timeline.track[row]))].astype(np.int32)
    track, start = timeline.track[row], timeline.start[row]
    launch = np.full(len(timeline), UNKNOWN, np.int32)
    if trace.origin != "simulated":
        launch[timeline.dependencies[:, 1]] = timeline.dependencies[:, 0]
    call = launch[row]
    issued = np.where(call == UNKNOWN, start, timeline.start[call])
    edges = [*np.flatnonzero(np.diff(track, prepend=UNKNOWN)).tolist(), len(row)]
    streams = {int(track[first]): slice(first, last) for first, last in pairwise(edges)}
    is_early = _launched_early(call, start, streams.values()) & (trace.origin == "profiler")
    if is_early.any():
        began = timeline.start[trace.rows(Kind.CALL, Kind.STEP)].min()
        issued[is_early] = np.minimum(issued[is_early], began - 1)
    for own in streams.values():
        latest = np.minimum.accumulate(issued[own][::-1])[::-1]
        issued[own] = np.maximum.accumulate(np.where(call[own] == UNKNOWN, latest, issued[own]))
    return Work(row, track, start, timeline.end[row], call, issued, streams, is_early)
