"""What the compiler would make of a launch: its pipelining, registers and shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, prod

from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.triton.records import Launch, Loop, Op, items_in, ops_in

WARP, GROUP_WARPS, GROUP_ROWS = 32, 4, 64
_SMALLEST_ASYNC_BYTES, _REGISTER_UNIT = 4, 8
_SQUEEZE = 0.06  # the compiler gives up this share of its registers to fit one more block


@dataclass(frozen=True)
class Resources:
    ahead: dict[Op, int]  # how many iterations early each pipelined load is issued
    in_shared: frozenset[Op]  # what a dot reads from shared memory
    copies: dict[Op, int]  # warps beyond a dot's rows repeat its work, and what follows from it
    registers: int
    spills: int  # registers a thread
    spilled_accumulator: int
    shared_bytes: int
    resident: int  # blocks on an SM at once. 0 if it cannot run
    limited_by: str


def is_large(op: Op, warps: int) -> bool:
    """Whether a dot can use Hopper's asynchronous instruction, for four warps."""
    return (
        warps % GROUP_WARPS == 0
        and op.shape[-2] % GROUP_ROWS == 0
        and op.operand_type not in ("fp32", "fp64")
    )


def tile_bytes(op: Op) -> int:
    return prod(op.shape) * op.item_bytes


def _loops(body: list[Op | Loop]) -> Iterator[Loop]:
    return (each for each in items_in(body) if isinstance(each, Loop))


def _upstream(ops: list[Op], chosen: set[Op]) -> set[Op]:
    """Those, and the earlier ones of `ops` that they come from."""
    for op in reversed(ops):
        if op in chosen:
            chosen.update(each for each in op.inputs if each in ops[: ops.index(op)])
    return chosen


def _pipelined(launch: Launch) -> dict[Op, int]:
    ahead = {}
    for loop in _loops(launch.body):
        ops = [each for each in loop.body if isinstance(each, Op)]
        if len(ops) < len(loop.body) or (stages := loop.stages or launch.stages) < 2:
            continue
        feeding = _upstream(ops, {each for op in ops for side in op.operands for each in side})
        for op in ops:
            is_wide = op.access and op.access.vector_bytes >= _SMALLEST_ASYNC_BYTES
            if op.kind == "load" and is_wide and (loop.stages or op in feeding):
                ahead[op] = stages - 1
    return ahead


def _copies(ops: list[Op], warps: int) -> dict[Op, int]:
    """Where one dot feeds another, every warp takes 16 whole rows."""
    after_a_dot: dict[Op, set[Op]] = {}
    chained: set[Op] = set()
    for op in ops:
        after_a_dot[op] = (
            {op} if op.kind == "dot" else set().union(*(after_a_dot.get(e, ()) for e in op.inputs))
        )
        if op.operands and (
            earlier := set().union(*(after_a_dot.get(e, ()) for e in op.operands[0]))
        ):
            chained |= earlier | {op}
    found = {op: max(1, 16 * warps // op.shape[-2]) for op in chained}
    for op in [*ops, *ops]:
        if op.kind in ("elementwise", "reduce") and (
            own := [found[e] for e in op.inputs if e in found]
        ):
            found[op] = max(own)
    return found


def _peak_registers(launch: Launch, held: dict[Op, float]) -> float:
    """A value lives until its last use, and through any loop that uses it and did not make it."""
    ops = list(ops_in(launch.body))
    place = {op: at for at, op in enumerate(ops)}
    spans = [
        (own[0], own[-1])
        for loop in _loops(launch.body)
        if (own := [place[op] for op in ops_in(loop.body)])
    ]
    alive: dict[Op, set[int]] = {op: {place[op]} for op in ops}
    for user in ops:
        for op in user.inputs:
            made, used = place[op], place[user]
            if made < used:
                ends = [last + 1 for first, last in spans if made < first <= used <= last]
                alive[op].update(range(made, max(ends, default=used)))
            elif shared := [span for span in spans if span[0] <= used and made <= span[1]]:
                alive[op].update(range(made, shared[-1][1] + 1), range(shared[-1][0], used))
    totals = [0.0] * (len(ops) + 1)
    for op, places in alive.items():
        for at in places if held[op] else ():
            totals[at] += held[op]
    return max(totals)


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
        for loop in _loops(launch.body)
    ]
    return (
        sum(map(tile_bytes, lasting & in_shared)) + max(rings, default=0) + max(passing, default=0)
    )


def resources(launch: Launch, gpu: Gpu) -> Resources:
    ops, threads, limits = list(ops_in(launch.body)), WARP * launch.warps, gpu.limits
    ahead, copies = _pipelined(launch), _copies(ops, launch.warps)
    dots = [op for op in ops if op.operands]
    in_shared = {e for op in dots for e in op.operands[1]} | {
        e for op in dots for e in op.operands[0] if e.kind == "load"
    }
    looped = {op for loop in _loops(launch.body) for op in ops_in(loop.body)}

    def held(op: Op) -> float:
        if op.kind == "store" or (op in in_shared and (op in ahead or op not in looped)):
            return 0
        size = tile_bytes(op) / (op.length if op.kind == "reduce" else 1)
        return max(1, size * copies.get(op, 1) / 4 / threads)

    live = _peak_registers(launch, {op: held(op) for op in ops})
    addresses = sum(
        tile_bytes(op) / op.access.vector_bytes / threads
        for op in looped
        if op.access and op.access.is_carried
    )
    # An operand that is narrowed for a dot is alive beside what it was made from.
    narrowed = max(
        (held(e) for op in dots for e in op.operands[0] if e not in in_shared), default=0
    )
    wanted = gpu.registers.base + live + narrowed + gpu.registers.a_copy * addresses
    most = min(
        limits.registers_a_thread, launch.most_registers or 10**9, limits.registers // threads
    )
    accumulator = max(map(held, dots), default=0)
    registers = min(most, round(wanted))
    shared = _shared_bytes(launch, ahead, in_shared, dots, looped)
    taken = _REGISTER_UNIT * ceil(min(most, (1 - _SQUEEZE) * wanted) / _REGISTER_UNIT)
    spills = max(0, round(gpu.registers.base + live - most))
    if launch.compiled:
        # A spill's cost was fitted to our count of them, and is far off with the compiler's.
        registers, shared = launch.compiled.registers, launch.compiled.shared_bytes
        spills *= launch.compiled.spills > 0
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
        copies,
        registers,
        spills,
        spilled,
        shared,
        room[tightest],
        tightest,
    )
