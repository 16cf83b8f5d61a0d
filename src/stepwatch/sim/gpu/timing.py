"""Times many launches at once: a block on the scheduler, then blocks sharing an SM, then waves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwatch.analysis.scheduler import NOTHING, Edge, Schedule, Tasks, schedule
from stepwatch.recording.timeline import Floats
from stepwatch.sim.gpu.block import MEMORY, TENSOR, WARPS, Block, Need
from stepwatch.sim.gpu.machine import Gpu, Timing
from stepwatch.sim.gpu.resources import GROUP_WARPS, WARP
from stepwatch.sim.gpu.workload import Workload

PIPES = ("ALU", "SFU", "TENSOR", "LSU", "shared memory", "block dispatch", "HBM")
TICKS = 64  # a cycle, since the scheduler counts in integers


class Timed(NamedTuple):
    """Cycles. Each has a row for each launch."""

    total: Floats
    last_round: Floats  # the share of that in which the busiest SM is not full
    busy: Floats  # each of PIPES, on the busiest SM
    hbm_bytes: Floats
    schedule: Schedule


class Batch:
    def __init__(
        self, workloads: Sequence[Workload], gpu: Gpu, blocks: Sequence[Block] = ()
    ) -> None:
        blocks, self._gpu = blocks or [each.block for each in workloads], gpu
        sizes = [len(each.queue) for each in blocks]
        self._firsts, self._own = (
            np.cumsum([0, *sizes[:-1]]),
            np.repeat(np.arange(len(sizes)), sizes),
        )
        self._queue, self._needs, self._repeats, self._stretch, *after = (
            np.concatenate([getattr(each, name) for each in blocks])
            for name in ("queue", "needs", "repeats", "stretch", "after_memory", "after_tensor")
        )
        self._after = [np.where(e == NOTHING, NOTHING, e + self._firsts[self._own]) for e in after]
        self._read, self._distinct, self._written, self._wave, self._uneven = (
            np.array([getattr(each, name) for each in workloads], float)
            for name in (
                "read_a_wave_bytes",
                "distinct_read_bytes",
                "written_bytes",
                "wave_bytes",
                "unevenness",
            )
        )
        self._warps = np.array([each.launch.warps for each in workloads])[self._own]
        self._blocks = np.array([each.launch.blocks for each in workloads])
        self._code = np.array([each.code_size for each in blocks])
        self.on_an_sm = -(-self._blocks // gpu.cores)
        self.resident = np.clip([each.resources.resident for each in workloads], 1, self.on_an_sm)

    def _whole(self, values: Floats) -> Floats:
        """Over each block's tasks, with its loops at their full length."""
        return np.asarray(np.add.reduceat(self._repeats * values, self._firsts))

    def _traffic(self, t: Timing, is_warm: bool) -> tuple[Floats, Floats]:
        """Bytes over HBM, and the share of a wave's tiles that it has to wait for from there."""
        room = t.l2_mib * 2**20
        misses = 1 - 1 / (1 + (self._wave / room) ** 2)
        read = self._distinct + (self._read - self._distinct) * misses
        if is_warm:
            is_lost = 1 - 1 / (1 + ((self._distinct + self._written) / (2 * room)) ** 4)
            return (read + self._written) * is_lost, read * is_lost / np.maximum(self._read, 1)
        written_back = np.minimum(read, t.dirty_mib * 2**20)
        return read + self._written + written_back, read / np.maximum(self._read, 1)

    def _costs(self, t: Timing) -> tuple[Floats, list[Floats]]:
        """Each task's duration, and what it takes of the first five PIPES."""
        need, warps = self._needs.T, self._warps
        slots = need[Need.INSTRUCTIONS] * WARP / t.lanes + need[Need.COPIES] * t.copy_cycles
        spills = need[Need.SPILLS] * t.spill_cycles
        spills = warps * (spills + need[Need.ACCUMULATOR_SPILLS] * t.accumulator_spill_cycles)
        issuing = slots * np.maximum(warps, GROUP_WARPS * t.lone_warp_cycles) + spills
        issuing += need[Need.BARRIERS] * t.barrier_cycles + need[Need.SHUFFLES] * t.shuffle_cycles
        moving = need[Need.LOAD_BYTES] / t.load_bytes + need[Need.STORE_BYTES] / t.store_bytes
        moving += need[Need.SHORT_ROWS] * t.row_cycles
        tensor = (need[Need.MACS] + need[Need.SMALL_MACS] / t.small_dot_share) / t.macs
        shared = need[Need.SHARED_BYTES] / t.shared_bytes
        multiplying = np.maximum(tensor * np.maximum(1, GROUP_WARPS / warps), shared)
        duration = np.select(
            [self._queue == MEMORY, self._queue == TENSOR], [moving, multiplying], issuing
        )
        special = need[Need.SPECIAL] / self._gpu.limits.special_lanes
        return duration, [slots * warps, special, tensor, moving + spills, shared]

    def _schedule(self, duration: Floats, latency: Floats, dot_latency: float) -> Schedule:
        lags = (latency * (self._queue == WARPS), np.full(len(duration), dot_latency))
        one, other = (
            Edge(after, np.rint(TICKS * lag * (after != NOTHING)).astype(np.int64))
            for after, lag in zip(self._after, lags, strict=True)
        )
        ticks = np.rint(TICKS * duration).astype(np.int64)
        return schedule(Tasks(3 * self._own + self._queue, ticks, (one, other)))

    def time(self, t: Timing, is_warm: bool = False) -> Timed:
        (hbm_bytes, from_hbm), (duration, used) = self._traffic(t, is_warm), self._costs(t)
        latency = (t.l2_latency_cycles + from_hbm * t.hbm_latency_cycles)[self._own]
        done = self._schedule(duration, latency, t.dot_latency_cycles)
        ends = np.maximum.reduceat(done.end, self._firsts) + np.add.reduceat(
            self._stretch * done.end, self._firsts
        )
        alone, cycles_a_us = t.block_start_cycles + ends / TICKS, 1e3 * self._gpu.clock_ghz
        on_hbm = hbm_bytes / (1e6 * t.hbm_tb_per_s) * cycles_a_us / self.on_an_sm
        dispatch = np.full(len(alone), t.block_interval_cycles)
        demand = np.c_[(*map(self._whole, used), dispatch, on_hbm)]
        waiting, power = self._whole(self._needs[:, Need.LATENCIES] * latency), t.sharing_power

        def together(count: Any) -> Floats:
            """Limits join by a norm, since what runs side by side never overlaps perfectly."""
            scale = np.maximum(alone, count * demand.max(axis=1))
            *on_the_sm, dispatching, hbm = (np.maximum(demand.T, 0) / scale) ** power
            one = (alone / scale) ** power + t.overlap_loss * sum(on_the_sm) + hbm
            one += t.latency_exposure * (np.maximum(waiting, 0) / scale) ** power
            others = (np.maximum(count, 1.0) ** power - 1) * (sum(on_the_sm) + dispatching + hbm)
            return np.asarray(scale * (one + others) ** (1 / power) * (count > 0))

        rounds, rest = np.divmod(self.on_an_sm, self.resident)
        # The longest program decides a single wave. After several, the last to start is any.
        tail = together(rest) + self._uneven * alone * np.where(
            self.on_an_sm > self.resident, 0.5, 1
        )
        total, busy = rounds * together(self.resident) + tail, self.on_an_sm[:, None] * demand
        total += self._code * t.code_fetch_cycles * (not is_warm)
        heat = (busy[:, PIPES.index("TENSOR")] + busy[:, PIPES.index("LSU")]) / (
            total + cycles_a_us * t.throttle_us
        )
        slowed = 1 + t.throttle_share * heat
        return Timed(
            total * slowed,
            tail / total,
            np.c_[busy[:, :-1] * slowed[:, None], busy[:, -1]],
            hbm_bytes,
            done,
        )

    def times_us(self, t: Timing, is_warm: bool = False) -> Floats:
        return np.asarray(t.launch_us + self.time(t, is_warm).total / self._gpu.clock_ghz / 1e3)
