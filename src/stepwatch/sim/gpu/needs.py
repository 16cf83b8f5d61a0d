"""What one operation asks of a block's warps."""

from __future__ import annotations

from collections import defaultdict
from enum import IntEnum, auto
from math import log2, prod, sqrt

from stepwatch.sim.gpu.resources import scratch_bytes, tile_bytes
from stepwatch.sim.triton.layouts import copies_of
from stepwatch.sim.triton.records import LINE, WARP, Op


class Need(IntEnum):
    """The amounts that a task's time is made from."""

    INSTRUCTIONS = 0  # a thread
    STEPS = auto()  # instructions that each need the last one's result
    SPECIAL = auto()  # results, over the block
    COPIES = auto()  # load and store instructions a thread
    ASYNC_COPIES = auto()  # those of a pipelined load
    BARRIERS = auto()
    DOT_BARRIERS = auto()
    SHUFFLES = auto()  # and other small uses of shared memory, a thread
    SHUFFLE_STEPS = auto()
    SPILLS = auto()  # registers a thread
    ACCUMULATOR_SPILLS = auto()
    LOCAL_BYTES = auto()  # spilled once
    FENCES = auto()
    LINES = auto()  # that L1 looks up, over the block
    CONFLICTS = auto()  # turns that are lost at the banks of shared memory
    LOAD_BYTES = auto()
    SHORT_ROWS = auto()  # lines beyond those that the bytes would fill
    ASYNC_BYTES = auto()
    ASYNC_SHORT_ROWS = auto()
    STORE_BYTES = auto()
    STORE_LINES = auto()
    ATOMICS = auto()  # turns at a sector
    HELD_MACS = auto()  # of a dot, which keep the warps waiting to issue the rest
    MACS = auto()  # as in fp16
    SMALL_MACS = auto()
    TURNED_BYTES = auto()  # of an operand that the warps have to transpose
    SHARED_BYTES = auto()
    TO_L2 = auto()  # on a load, its Route's three chances
    TO_HBM = auto()
    IF_EVICTED = auto()
    SERIAL = auto()  # its instructions that may wait for each other, for want of registers
    NARROW = auto()  # its instructions, if they move single elements
    EXPOSED = auto()  # a pipelined load's latency, spread over the iterations that it is ahead


Needs = defaultdict[Need, float]


def _exchange(needs: Needs, words: float, steps: float, barriers: float = 0) -> None:
    needs[Need.SHUFFLES] += words
    needs[Need.SHUFFLE_STEPS] += steps
    needs[Need.BARRIERS] += barriers


def through_shared_memory(needs: Needs, op: Op, warps: int) -> None:
    """A tile is written in one layout and read in another."""
    size = op.result_size * op.item_bytes
    rounds = size / max(1, scratch_bytes(op))
    needs[Need.COPIES] += 2 * max(1, size / 16 / WARP / warps)
    needs[Need.LINES] += 2 * size / LINE
    _exchange(needs, 0, rounds, 2 * rounds)


def _across(needs: Needs, op: Op, each: float) -> None:
    """Threads combine their own elements, then lanes by shuffles, then warps in shared memory."""
    own, lanes, warps = (prod(part[axis] for axis in op.axes) for part in op.layout[:3])
    if op.name == "sort":  # bit b of a place decides L - b of a bitonic network's steps
        steps = range(round(log2(op.length)), 0, -1)
        inside, lane_bits = round(log2(own)), round(log2(lanes))
        by_lanes = sum(steps[inside : inside + lane_bits])
        by_warps = sum(steps[inside + lane_bits :][: round(log2(warps))])
        _exchange(needs, each * (by_lanes + 12 * by_warps), by_lanes + 3 * by_warps, 3 * by_warps)
    elif op.name in ("cumsum", "cumprod", "associative_scan"):
        chunks = max(1, each / own)
        _exchange(needs, chunks * (log2(lanes) + (lanes > 1)), log2(lanes) + (lanes > 1))
        if warps > 1:
            _exchange(needs, chunks * (1 + warps / 2), 2, 2)
    elif op.keeps_shape:
        _exchange(needs, each * (1 + (warps > 1)), 2, 2 * (warps > 1))
    else:
        results = max(1, each * lanes * warps / op.length)
        _exchange(needs, results * log2(lanes), log2(lanes))
        if warps > 1:
            _exchange(needs, 2 * results + 2 + log2(warps), 2 + log2(warps), 3)
            # Each result's partial sums lie side by side, so lanes meet in the same banks.
            writers, stride = prod(op.layout.lanes) / lanes, warps * prod(op.layout.own) / own
            conflicts = max(1, writers * min(1, stride / WARP))
            needs[Need.CONFLICTS] = 2 * results * (conflicts - 1) * prod(op.layout.warps)
    needs[Need.INSTRUCTIONS] += needs[Need.SHUFFLES] * min(op.instructions, 4)
    needs[Need.STEPS] = op.instructions * min(each, op.length / lanes / warps)


def of_work(op: Op, warps: int, is_fused: bool) -> Needs:
    """For anything but a dot. `is_fused` is of a product that goes into a fused multiply-add."""
    needs, each = Needs(float), max(1, op.repeated, prod(op.shape) * copies_of(op) / WARP / warps)
    instructions = max(0, op.instructions - is_fused * min(1, op.item_bytes / 4))
    needs[Need.INSTRUCTIONS], needs[Need.STEPS] = each * instructions, instructions
    needs[Need.SPECIAL] = each * op.special * WARP * warps
    if op.kind == "reduce":
        _across(needs, op, each)
    if op.access:
        needs[Need.COPIES] = max(1, tile_bytes(op) / op.access.vector_bytes / WARP / warps)
        if op.repeated > 1:
            needs[Need.COPIES] = max(1, op.repeated / sqrt(op.access.aligned))
            needs[Need.LINES] = needs[Need.COPIES] * warps
        needs[Need.FENCES] = needs[Need.COPIES] * op.access.is_fenced
    return needs
