"""Turns a source's records into captures, ticks and facts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch.collect.devices import wire
from stepwatch.collect.devices.wire import Type
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.window import Capture, SourceFacts, Tick

_FORMATS = ["u1"] * 4 + ["u2"] * 2 + ["u4"] * 6 + ["i8"] * 4
RECORD = np.dtype(list(zip(wire.FIELDS, _FORMATS, strict=True)))
_MOST_GRIDS = 4096
Records = NDArray[Any]


@dataclass
class Delivery:
    captures: list[Capture] = field(default_factory=list)
    ticks: list[Tick] = field(default_factory=list)


class _Table:
    """Numbers the distinct rows of some columns."""

    def __init__(self, most: int | None = None) -> None:
        self.rows: list[tuple[int, ...]] = [()]
        self._ids: dict[tuple[int, ...], int] = {}
        self._most = most

    def number(self, *columns: NDArray[Any]) -> Column:
        mixed = np.zeros(len(columns[0]), np.uint64)
        for column in columns:
            mixed = mixed * np.uint64(0x9E3779B97F4A7C15) + column
        _, first, inverse = np.unique(mixed, return_index=True, return_inverse=True)
        rows = zip(*(column[first].tolist() for column in columns), strict=True)
        return np.array([self._id(row) for row in rows], np.int64)[inverse]

    def _id(self, row: tuple[int, ...]) -> int:
        if row not in self._ids and (self._most is None or len(self.rows) < self._most):
            self._ids[row] = len(self.rows)
            self.rows.append(row)
        return self._ids.get(row, 0)


class Decoder:
    """Holds spans back until the source says that none is missing among them."""

    def __init__(self, facts: SourceFacts, texts: list[str]) -> None:
        """The caller extends `texts` as chunks come."""
        self.facts, self._texts = facts, texts
        self._held: Records = np.empty(0, RECORD)
        self._launches: dict[int, int] = {}
        self._grids, self._lanes = _Table(_MOST_GRIDS), _Table()
        self._tracks = [""]

    def decode(self, data: bytes) -> Delivery:
        records = np.frombuffer(data, RECORD)
        is_span = records["type"] == Type.SPAN
        if is_span.any():
            self._held = np.concatenate([self._held, records[is_span]])
        delivery, covered = Delivery(), {}
        counts: dict[int, int] = {}
        for kind, _, _, device, _, site, text, *_, time, start, end, value in records[
            ~is_span
        ].tolist():
            if kind == Type.COUNT:
                counts[site] = value
                if text:
                    self.facts.launches[self._texts[text]] = value
            elif kind == Type.TICK:
                if counts:
                    self._launches, counts = self._launches | counts, {}
                self.facts.used = True
                delivery.ticks.append(Tick(time, value, self._launches))
            elif kind == Type.COVERED:
                covered[start] = time
            elif kind == Type.COST:
                self.facts.stall_ns, self.facts.recording_ns = start, end
            else:
                self._learn(kind, device, self._texts[text], time, value)
        self._launches = self._launches | counts
        delivery.captures = [self._release(*window) for window in covered.items()]
        return delivery

    def _learn(self, kind: int, device: int, text: str, time: int, value: int) -> None:
        facts = self.facts
        if kind == Type.DROPPED:
            facts.dropped += value
        elif kind == Type.DEVICE:
            facts.devices[device] = text
        elif kind == Type.NOTE and text not in facts.notes:
            facts.notes.append(text)
        elif kind == Type.RANK:
            facts.rank = text
        elif kind == Type.UNCOUNTED:
            facts.uncounted_before.append(time)
        elif kind == Type.END:
            facts.ended = True

    def _release(self, opened: int, until: int) -> Capture:
        launched = self._held["time"]
        ready = self._held[(launched >= opened) & (launched < until)]
        self._held = self._held[launched >= until]
        ready = ready[np.argsort(ready["time"], kind="stable")]
        return Capture(opened, until, self._timeline(ready), self._grids.rows)

    def _timeline(self, spans: Records) -> Timeline:
        def column(name: str) -> Column:
            return spans[name].astype(np.int64)

        start, end, flags = column("start"), column("end"), column("flags")
        track = self._lanes.number(spans["device"], spans["lane"])
        new_lanes = self._lanes.rows[len(self._tracks) :]
        self._tracks += [f"device {device}, queue {lane}" for device, lane in new_lanes]
        extra = {
            "launched": column("time"),
            "device": column("device"),
            "thread": column("thread"),
            "timed": ((start > 0) & (end >= start)).astype(np.int64),
            "shared": flags // wire.SHARED & 1,
            "transfer": (spans["kind"] != wire.KERNEL).astype(np.int64),
            "grid": self._grids.number(spans["grid_x"], spans["grid_y"], spans["grid_z"]),
            "site": column("site") * (flags & wire.COUNTED),
            "ordinal": column("value"),
        }
        return Timeline(start, end, track, column("text"), self._tracks, self._texts, extra=extra)
