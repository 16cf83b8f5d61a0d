"""Timestamp queries for one wgpu device, read back later without a stall."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from stepwatch.collect.devices.clock import UNTIMED, DeviceClock
from stepwatch.collect.devices.recorder import Launch
from stepwatch.collect.devices.webgpu import native

PAIRS_PER_SET = 2048
_MOST_SETS = 16
_PAIR_BYTES = 16
_RESOLVE_ALIGNMENT = 256
MAP_READ, COPY_SRC, COPY_DST, QUERY_RESOLVE = 1, 4, 8, 512


@dataclass
class Pass:
    slot: int | None  # None for a pass that could not be timestamped
    began: int
    launches: list[Launch] = field(default_factory=list)
    span: tuple[int, int] | None = None
    submitted: int = 0  # it cannot have run before then


@dataclass
class Readback:
    passes: list[Pass]
    offsets: dict[int, int]  # by slot
    buffer: Any


class Queries:
    """Only threads that the program itself submits from call into wgpu here."""

    def __init__(self, device: Any, index: int, name: str) -> None:
        self.index, self.name = index, name
        has_timestamps = "timestamp-query" in device.features
        self.clock = DeviceClock(native.timestamp_period(device) if has_timestamps else None)
        self.unread: list[Pass] = []
        self.last_read = 0
        self._sets: list[Any] = []
        self._free: deque[int] = deque()
        self._readbacks: deque[tuple[Readback, native.Signal]] = deque()

    def reserve(self, device: Any) -> tuple[int, dict[str, Any]] | None:
        """A slot, and the `timestamp_writes` that fill it. None when the pool is used up."""
        if not self._free and len(self._sets) < _MOST_SETS:
            first = len(self._sets) * PAIRS_PER_SET
            self._sets.append(device.create_query_set(type="timestamp", count=2 * PAIRS_PER_SET))
            self._free.extend(range(first, first + PAIRS_PER_SET))
        if not self._free:
            return None
        slot = self._free.popleft()
        which, pair = divmod(slot, PAIRS_PER_SET)
        return slot, {
            "query_set": self._sets[which],
            "beginning_of_pass_write_index": 2 * pair,
            "end_of_pass_write_index": 2 * pair + 1,
        }

    def give_back(self, passes: list[Pass]) -> None:
        self._free.extend(each.slot for each in passes if each.slot is not None)

    def encode_readback(self, device: Any) -> tuple[Any, Readback]:
        """A command buffer that fetches unread passes' timestamps. Submit it, then call `map`."""
        passes, self.unread = self.unread, []
        slots = sorted(each.slot for each in passes if each.slot is not None)
        runs, offsets, size = [], {}, 0
        # Only written queries may be resolved, so each unbroken run of slots goes by itself.
        for _, members in groupby(enumerate(slots), lambda s: (s[1] - s[0], s[1] // PAIRS_PER_SET)):
            run = [slot for _, slot in members]
            runs.append((run[0], len(run), size))
            offsets.update({slot: size + i * _PAIR_BYTES for i, slot in enumerate(run)})
            size += -(-len(run) * _PAIR_BYTES // _RESOLVE_ALIGNMENT) * _RESOLVE_ALIGNMENT
        size = max(size, _RESOLVE_ALIGNMENT)
        resolved = device.create_buffer(size=size, usage=QUERY_RESOLVE | COPY_SRC)
        readable = device.create_buffer(size=size, usage=MAP_READ | COPY_DST)
        encoder = device.create_command_encoder()
        for first, count, offset in runs:
            which, pair = divmod(first, PAIRS_PER_SET)
            encoder.resolve_query_set(self._sets[which], 2 * pair, 2 * count, resolved, offset)
        encoder.copy_buffer_to_buffer(resolved, 0, readable, 0, size)
        return encoder.finish(), Readback(passes, offsets, readable)

    def map(self, readback: Readback) -> None:
        """Only now is it waited for: one that Ctrl-C or a fault cut short would never arrive."""
        self._readbacks.append((readback, native.when_mapped(readback.buffer)))

    def read(self) -> list[Pass]:
        """The passes whose timestamps have arrived."""
        done = []
        while self._readbacks and self._readbacks[0][1].done:
            readback, mapped = self._readbacks.popleft()
            data = native.read_and_unmap(readback.buffer) if mapped.succeeded else b""
            ticks = memoryview(data).cast("Q")
            for each in readback.passes:
                each.span = UNTIMED
                if data and each.slot is not None:
                    at = readback.offsets[each.slot] // 8
                    each.span = self.clock.convert(
                        ticks[at], ticks[at + 1], each.submitted or each.began
                    )
            self.give_back(readback.passes)
            done += readback.passes
        return done

    def oldest(self) -> int | None:
        """When the oldest submitted pass that has not been read was begun."""
        lots = [self.unread, *(readback.passes for readback, _ in list(self._readbacks))]
        return min((each.began for lot in lots for each in lot), default=None)
