"""Lays a track's slices out, so that no two in one row partly overlap."""

from __future__ import annotations

from heapq import heappop, heappush

import numpy as np

from stepwatch.recording.timeline import Column, Timeline


def nest(timeline: Timeline) -> tuple[Column, Column]:
    """Each slice's depth, and its lane: 0 if it nests, and otherwise a spare one with room."""
    start, end = timeline.start, timeline.end
    order = np.lexsort((-end, end > start, start, timeline.track))
    depths, lanes = np.zeros(len(order), np.int32), np.zeros(len(order), np.int32)
    track, begins, ends = timeline.track[order], start[order], end[order]
    overlapping = track[1:][(begins[1:] < ends[:-1]) & (track[1:] == track[:-1])]
    depth, lane = depths.data, lanes.data
    for number in np.unique(overlapping).tolist():
        own = slice(*track.searchsorted([number, number + 1]))
        enclosing: list[int] = []
        spare: list[tuple[int, int]] = []  # when each is free again
        for row, since, until in zip(
            order[own].data, begins[own].data, ends[own].data, strict=True
        ):
            while enclosing and enclosing[-1] <= since:
                enclosing.pop()
            if not enclosing or until <= enclosing[-1]:
                depth[row] = len(enclosing)
                enclosing.append(until)
            else:
                lane[row] = heappop(spare)[1] if spare and spare[0][0] <= since else len(spare) + 1
                heappush(spare, (until, lane[row]))
    return depths, lanes
