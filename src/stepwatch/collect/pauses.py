"""A clock that stands still while a loop is paused."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import replace

import numpy as np

from stepwatch.collect.devices.protocol import Clock
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.window import Capture

_NOT_YET = 1 << 62


class Pauses:
    """One thread pauses and resumes it. Any may read it."""

    def __init__(self, real: Clock) -> None:
        self._real = real
        # When each began and ended, and the time in all those before it.
        self._pauses: list[tuple[int, int, int]] = [(0, 0, 0)]

    def pause(self) -> None:
        began, ended, earlier = self._pauses[-1]
        if ended != _NOT_YET:
            self._pauses.append((self._real(), _NOT_YET, earlier + ended - began))

    def resume(self) -> None:
        began, ended, earlier = self._pauses[-1]
        if ended == _NOT_YET:
            self._pauses[-1] = (began, self._real(), earlier)

    def now(self) -> int:
        return _without(self._pauses[-1], self._real())

    def _index(self, real: int) -> int:
        return max(0, bisect_right(self._pauses, (real, _NOT_YET, _NOT_YET)) - 1)

    def _on_this_clock(self, real: int) -> int:
        return _without(self._pauses[self._index(real)], real)

    def cut_out_of(self, capture: Capture) -> Capture:
        """The capture on this clock, without what other threads launched during pauses."""
        if len(self._pauses) == 1:
            return capture
        spans = self._moved(capture.spans, capture.spans.extra["launched"])
        window, until = self._on_this_clock(capture.window), self._on_this_clock(capture.until)
        return Capture(
            window, until, spans, self._moved(capture.calls, capture.calls.start), capture.grids
        )

    def _moved(self, rows: Timeline, times: Column) -> Timeline:
        if not len(rows):
            return rows
        near = self._pauses[self._index(times[0]) : self._index(times[-1]) + 1]
        began, ended, earlier = np.array(near, np.int64).T
        which = np.maximum(0, began.searchsorted(times, "right") - 1)
        shift = (earlier + ended - began)[which]
        extra = rows.extra | ({"launched": times - shift} if "launched" in rows.extra else {})
        moved = replace(rows, start=rows.start - shift, end=rows.end - shift, extra=extra)
        return moved.select(times >= ended[which])


def _without(pause: tuple[int, int, int], real: int) -> int:
    began, ended, earlier = pause
    return real - earlier - max(0, min(real, ended) - began)
