"""Times many launches at once: a block on the scheduler, then blocks sharing an SM, then waves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwatch.analysis.scheduler import NOTHING, Edge, Schedule, Tasks, schedule
from stepwatch.recording.timeline import Floats
from stepwatch.sim.gpu.block import MEMORY, TENSOR, WARPS, Block
from stepwatch.sim.gpu.caches import Bytes
from stepwatch.sim.gpu.machine import Details, Gpu, Timing
from stepwatch.sim.gpu.needs import Need
from stepwatch.sim.gpu.workload import Workload
from stepwatch.sim.triton.layouts import GROUP_WARPS
from stepwatch.sim.triton.records import WARP

PIPES = (
    "ALU",
    "SFU",
    "TENSOR",
    "LSU",
    "shared memory",
    "block dispatch",
    "HBM",
    "L1",
    "L2",
    "atomics",
)
_ASYNCHRONOUS = ("TENSOR", "LSU", "shared memory")
_L1_LATENCY_CYCLES = 30
TICKS = 64  # a cycle, since the scheduler counts in integers


class Timed(NamedTuple):
    """Cycles. Each has a row for each launch."""

    total: Floats
    last_round: Floats  # the share of that in which the busiest SM is not full
    busy: Floats  # each of PIPES, on the busiest SM
    hbm_bytes: Floats
    schedule: Schedule


def _norm(rows: Floats, power: Floats | float) -> Floats:
    most = np.maximum(rows.max(axis=0), 1e-9)
    return np.asarray(most * ((rows / most) ** power).sum(axis=0) ** (1 / power))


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
        self._needs = np.ascontiguousarray(self._needs.T)
        self._after = [np.where(e == NOTHING, NOTHING, e + self._firsts[self._own]) for e in after]
        self._bytes: Any = Bytes(*np.array([each.bytes for each in workloads]).T)
        self._stragglers = np.array([each.stragglers for each in workloads]).T
        self._warps = np.array([each.launch.working_warps for each in workloads])[self._own]
        self._blocks = np.array([each.launch.blocks for each in workloads])
        self._trips = np.array([max(1, each.repeats.max()) for each in blocks])
        self._code = np.array([each.code_size for each in blocks])
        self.on_an_sm = -(-self._blocks // gpu.cores)
        self.resident = np.clip([each.resources.resident for each in workloads], 1, self.on_an_sm)

    def _whole(self, values: Floats) -> Floats:
        """Over each block's tasks, with its loops at their full length."""
        return np.asarray(np.add.reduceat(self._repeats * values, self._firsts))

    def _traffic(self, t: Timing, d: Details, is_warm: bool) -> tuple[Floats, Floats, Floats]:
        """Bytes over HBM, and the shares of first reads and of later ones that come from there."""
        room, b = t.l2_mib * 2**20, self._bytes
        whole, wave = b.distinct + b.written + 1, b.a_wave + 1
        evicted = 1 - 1 / (1 + (wave / room) ** 3)
        read = b.distinct + (b.again + b.revisited + d.spill_passes * b.spilled) * evicted
        cold = 1 - 1 / (1 + (whole / (2 * room)) ** 4) if is_warm else np.ones(len(read))
        moved = read + b.written + 1
        if not is_warm:  # the flush's own writes leave L2, and as many of the launch's stay in it
            moved += t.dirty_mib * 2**20 * read / moved * -np.expm1(-moved / 2 / room)
        return moved * cold, cold, evicted * cold

    def _costs(self, t: Timing, d: Details) -> tuple[Floats, dict[str, Floats]]:
        """Each task's duration, and what it takes of an SM's pipes."""
        need, warps = self._needs, self._warps
        slots = need[Need.INSTRUCTIONS] * WARP / t.lanes + need[Need.SHUFFLES] * d.shuffle_slots
        slots += need[Need.COPIES] * d.plain_copy_cycles + need[Need.ASYNC_COPIES] * t.copy_cycles
        spills = need[Need.SPILLS] * t.spill_cycles
        spills = warps * (spills + need[Need.ACCUMULATOR_SPILLS] * t.accumulator_spill_cycles)
        spills += need[Need.LOCAL_BYTES] / d.local_bytes
        chain = need[Need.STEPS] * d.step_cycles + need[Need.SHUFFLE_STEPS] * t.shuffle_cycles
        turning = need[Need.TURNED_BYTES] / d.turned_bytes
        # Few warps cannot keep the four schedulers busy.
        issuing = np.hypot(slots * np.hypot(warps, GROUP_WARPS * t.lone_warp_cycles), chain)
        issuing += spills + turning + need[Need.HELD_MACS] / t.macs * d.dot_hold_share
        issuing += need[Need.BARRIERS] * d.plain_barrier_cycles + need[Need.FENCES] * d.fence_cycles
        issuing += need[Need.DOT_BARRIERS] * t.barrier_cycles
        issuing += (conflicts := need[Need.CONFLICTS] * d.conflict_cycles)
        moving = need[Need.ASYNC_BYTES] / t.load_bytes + need[Need.ASYNC_SHORT_ROWS] * t.row_cycles
        moving += (
            need[Need.LOAD_BYTES] / d.plain_load_bytes + need[Need.SHORT_ROWS] * d.plain_row_cycles
        )
        moving += need[Need.STORE_BYTES] / t.store_bytes + need[Need.ATOMICS] * d.atomic_sm_cycles
        lines = need[Need.LINES] * d.l1_line_cycles
        tensor = (need[Need.MACS] + need[Need.SMALL_MACS] / t.small_dot_share) / t.macs
        shared = need[Need.SHARED_BYTES] / t.shared_bytes
        multiplying = np.maximum(tensor * np.maximum(1, GROUP_WARPS / warps), shared)
        duration = np.select(
            [self._queue == MEMORY, self._queue == TENSOR],
            [np.maximum(moving, lines), multiplying],
            issuing,
        )
        return duration, {
            "ALU": slots * warps,
            "SFU": need[Need.SPECIAL] / self._gpu.limits.special_lanes,
            "TENSOR": tensor,
            "LSU": moving + spills,
            "shared memory": shared + turning,
            "L1": lines + conflicts + need[Need.SHUFFLES] * warps,
        }

    def _common(self, t: Timing, d: Details, hbm_bytes: Floats) -> dict[str, Floats]:
        """A block's part of what all the SMs share."""
        need, b, sms = self._needs, self._bytes, self._blocks / self.on_an_sm
        through_l2 = need[Need.STORE_LINES] * d.store_line_cycles
        slices = 1 + b.atomic / d.atomic_slice_bytes
        lost = (d.scatter_loss * b.scattered + d.hole_loss * b.holed) / (b.distinct + b.written + 1)
        return {
            "block dispatch": np.full(len(sms), t.block_interval_cycles),
            "L2": self._whole(through_l2) * sms / self._gpu.cores,
            "atomics": np.maximum(
                self._whole(need[Need.ATOMICS]) * sms * d.atomic_cycles / slices,
                b.chained * d.atomic_chain_cycles / self.on_an_sm,
            ),
            "HBM": hbm_bytes
            * (1 + lost)
            / (1e3 * t.hbm_tb_per_s)
            * self._gpu.clock_ghz
            / self.on_an_sm,
        }

    def _schedule(self, duration: Floats, latency: Floats, dot_latency: float) -> Schedule:
        lags = (
            latency[self._after[0]] * (self._queue == WARPS),
            np.full(len(duration), dot_latency),
        )
        one, other = (
            Edge(after, np.rint(TICKS * lag * (after != NOTHING)).astype(np.int64))
            for after, lag in zip(self._after, lags, strict=True)
        )
        ticks = np.rint(TICKS * duration).astype(np.int64)
        return schedule(Tasks(3 * self._own + self._queue, ticks, (one, other)))

    def time(self, t: Timing, is_warm: bool = False, details: Details | None = None) -> Timed:
        d = details or self._gpu.details or Details()
        (hbm_bytes, cold, evicted), (duration, used) = (
            self._traffic(t, d, is_warm),
            self._costs(t, d),
        )
        need, own = self._needs, self._own
        from_hbm = need[Need.TO_HBM] * cold[own] + need[Need.IF_EVICTED] * evicted[own]
        latency = need[Need.TO_L2] * t.l2_latency_cycles + from_hbm * t.hbm_latency_cycles
        latency *= 1 + need[Need.SERIAL] * d.serial_share + need[Need.NARROW] * d.narrow_share
        latency += (need[Need.ASYNC_BYTES] > 0) * d.async_latency_cycles
        done = self._schedule(duration, latency + _L1_LATENCY_CYCLES, t.dot_latency_cycles)
        ends = np.maximum.reduceat(done.end, self._firsts) + np.add.reduceat(
            self._stretch * done.end, self._firsts
        )
        pipes = {name: self._whole(each) for name, each in used.items()}
        pipes |= self._common(t, d, hbm_bytes)
        pipes = {name: np.maximum(pipes[name], 0) for name in PIPES}
        waiting = np.maximum(0, self._whole(need[Need.EXPOSED] * latency))
        behind = _norm(np.array([pipes[name] for name in _ASYNCHRONOUS]), d.async_power)
        on_the_sm = _norm(np.array([behind, pipes["ALU"], pipes["SFU"], pipes["L1"]]), d.pipe_power)
        common = np.array([pipes[name] for name in ("L2", "atomics", "HBM")])

        def together(count: Floats, work: Floats | float = 1) -> Floats:
            """Limits join by a norm, since what runs side by side never overlaps perfectly.

            More blocks overlap better. One of them may have more work than the mean.
            """
            alone, others = t.block_start_cycles + work * ends / TICKS, np.maximum(count, 1.0)
            load = work + (others - 1) * np.where(work > 1, d.straggler_share, 1)
            # Blocks that start together drift apart over their iterations, and over the waves.
            drift = others * self.on_an_sm / self.resident * self._trips**d.drift_power
            power = np.minimum(
                t.sharing_power
                * drift**d.sharing_growth
                * (1 + d.tensor_overlap * pipes["TENSOR"] / alone),
                30,
            )
            exposed = work * waiting * t.latency_exposure ** (1 / power)
            busy = on_the_sm * (load**power - (1 - t.overlap_loss) * work**power) ** (1 / power)
            by_itself = _norm(np.array([alone, exposed, busy]), power)
            power = np.minimum(
                d.memory_power
                * drift**d.memory_growth
                * (1 + d.tensor_overlap * pipes["TENSOR"] / alone),
                30,
            )
            return _norm(np.array([by_itself, others * _norm(common, 2 * d.pipe_power)]), power) * (
                count > 0
            )

        rounds, rest = np.divmod(self.on_an_sm, self.resident)
        full = rounds * together(self.resident)
        even = np.maximum(full + together(rest), self.on_an_sm * t.block_interval_cycles)
        total = even
        for before, work in zip(*self._stragglers, strict=True):
            if (work > 1).any():
                company = np.minimum(self.resident, 1 + (1 - before) * (self.on_an_sm - 1))
                total = np.maximum(total, (before * even + together(company, work)) * (work > 1))
        tail = together(rest) + total - even
        total = total + self._code * t.code_fetch_cycles * (not is_warm)
        total -= d.ramp_cycles * np.expm1(-hbm_bytes / 2**20 / d.ramp_mib)
        busy = {name: self.on_an_sm * each for name, each in pipes.items()}
        heat = (busy["TENSOR"] + busy["LSU"]) / (total + 1e3 * self._gpu.clock_ghz * t.throttle_us)
        slowed = 1 + t.throttle_share * heat
        return Timed(
            total * slowed,
            tail / total,
            np.array([busy[name] * (slowed if name != "HBM" else 1) for name in PIPES]).T,
            hbm_bytes,
            done,
        )

    def times_us(self, t: Timing, is_warm: bool = False, details: Details | None = None) -> Floats:
        return np.asarray(
            t.launch_us + self.time(t, is_warm, details).total / self._gpu.clock_ghz / 1e3
        )
