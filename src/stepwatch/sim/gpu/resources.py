"""What the compiler would make of a launch: its pipelining, registers and shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil, prod

from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu.registers import estimate, pressure
from stepwatch.sim.triton.layouts import copies_of, is_large
from stepwatch.sim.triton.records import WARP, Launch, Op, looped_in, loops_in, ops_in

_SMALLEST_ASYNC_BYTES, _REGISTER_UNIT = 4, 8
_MOST_SCRATCH_BYTES = 16_384
_SQUEEZE = 0.06  # the compiler gives up this share of its registers to fit one more block


@dataclass(frozen=True)
class Resources:
    ahead: dict[Op, int]  # how many iterations early each pipelined load is issued
    in_shared: frozenset[Op]  # what a dot reads from shared memory
    registers: int
    spills: int  # registers a thread
    looped_spills: int  # of those, in every iteration
    spilled_accumulator: int
    shared_bytes: int
    resident: int  # blocks on an SM at once. 0 if it cannot run
    limited_by: str


def tile_bytes(op: Op) -> int:
    return prod(op.shape) * op.item_bytes


def scratch_bytes(op: Op) -> int:
    """A large tile changes its layout a part at a time."""
    return min(op.result_size * op.item_bytes, _MOST_SCRATCH_BYTES)


def _upstream(ops: list[Op], chosen: set[Op]) -> set[Op]:
    """Those, and the earlier ones of `ops` that they come from."""
    for op in reversed(ops):
        if op in chosen:
            chosen.update(each for each in op.inputs if each in ops[: ops.index(op)])
    return chosen


def _pipelined(launch: Launch) -> dict[Op, int]:
    ahead = {}
    for loop in loops_in(launch.body):
        ops = [each for each in loop.body if isinstance(each, Op)]
        if len(ops) < len(loop.body) or (stages := loop.stages or launch.stages) < 2:
            continue
        feeding = _upstream(ops, {each for op in ops for side in op.operands for each in side})
        for op in ops:
            is_wide = op.access and op.access.vector_bytes >= _SMALLEST_ASYNC_BYTES
            if op.kind == "load" and is_wide and (loop.stages or op in feeding):
                ahead[op] = stages - 1
    return ahead


def _shared_bytes(
    launch: Launch, ahead: dict[Op, int], in_shared: set[Op], dots: list[Op], looped: set[Op]
) -> int:
    lasting = {
        each for op in dots if op in looped for side in op.operands for each in side
    } - looped
    passing = [
        sum(
            tile_bytes(e)
            for side in op.operands
            for e in side
            if e in in_shared - lasting - set(ahead)
        )
        for op in dots
    ]
    # An asynchronous dot still reads its buffer while the next is filled.
    held = {e for op in dots if is_large(op, launch.warps) for side in op.operands for e in side}
    rings = [
        sum(
            (ahead[op] + (op in held)) * tile_bytes(op)
            for op in loop.body
            if isinstance(op, Op) and op in ahead
        )
        for loop in loops_in(launch.body)
    ]
    looping, after = (
        max((scratch_bytes(e) for op in ops for e in op.converts if e not in ahead), default=0)
        for ops in (looped, set(ops_in(launch.body)) - looped)
    )
    for_dots = max(rings, default=0) + max([looping, *passing])
    return max(after, sum(map(tile_bytes, lasting & in_shared)) + for_dots)


def resources(launch: Launch, gpu: Gpu) -> Resources:
    ops, threads, limits = list(ops_in(launch.body)), WARP * launch.working_warps, gpu.limits
    ahead = _pipelined(launch)
    dots = [op for op in ops if op.operands]
    in_shared = {e for op in dots for e in op.operands[1]} | {
        e for op in dots for e in op.operands[0] if e.kind == "load"
    }
    looped = looped_in(launch.body)

    def held(op: Op) -> float:
        if (
            op.kind == "store"
            or not op.item_bytes
            or (op in in_shared and (op in ahead or op not in looped))
        ):
            return 0
        size = op.result_size * op.item_bytes
        return max(1, size * copies_of(op) / 4 / threads)

    live = pressure(launch, {op: held(op) for op in ops})
    wanted = estimate(
        launch,
        gpu.registers,
        live,
        narrowed=max(
            (held(e) for op in dots for e in op.operands[0] if e not in in_shared), default=0
        ),
        staged=sum(
            tile_bytes(each) / 4 / threads
            for op in dots
            if not is_large(op, launch.warps) or (op.is_turned and op.operand_type == "tf32")
            for side in op.operands
            for each in side
        ),
    )
    most = min(
        limits.registers_a_thread, launch.most_registers or 10**9, limits.registers // threads
    )
    accumulator = max(map(held, dots), default=0)
    registers = min(most, round(wanted))
    shared = _shared_bytes(launch, ahead, in_shared, dots, looped)
    taken = _REGISTER_UNIT * ceil(min(most, (1 - _SQUEEZE) * wanted) / _REGISTER_UNIT)
    spills, looped_spills = (max(0, round(gpu.registers.base + each - most)) for each in live[:2])
    if launch.compiled:
        registers, shared = launch.compiled.registers, launch.compiled.shared_bytes
        spills = launch.compiled.spills
        looped_spills = min(spills, looped_spills)
        taken = _REGISTER_UNIT * ceil(registers / _REGISTER_UNIT)
    room = {
        "shared memory": limits.shared_bytes // (shared + limits.shared_bytes_reserved_a_block),
        "registers": limits.registers // (max(1, taken) * threads),
        "warps": limits.warps // launch.warps,
        "the limit on blocks": limits.blocks,
    }
    tightest = min(room, key=room.__getitem__)
    spilled = round(accumulator) * (gpu.registers.base + accumulator > most)
    return Resources(
        ahead,
        frozenset(in_shared),
        registers,
        spills,
        looped_spills,
        spilled,
        shared,
        room[tightest],
        tightest,
    )
