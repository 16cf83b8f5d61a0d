"""Ties device work, and what is known of waits, to the host's calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from stepwatch.recording.readers.events import Arguments
from stepwatch.recording.readers.slices import as_id
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.trace import UNKNOWN, Wait

Thread = tuple[str, str]  # the file's pid and tid
_NO_STREAM = (UNKNOWN, 2**32 - 1)


class Calls:
    """Finds calls by their correlation. Where one is used again, by the time too."""

    def __init__(self, timeline: Timeline, rows: Column, correlation: Column) -> None:
        rows = rows[correlation[rows] >= 0]
        rows = rows[np.lexsort((timeline.start[rows], correlation[rows]))]
        ids, is_inner = correlation[rows], np.zeros(len(rows), bool)
        is_inner[1:] = (ids[1:] == ids[:-1]) & (timeline.start[rows[1:]] <= timeline.end[rows[:-1]])
        self._rows, self._ids = rows[~is_inner], ids[~is_inner]
        self._start = timeline.start[self._rows]

    def find(self, ids: Column, times: Column) -> Column:
        if not len(self._ids):
            return np.full(len(ids), UNKNOWN)
        low = np.minimum(self._ids.searchsorted(ids), len(self._ids) - 1)
        high = self._ids.searchsorted(ids, "right") - 1
        while (is_open := low < high).any():
            middle = (low + high + 1) // 2
            has_begun = is_open & (self._start[middle] <= times)
            low, high = np.where(has_begun, middle, low), np.where(has_begun, high, middle - 1)
        return np.where(self._ids[low] == ids, self._rows[low], UNKNOWN)


def waits_of(
    records: Sequence[tuple[str, int, Arguments]],
    calls: Calls,
    streams: Mapping[Thread, int],
    tracks: int,
) -> dict[int, Wait]:
    known, times = dict(streams), np.array([time for _, time, _ in records], np.int64)

    def stream(pid: str, number: object) -> int:
        if as_id(number) in _NO_STREAM:
            return UNKNOWN
        return known.setdefault((pid, str(as_id(number))), tracks + len(known))

    def rows(ids: Iterable[object]) -> list[int]:
        return list(calls.find(np.array([*map(as_id, ids)], np.int64), times).tolist())

    own = rows(each.correlation for *_, each in records)
    recorded = rows(each.wait_on_cuda_event_record_corr_id for *_, each in records)
    return {
        row: Wait(stream(pid, each.stream), stream(pid, each.wait_on_stream), record)
        for (pid, _, each), row, record in zip(records, own, recorded, strict=True)
        if row != UNKNOWN
    }


def arrow_ends(
    timeline: Timeline,
    rows: Column,
    tracks: Mapping[Thread, int],
    points: Sequence[tuple[str, str, int]],
) -> Column:
    """For each point, the one of these rows that began last on its thread by then."""
    found = np.full(len(points), UNKNOWN)
    by_track: defaultdict[int, list[int]] = defaultdict(list)
    for at, (pid, tid, _) in enumerate(points):
        by_track[tracks.get((pid, tid), UNKNOWN)].append(at)
    for track, own in by_track.items():
        slices = rows[timeline.track[rows] == track]
        if len(slices):
            slices = slices[np.argsort(timeline.start[slices], kind="stable")]
            last = timeline.start[slices].searchsorted([points[at][2] for at in own], "right") - 1
            found[own] = np.where(last >= 0, slices[last], UNKNOWN)
    return found
