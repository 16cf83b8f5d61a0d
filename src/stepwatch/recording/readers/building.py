"""Makes a Trace from columns. The readers of tables and of binary formats share it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import check_name
from stepwatch.recording.readers.dialects import rank_in_name
from stepwatch.recording.readers.launches import Calls, with_launches
from stepwatch.recording.readers.step_marks import IS_A_STEP, mark_steps
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.trace import UNKNOWN, Kind, Trace, Track

MOST_EVENTS, MOST_TRACKS = 100_000_000, 100_000
UNTIMED = "with no valid time or duration"
_LATEST_NS, _LARGEST = 4 * 10**18, 2**31 - 1
_SECOND_NS, _HOUR_NS = 10**9, 3600 * 10**9
_TYPES = dict.fromkeys(("start", "end", "correlation"), np.int64) | {"kind": np.int8}


def numbering() -> defaultdict[Any, int]:
    return defaultdict(count().__next__)


def numbers(table: defaultdict[Any, int], keys: Iterable[object], size: int = -1) -> Column:
    return np.fromiter(map(table.__getitem__, keys), np.int32, size)


def distinct(*columns: Column) -> tuple[list[tuple[int, ...]], Column]:
    """The rows that differ, and which of them each row is."""
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if len(column) and (column != column[0]).any():
            values, which = np.unique(column, return_inverse=True)
            key = np.unique(key * len(values) + which, return_inverse=True)[1]
    example = np.zeros(key.max(initial=-1) + 1, np.int64)
    example[key] = np.arange(len(key))
    return list(zip(*(column[example].tolist() for column in columns), strict=True)), key


def leave_out_unstamped(trace: Trace) -> None:
    """Where a driver had no timestamp, the profiler writes zero: long before all the rest."""
    timeline = trace.timeline
    is_zero = (timeline.start == 0) | (timeline.start == -trace.epoch_ns)
    rows = np.flatnonzero(is_zero & (timeline.extra["kind"] != Kind.REMARK))
    if trace.origin != "profiler" or is_zero.all() or not len(rows):
        return
    first, last = int(timeline.start[~is_zero].min()), int(timeline.end[~is_zero].max())
    start, end = timeline.start[rows], timeline.end[rows]
    # A range of the host can well begin at zero, and hold all the rest.
    of_a_driver = np.isin(timeline.extra["kind"][rows], (Kind.KERNEL, Kind.TRANSFER, Kind.CALL))
    is_odd = (first - start > _HOUR_NS) | (of_a_driver & ((end == start) | (end >= first)))
    if len(rows := rows[is_odd & (first - start > max(_SECOND_NS, last - first))]):
        timeline.extra["kind"][rows] = Kind.REMARK
        timeline.start[rows] = timeline.end[rows] = first
        trace.warnings.append(f"events with a timestamp of zero are left out ({len(rows):,})")


class Builder:
    """Where a column is one value, every row has it. Names and tracks are numbered here."""

    def __init__(self, path: Path, shapes: bool) -> None:
        self.path, self.names, self.sizes = path, numbering(), numbering()
        self.skipped: Counter[str] = Counter()
        self.warnings: list[str] = []
        self._tracks, self._grids, self._shapes, self._events = numbering(), numbering(), shapes, 0
        self._no_grid, self.no_sizes = self._grids[()], self.sizes[""]
        self._columns: defaultdict[str, bytearray] = defaultdict(bytearray)

    def track(self, track: Track, owner: object = None) -> int:
        """`owner` tells apart tracks that have one title."""
        if len(self._tracks) > MOST_TRACKS:
            raise BadFileError(
                f"{self.path} is over the limit of {MOST_TRACKS:,} threads and streams"
            )
        return self._tracks[owner, track]

    def add(
        self,
        kind: ArrayLike,
        times: tuple[Column, Column],
        track: ArrayLike,
        name: ArrayLike,
        correlation: ArrayLike = UNKNOWN,
        *,
        size: ArrayLike = 0,
        sequence: ArrayLike = UNKNOWN,
        grid: Column | None = None,
    ) -> None:
        """`grid` has a row of three for each kernel, and gives its size too."""
        (start, end), grids = times, np.array([self._no_grid])
        self._events += len(start)
        if self._events > MOST_EVENTS:
            raise BadFileError(f"{self.path} is over the limit of {MOST_EVENTS:,} events")
        if grid is not None:
            size = (grid := grid.clip(0, _LARGEST)).prod(axis=1, dtype=float)
            if self._shapes:
                found, which = distinct(*grid.T)
                grids = numbers(self._grids, (each if all(each) else () for each in found))[which]
        is_timed = (start > -_LATEST_NS) & (start <= end) & (end < _LATEST_NS)
        self.skipped[UNTIMED] += int((~is_timed).sum())
        columns = {"start": start, "end": end, "track": track, "name": name, "kind": kind}
        columns |= {"correlation": correlation, "size": np.clip(size, 0, _LARGEST)}
        columns |= {"sequence": sequence, "grid": grids}
        for key, column in columns.items():
            kept = np.broadcast_to(column, len(start))[is_timed]
            self._columns[key] += kept.astype(_TYPES.get(key, np.int32), copy=False).data

    def _take(self, key: str) -> Column:
        return np.frombuffer(self._columns.pop(key, bytearray()), _TYPES.get(key, np.int32))

    def finish(self, gpu: str = "", epoch_ns: int = 0) -> tuple[Trace, Calls]:
        tracks = [track for _, track in self._tracks]
        for name in (*self.names, *(track.thread for track in tracks)):
            check_name(name, self.path)
        extras = ("kind", "size", "sequence", *(["grid"] if self._shapes else []))
        timeline = Timeline(
            self._take("start"),
            self._take("end"),
            self._take("track"),
            self._take("name"),
            [track.thread for track in tracks],
            list(self.names),
            extra={key: self._take(key) for key in extras},
        )
        trace = Trace(
            str(self.path),
            timeline,
            tracks,
            dict(+self.skipped),
            self.warnings,
            rank=rank_in_name(self.path.name),
            epoch_ns=epoch_ns if 0 < epoch_ns < _LATEST_NS else 0,
            grids=list(self._grids) if self._shapes else (),
            sizes=list(self.sizes),
            gpu=gpu[:80],
        )
        leave_out_unstamped(trace)
        correlation, work = self._take("correlation"), trace.work
        calls = Calls(timeline, trace.rows(Kind.CALL), correlation)
        trace = with_launches(trace, calls.find(correlation[work], timeline.start[work]))
        mark_steps(trace, correlation == IS_A_STEP)
        return replace(trace, sees_waits=bool(len(trace.rows(Kind.CALL)))), calls
