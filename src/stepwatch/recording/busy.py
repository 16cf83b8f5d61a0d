"""Busy time: the length of the union of spans."""

from __future__ import annotations

import numpy as np

from stepwatch.recording.timeline import Column


def union(start: Column, end: Column) -> tuple[Column, Column]:
    """The same time, as spans that are in order and apart."""
    if not len(start):
        return start, end
    order = np.argsort(start, kind="stable")
    start, reached = start[order], np.maximum.accumulate(end[order])
    opens = np.r_[True, start[1:] > reached[:-1]]
    return start[opens], reached[np.r_[opens[1:], True]]


def covered_before(start: Column, end: Column, times: Column) -> Column:
    """How much of the spans, which are in order and apart, lies before each time."""
    if not len(start):
        return np.zeros_like(times)
    lengths = end - start
    last = np.maximum(np.searchsorted(start, times, "right") - 1, 0)
    covered: Column = (np.cumsum(lengths) - lengths)[last]
    covered += np.clip(times - start[last], 0, lengths[last])
    return covered


class BusyMeter:
    """Gives each span the time that no other has claimed, so the shares add up to busy time.

    Spans may come in several lots. A slow stream reports late, so recent gaps stay open for it.
    """

    def __init__(self, remembered: int = 4096) -> None:
        self._remembered = remembered
        self._start: Column = np.empty(0, np.int64)
        self._end: Column = np.empty(0, np.int64)

    def add(self, start: Column, end: Column) -> Column:
        """Each span's share of the busy time."""
        if not len(start):
            return start
        order = np.argsort(start, kind="stable")
        start, end = start[order], end[order]
        reached = np.maximum.accumulate(end)
        start = np.minimum(end, np.maximum(start, np.r_[start[0], reached[:-1]]))
        shares = np.empty_like(start)
        shares[order] = end - start - (self._claimed_before(end) - self._claimed_before(start))
        self._remember(start, end)
        return shares

    def _claimed_before(self, times: Column) -> Column:
        return covered_before(self._start, self._end, times)

    def _remember(self, start: Column, end: Column) -> None:
        start, end = union(np.r_[self._start, start], np.r_[self._end, end])
        self._start, self._end = start[-self._remembered :], end[-self._remembered :]


def busy_time(start: Column, end: Column) -> int:
    """The time during which at least one of the spans was running."""
    start, end = union(start, end)
    return int((end - start).sum())
