"""Turns a source's records into captures, ticks and facts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.ma  # np.unique loads this at its first call, which would hold a loop up for 50 ms
from numpy.typing import NDArray

from stepwatch.collect.devices import wire
from stepwatch.collect.devices.wire import Type
from stepwatch.log import debug
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.window import Capture, Range, SourceFacts, Tick
from stepwatch.recording.work import MOST_GRIDS

_FORMATS = ["u1"] * 4 + ["u2"] * 2 + ["u4"] * 8 + ["i8"] * 5
RECORD = np.dtype(list(zip(wire.FIELDS, _FORMATS, strict=True)))
Records = NDArray[Any]


@dataclass
class Delivery:
    captures: list[Capture] = field(default_factory=list)
    ticks: list[Tick] = field(default_factory=list)
    steps: Column = field(default_factory=lambda: np.empty((0, 3), np.int64))  # start, end, thread
    step_range: str = ""
    # Rows of a site, the number of one of its launches, and when that came.
    launch_times: Column = field(default_factory=lambda: np.empty((0, 3), np.int64))


class _Table:
    """Numbers the distinct rows of some columns from 1. Those that do not fit are 0."""

    def __init__(self, most: int) -> None:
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
        if row not in self._ids and len(self.rows) <= self._most:
            self._ids[row] = len(self.rows)
            self.rows.append(row)
        return self._ids.get(row, 0)


def _with(totals: Column, changes: dict[int, int]) -> Column:
    if not changes:
        return totals
    totals = np.concatenate([totals, np.zeros(max(0, max(changes) + 1 - len(totals)), np.int64)])
    totals[list(changes)] = list(changes.values())
    changes.clear()
    return totals


class Decoder:
    """Holds spans and calls back until the source says that none is missing among them."""

    def __init__(self, facts: SourceFacts, texts: list[str]) -> None:
        """The caller extends `texts` as chunks come."""
        self.facts, self._texts = facts, texts
        self.ranges: dict[Range, int] = {}  # each one's place in a tick's phases
        self.launching_threads: set[int] = set()  # among those with ranges
        self._held: Records = np.empty(0, RECORD)
        self._tick = Tick(0, 0, np.zeros(1, np.int64), np.zeros(0, np.int64))
        self._counts: dict[int, int] = {}  # since that tick
        self._phases: dict[int, int] = {}
        self._sites = np.zeros(
            1 << 16, np.int64
        )  # the sampler's are sparse, so they are renumbered
        self._site_count, self._grids = 0, _Table(MOST_GRIDS)

    def decode(self, data: bytes) -> Delivery:
        records = np.frombuffer(data, RECORD)
        is_held = (records["type"] == Type.SPAN) | (records["type"] == Type.CALL)
        is_step = records["type"] == Type.STEP
        if is_held.any():
            self._held = np.concatenate([self._held, records[is_held]])
        delivery, covered = Delivery(), {}
        delivery.steps = np.stack(
            [records[name][is_step] for name in ("start", "time", "thread")], 1
        )
        if is_step.any():
            delivery.step_range = self._texts[records["text"][is_step][0]]
        is_timed = records["type"] == Type.LAUNCH_TIME
        if is_timed.any():
            timed = records[is_timed]
            sites = list(map(self._site, timed["site"].tolist()))
            delivery.launch_times = np.c_[sites, timed["value"], timed["time"]]
        for record in records[~is_held & ~is_step & ~is_timed].tolist():
            kind, _, flags, device, thread, site, text, *_, time, start, end, value, _ = record
            if kind == Type.COUNT:
                self._counts[self._site(site)] = value
                if text:
                    self.facts.launches[self._texts[text]] = value
            elif kind == Type.PHASE:
                named = Range(thread, self._texts[text])
                self._phases[self.ranges.setdefault(named, len(self.ranges))] = value
                self.launching_threads.update([thread] if flags & wire.COUNTED else [])
            elif kind == Type.TICK:
                self.facts.used = True
                launches = _with(self._tick.launches, self._counts)
                self._tick = Tick(time, value, launches, _with(self._tick.phases, self._phases))
                delivery.ticks.append(self._tick)
            elif kind == Type.COVERED:
                covered[start] = time
            elif kind == Type.COST:
                self.facts.stall_ns, self.facts.recording_ns = start, end
                self.facts.cannot_detach = bool(value)
            else:
                self._learn(kind, device, self._texts[text], time, value)
        delivery.captures = [self._release(*window) for window in covered.items()]
        return delivery

    def _site(self, site: int) -> int:
        if site and not self._sites[site]:
            self._site_count += 1
            self._sites[site] = self._site_count
        return int(self._sites[site])

    def _learn(self, kind: int, device: int, text: str, time: int, value: int) -> None:
        facts = self.facts
        if kind == Type.DROPPED:
            facts.dropped += value
        elif kind == Type.DEVICE:
            facts.devices[device] = text
        elif kind == Type.DEVICE_UUID:
            facts.uuids[device] = text
        elif kind == Type.NOTE and text not in facts.notes:
            facts.notes.append(text)
        elif kind == Type.LOG:
            debug("%s: %s", facts.backend, text)
        elif kind == Type.RANK:
            facts.rank = text
        elif kind == Type.UNCOUNTED:
            facts.uncounted_before.append(time)
        elif kind == Type.END:
            facts.ended = True

    def _release(self, opened: int, until: int) -> Capture:
        began = self._held["time"]
        ready = self._held[(began >= opened) & (began < until)]
        self._held = self._held[began >= until]
        ready = ready[np.argsort(ready["time"], kind="stable")]
        is_span = ready["type"] == Type.SPAN
        spans, calls = self._spans(ready[is_span]), self._calls(ready[~is_span])
        return Capture(opened, until, spans, calls, self._grids.rows)

    def _timeline(self, records: Records, track: str, **extra: NDArray[Any]) -> Timeline:
        start, end, tracks, names = (
            records[n].astype(np.int64) for n in ("start", "end", track, "text")
        )
        extra |= {name: records[name] for name in ("context", "stack")}
        columns = {name: column.astype(np.int64) for name, column in extra.items()}
        return Timeline(start, end, tracks, names, (), self._texts, extra=columns)

    def _spans(self, spans: Records) -> Timeline:
        flags, sites = spans["flags"], spans["site"] * (spans["flags"] & wire.COUNTED)
        for site in np.unique(sites[self._sites[sites] == 0]).tolist():
            self._site(site)
        return self._timeline(
            spans,
            "lane",
            launched=spans["time"],
            device=spans["device"],
            thread=spans["thread"],
            timed=(spans["start"] > 0) & (spans["end"] >= spans["start"]),
            shared=flags & wire.SHARED > 0,
            transfer=spans["kind"] != wire.KERNEL,
            pageable=flags & wire.PAGEABLE > 0,
            grid=self._grids.number(spans["grid_x"], spans["grid_y"], spans["grid_z"]),
            site=self._sites[sites],
            ordinal=spans["value"],
            operator=spans["operator"],
            backward=flags & wire.BACKWARD > 0,
            begins=flags & wire.BEGINS_OPERATOR > 0,
            size=spans["size"],
        )

    def _calls(self, calls: Records) -> Timeline:
        stream = np.where(calls["flags"] & wire.HAS_STREAM, calls["lane"].astype(np.int64), -1)
        return self._timeline(
            calls, "thread", kind=calls["kind"], stream=stream, event=calls["value"]
        )
