"""What a Chrome trace's arrows and records of waits point to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from stepwatch.recording.readers.events import Arguments
from stepwatch.recording.readers.launches import Calls
from stepwatch.recording.readers.slices import as_id
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.trace import UNKNOWN, Wait

Thread = tuple[str, str]  # the file's pid and tid
_NO_STREAM = (UNKNOWN, 2**32 - 1)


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
    is_next: bool = False,
) -> Column:
    """For each point, the one of these rows that began last on its thread by then, or next."""
    found = np.full(len(points), UNKNOWN)
    by_track: defaultdict[int, list[int]] = defaultdict(list)
    for at, (pid, tid, _) in enumerate(points):
        by_track[tracks.get((pid, tid), UNKNOWN)].append(at)
    for track, own in by_track.items():
        slices = rows[timeline.track[rows] == track]
        if len(slices):
            slices = slices[np.argsort(timeline.start[slices], kind="stable")]
            start, times = timeline.start[slices], [points[at][2] for at in own]
            which = start.searchsorted(times) if is_next else start.searchsorted(times, "right") - 1
            found[own] = np.append(slices, UNKNOWN)[which]
    return found
