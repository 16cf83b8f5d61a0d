"""Reads a Chrome trace, from PyTorch, JAX, rocmProfileData or anything else, into a timeline."""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import count
from pathlib import Path

import numpy as np

from stepwatch.readers import dialects
from stepwatch.readers.dialects import Source
from stepwatch.readers.events import NO_TIME, Event, Lot, decode
from stepwatch.readers.json_array import CutShort, pieces
from stepwatch.timeline.model import Column, Timeline
from stepwatch.timeline.trace import Kind, Trace, Track


class _Reader:
    def __init__(self) -> None:
        self.sources: defaultdict[Source, int] = defaultdict(count().__next__)
        self.names: defaultdict[str, int] = defaultdict(count().__next__)
        self.titles: dict[tuple[str, ...], str] = {}  # of a process, or of a process and a thread
        self.skipped: Counter[str] = Counter()
        self.columns: tuple[list[Column], ...] = ([], [], [], [])  # start, end, source, name
        self._open: defaultdict[tuple[str, str], list[tuple[int, int, int]]] = defaultdict(list)

    def add(self, lot: Lot) -> None:
        events = lot.events
        keys = [(e.ph, e.pid, e.tid, e.cat, e.args and e.args.device) for e in events]
        source = np.fromiter(map(self.sources.__getitem__, keys), np.int32, len(events))
        name = np.fromiter((self.names[event.name] for event in events), np.int32, len(events))
        _, first_rows, group = np.unique(source, return_index=True, return_inverse=True)
        phase = np.array([events[row].ph for row in first_rows], "U2")[group]
        is_timed = (lot.start != NO_TIME) & (lot.length >= 0)
        is_slice = (phase == "X") & is_timed
        self._keep(
            lot.start[is_slice],
            (lot.start + lot.length)[is_slice],
            source[is_slice],
            name[is_slice],
        )
        for row in np.flatnonzero(phase == "M").tolist():
            self._note_title(events[row])
        paired = np.isin(phase, ("B", "E"))
        self._pair(lot, np.flatnonzero(paired & (lot.start != NO_TIME)), source, name)
        untimed = ((phase == "X") & ~is_timed) | (paired & (lot.start == NO_TIME))
        self.skipped["with no valid time or duration"] += int(untimed.sum())
        self.skipped["with a field of the wrong type"] += lot.malformed
        others = ~np.isin(phase, ("X", "B", "E", "M", ""))
        self.skipped["that are not slices (arrows, counters, instants)"] += int(others.sum())

    def _keep(self, *columns: Column) -> None:
        for kept, column in zip(self.columns, columns, strict=True):
            kept.append(column)

    def _note_title(self, event: Event) -> None:
        if event.args and event.name in ("process_name", "thread_name"):
            key = (str(event.pid), str(event.tid))[: 1 if event.name == "process_name" else 2]
            self.titles[key] = str(event.args.name).strip()

    def _pair(self, lot: Lot, rows: Column, source: Column, name: Column) -> None:
        slices = []
        columns = (rows, lot.start[rows], source[rows], name[rows])
        for row, time, *labels in zip(*(column.tolist() for column in columns), strict=True):
            event = lot.events[row]
            stack = self._open[str(event.pid), str(event.tid)]
            if event.ph == "B":
                stack.append((time, labels[0], labels[1]))
            elif stack and stack[-1][0] <= time:
                start, *labels = stack.pop()
                slices.append((start, time, *labels))
            else:
                self.skipped["that end a slice which has not begun"] += 1
        if slices:
            self._keep(*np.array(slices, np.int64).T)

    def finish(self, path: Path, warnings: list[str]) -> Trace:
        self.skipped["that begin a slice which never ends"] = sum(map(len, self._open.values()))
        start, end, source, name = map(_joined, self.columns)
        tracks: defaultdict[tuple[str, str, Track], int] = defaultdict(count().__next__)
        names, size = list(self.names), len(self.sources)
        track_of, kind_of, by_name = (np.zeros(size, each) for each in (np.int32, np.int8, bool))
        is_used = np.bincount(source, minlength=size) > 0
        for key, number in self.sources.items():
            if is_used[number]:
                found = dialects.classify(key, self.titles)
                place = Track(found.thread, found.device)
                track_of[number] = tracks[str(key[1]), str(key[2]), place]
                kind_of[number], by_name[number] = found.kind, found.names_tell_transfers
        places = [place for _, _, place in tracks]
        kind = kind_of[source]
        kind[by_name[source] & np.array(list(map(dialects.is_transfer, names)), bool)[name]] = (
            Kind.TRANSFER
        )
        labels = [place.thread for place in places]
        timeline = Timeline(start, end, track_of[source], name, labels, names, extra={"kind": kind})
        return Trace(str(path), timeline, places, dict(+self.skipped), warnings)


def _joined(parts: list[Column]) -> Column:
    whole = np.concatenate(parts) if parts else np.zeros(0, np.int64)
    parts.clear()
    return whole


def read_trace(path: Path) -> Trace:
    reader, warnings = _Reader(), []
    try:
        for lot in pieces(path, decode):
            reader.add(lot)
    except CutShort:
        warnings.append("the file ends inside an event, so the end of the trace is missing")
    return reader.finish(path, warnings)
