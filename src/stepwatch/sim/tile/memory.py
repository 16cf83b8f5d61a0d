"""Global memory: HBM and L2 bandwidth that all cores share, and what the cache holds."""

from __future__ import annotations

from math import ceil
from random import Random

import numpy as np

from stepwatch.sim.machine import Machine
from stepwatch.sim.simulation import Traffic
from stepwatch.sim.tile.costs import alignment_share
from stepwatch.sim.tile.footprints import Footprints
from stepwatch.sim.tile.lowering import Lowered
from stepwatch.sim.tile.program import Program


class Cache:
    """Write-back, over cells. Victims are random, since a hashed cache has no cliff as LRU does."""

    def __init__(self, capacity: float, accesses: Footprints) -> None:
        self._capacity, self._used = capacity, 0
        self._sizes, self._cells = accesses.cell_bytes.tolist(), accesses.cells.tolist()
        self._first_cell = accesses.first_cell.tolist()
        self._resident: list[int] = []
        self._is_dirty: dict[int, bool] = {}
        self._random = Random(0).random

    def touch(self, footprint: int, is_write: bool) -> tuple[int, int]:
        """The bytes that must come from HBM, and those that are written back to it."""
        missed = written_back = 0
        for cell in self._cells[self._first_cell[footprint] : self._first_cell[footprint + 1]]:
            if cell in self._is_dirty:
                self._is_dirty[cell] |= is_write
                continue
            size = self._sizes[cell]
            missed += 0 if is_write else size
            if size > self._capacity:
                written_back += size * is_write
                continue
            while self._used + size > self._capacity:
                written_back += self._evict()
            self._used, self._is_dirty[cell] = self._used + size, is_write
            self._resident.append(cell)
        return missed, written_back

    def _evict(self) -> int:
        resident, at = self._resident, int(self._random() * len(self._resident))
        cell, resident[at] = resident[at], resident[-1]
        resident.pop()
        self._used -= self._sizes[cell]
        return int(self._sizes[cell] * self._is_dirty.pop(cell))


class GlobalMemory:
    """HBM and L2 each serve transfers first come, first served. The slowest of three decides."""

    def __init__(
        self, program: Program, machine: Machine, lowered: Lowered, accesses: Footprints, l2: bool
    ) -> None:
        memory, costs = machine.memory, [step.cost for step in lowered.steps]
        self._hbm_rate = machine.bytes_per_cycle(memory.hbm_tb_per_s)
        self._l2_rate = machine.bytes_per_cycle(memory.l2_tb_per_s)
        self._cache = Cache(memory.l2_mib * (1 << 20), accesses) if l2 else None
        self._distinct = int(accesses.cell_bytes.sum())
        self._footprint, self._is_write = accesses.footprint.data, accesses.is_write.data

        self.tasks = np.flatnonzero(lowered.column([c.global_bytes > 0 for c in costs], bool))
        step, row = lowered.step[self.tasks], lowered.row[self.tasks]
        first, last = accesses.row.searchsorted(row), accesses.row.searchsorted(row, "right")
        offset, _, _, pitch = accesses.shapes[accesses.footprint[first]].T
        share = alignment_share(offset | pitch, memory)
        startup, work, _, size, rows = np.array(costs, np.int64).reshape(-1, 5)[step].T
        self._misaligned_share = float(size[share < 1].sum() / max(1, size.sum()))
        from_hbm = np.maximum(work, size / memory.hbm_bytes_per_cycle_a_pipe)
        on_a_hit, a_missed_byte = startup + work / share, (from_hbm - work) / share / size
        a_byte_of_hbm = (1 + rows * memory.row_overhead_bytes / size) / self._hbm_rate
        columns = (on_a_hit, a_missed_byte, a_byte_of_hbm, size, first, last)
        self._columns = [np.ascontiguousarray(column).data for column in columns]
        index = np.zeros(len(lowered.step), np.int32)
        index[self.tasks] = np.arange(len(self.tasks))
        self._index = index.data
        self.contention = np.zeros(len(self.tasks), np.int64)
        self._contention = self.contention.data
        self.restart()

    def restart(self) -> None:
        """Begins a launch. The cache keeps what it holds."""
        self._hbm_free = self._l2_free = self._hbm_cycles = 0.0
        self._moved = self._hbm_bytes = 0

    def serve(self, task: int, start: int) -> int:
        i, (on_a_hit, a_missed_byte, a_byte_of_hbm, sizes, first, last) = (
            self._index[task],
            self._columns,
        )
        size = missed = to_hbm = sizes[i]
        queued = 0.0
        if self._cache:
            missed = to_hbm = 0
            for access in range(first[i], last[i]):
                fetched, evicted = self._cache.touch(
                    self._footprint[access], bool(self._is_write[access])
                )
                missed, to_hbm = missed + fetched, to_hbm + fetched + evicted
            queued = self._l2_free = max(self._l2_free, start) + size / self._l2_rate
        if to_hbm:
            cycles = to_hbm * a_byte_of_hbm[i]
            self._hbm_free, self._hbm_cycles = (
                max(self._hbm_free, start) + cycles,
                self._hbm_cycles + cycles,
            )
            queued = max(queued, self._hbm_free)
        self._moved += size
        self._hbm_bytes += to_hbm
        alone = start + ceil(on_a_hit[i] + missed * a_missed_byte[i] - 1e-9)
        end = max(alone, ceil(queued))
        self._contention[i] = end - alone
        return end

    def traffic(self) -> Traffic:
        distinct = min(self._distinct, self._moved)
        return Traffic(
            moved_bytes=self._moved,
            distinct_bytes=distinct,
            hbm_bytes=self._hbm_bytes,
            hbm_cycles=self._hbm_cycles,
            least_hbm_cycles=min(distinct, self._hbm_bytes) / self._hbm_rate,
            l2_cycles=self._moved / self._l2_rate if self._cache else 0,
            has_cache=self._cache is not None,
            misaligned_share=self._misaligned_share,
        )
