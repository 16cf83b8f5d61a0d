"""Times many launches at once: a block on the scheduler, then blocks sharing an SM, then waves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepwatch.simulator.gpu.block import MEMORY, TENSOR, WARPS, Block, Need
from stepwatch.simulator.gpu.machine import Timing
from stepwatch.simulator.gpu.resources import GROUP_WARPS, WARP
from stepwatch.simulator.gpu.workload import Workload
from stepwatch.simulator.scheduler import NOTHING, Edge, Schedule, Tasks, schedule
from stepwatch.simulator.triton.records import Floats

PIPES = ("ALU", "SFU", "TENSOR", "LSU", "shared memory", "block dispatch", "HBM")
TICKS = 64  # a cycle, since the scheduler counts in integers


class Timed(NamedTuple):
    """Cycles. Each has a row for each launch."""

    total: Floats
    alone: Floats  # one block with the SM to itself
    full_round: Floats  # as many as fit, together
    last_round: Floats
    demand: Floats  # of one block, on each of PIPES
    hbm_bytes: Floats
    schedule: Schedule


class Batch:
    def __init__(self, workloads: Sequence[Workload], cores: int, blocks: Sequence[Block] = ()) -> None:
        blocks = blocks or [each.block for each in workloads]
        sizes = [len(each.queue) for each in blocks]
        self._firsts, self._own = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)
        self._queue, self._needs, self._repeats, self._stretch, *after = (
            np.concatenate([getattr(each, name) for each in blocks])
            for name in ("queue", "needs", "repeats", "stretch", "after_memory", "after_tensor")
        )
        self._after = [np.where(e == NOTHING, NOTHING, e + self._firsts[self._own]) for e in after]

        def column(name: str) -> Floats:
            return np.array([getattr(each, name) for each in workloads], float)

        self._read, self._distinct = column("read_a_wave_bytes"), column("distinct_read_bytes")
        self._written, self._wave, self._uneven = map(column, ("written_bytes", "wave_bytes", "unevenness"))
        self._warps = np.array([each.launch.warps for each in workloads])[self._own]
        self._blocks = np.array([each.launch.blocks for each in workloads])
        self.on_an_sm, self._busy_sms = -(-self._blocks // cores), np.minimum(self._blocks, cores)
        self.resident = np.clip([each.resources.resident for each in workloads], 1, self.on_an_sm)

    def _sum(self, values: Floats) -> Floats:
        return np.asarray(np.add.reduceat(values, self._firsts))

    def _traffic(self, t: Timing, is_warm: bool) -> tuple[Floats, Floats]:
        """Bytes over HBM, and the share of a wave's tiles that it has to wait for from there."""
        room = t.l2_mib * 2**20
        misses = 1 - 1 / (1 + (self._wave / room) ** 2)
        read = self._distinct + (self._read - self._distinct) * misses
        written_back = np.minimum(read, t.dirty_mib * 2**20)
        if is_warm:
            is_lost = 1 - 1 / (1 + ((self._distinct + self._written) / room) ** 4)
            return (read + self._written) * is_lost, read * is_lost / np.maximum(self._read, 1)
        return read + self._written + written_back, read / np.maximum(self._read, 1)

    def time(self, t: Timing, clock_ghz: float, is_warm: bool = False) -> Timed:
        need, warps, queue = self._needs.T, self._warps, self._queue
        hbm_bytes, from_hbm = self._traffic(t, is_warm)
        slots = need[Need.INSTRUCTIONS] * WARP / t.lanes + need[Need.COPIES] * t.copy_cycles
        special = need[Need.SPECIAL] / t.special_lanes
        spills = need[Need.SPILLS] * t.spill_cycles + need[Need.ACCUMULATOR_SPILLS] * t.accumulator_spill_cycles
        issuing = np.maximum(slots * warps, GROUP_WARPS * slots * t.lone_warp_cycles) + special
        issuing += need[Need.BARRIERS] * t.barrier_cycles + need[Need.SHUFFLES] * t.shuffle_cycles + spills * warps
        moving = need[Need.LOAD_BYTES] / t.load_bytes + need[Need.STORE_BYTES] / t.store_bytes
        moving += need[Need.SHORT_ROWS] * t.row_cycles
        tensor = (need[Need.MACS] + need[Need.SMALL_MACS] / t.small_dot_share) / t.macs
        shared = need[Need.SHARED_BYTES] / t.shared_bytes
        multiplying = np.maximum(tensor * np.maximum(1, GROUP_WARPS / warps), shared)
        duration = np.select([queue == MEMORY, queue == TENSOR], [moving, multiplying], issuing)
        latency = (t.l2_latency_cycles + from_hbm * t.hbm_latency_cycles)[self._own]
        lags = (latency * (queue == WARPS), np.full(len(queue), t.dot_latency_cycles))
        one, other = (
            Edge(after, np.rint(TICKS * lag * (after != NOTHING)).astype(np.int64))
            for after, lag in zip(self._after, lags, strict=True)
        )
        done = schedule(Tasks(3 * self._own + queue, np.rint(TICKS * duration).astype(np.int64), (one, other)))
        ends = np.maximum.reduceat(done.end, self._firsts) + self._sum(self._stretch * done.end)
        alone = t.block_start_cycles + ends / TICKS
        used = (slots * warps, special, tensor, moving + spills * warps, shared)
        on_hbm = hbm_bytes / self._blocks * self._busy_sms * clock_ghz / (1e3 * t.hbm_tb_per_s)
        dispatch = np.full(len(alone), t.block_interval_cycles)
        demand = np.c_[(*(self._sum(self._repeats * each) for each in used), dispatch, on_hbm)]

        def together(count: Floats) -> Floats:
            """Blocks drift apart and fill each other's waits, but never perfectly."""
            scale = np.maximum(alone, count * demand.max(axis=1))
            own = (np.maximum(demand, 0) / scale[:, None]) ** t.sharing_power
            crowding = (np.maximum(count, 1) ** t.sharing_power - 1) * own.sum(axis=1) + own[:, -1]
            return np.asarray(scale * ((alone / scale) ** t.sharing_power + crowding) ** (1 / t.sharing_power) * (count > 0))

        rounds, rest = np.divmod(self.on_an_sm, self.resident)
        full, last = together(self.resident), together(rest)
        # The longest program decides a single wave. After several, the last to start is any.
        tail = self._uneven * alone * np.where(self.on_an_sm > self.resident, 0.5, 1)
        return Timed(rounds * full + last + tail, alone, full, last, demand, hbm_bytes, done)
