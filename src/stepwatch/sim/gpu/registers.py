"""How many registers a thread's values need, before the compiler has been asked."""

from __future__ import annotations

from collections import defaultdict
from math import prod
from typing import NamedTuple

from stepwatch.sim.gpu.machine import Registers
from stepwatch.sim.triton.records import WARP, Launch, Op, looped_in, loops_in, ops_in


class Pressure(NamedTuple):
    """The most that have to be kept at once."""

    anywhere: float
    in_loops: float
    wanted: float  # with every load issued as early as it can be


def _lifetimes(ops: list[Op], spans: list[tuple[int, int]]) -> dict[Op, set[int]]:
    """A value lives until its last use, and through any loop that uses it and did not make it."""
    place = {op: at for at, op in enumerate(ops)}
    alive: dict[Op, set[int]] = {op: {place[op]} for op in ops}
    for user in ops:
        for op in user.inputs:
            made, used = place[op], place[user]
            if made < used:
                ends = [last + 1 for first, last in spans if made < first <= used <= last]
                alive[op].update(range(made, max(ends, default=used)))
            elif shared := [span for span in spans if span[0] <= used and made <= span[1]]:
                alive[op].update(range(made, shared[-1][1] + 1), range(shared[-1][0], used))
    return alive


def pressure(launch: Launch, held: dict[Op, float]) -> Pressure:
    """Element-wise work is done an element at a time, so whole tiles live only where work meets."""
    ops = list(ops_in(launch.body))
    place = {op: at for at, op in enumerate(ops)}
    loops = loops_in(launch.body)
    spans = [(own[0], own[-1]) for e in loops if (own := [place[op] for op in ops_in(e.body)])]
    totals: defaultdict[int, float] = defaultdict(float)
    for op, places in _lifetimes(ops, spans).items():
        for at in places if held[op] else ():
            totals[at] += held[op]
    meetings = {at for at, op in enumerate(ops) if op.kind in ("dot", "reduce")}
    meetings |= {last for _, last in spans}
    looped = {at for at in meetings if any(first <= at <= last for first, last in spans)}
    loads = (at for at, op in enumerate(ops) if op.kind == "load")
    return Pressure(
        *(
            max((totals[at] for at in places), default=0)
            for places in (meetings, looped, {*meetings, *loads})
        )
    )


def estimate(
    launch: Launch, table: Registers, live: Pressure, narrowed: float, staged: float
) -> float:
    """What the compiler would take if it had no limit. The weights are fitted to its counts.

    `narrowed` is for a dot's operand beside what it was made from, and `staged` for operands that
    pass through registers on their way from shared memory.
    """
    ops, threads = list(ops_in(launch.body)), WARP * launch.working_warps
    looped = looped_in(launch.body)
    carried = remade = once = temporary = 0.0
    for op in ops:
        each = prod(op.shape) / threads
        if op.kind == "elementwise":  # a long function is worked out for several elements at once
            temporary = max(temporary, each * min(1, op.instructions / 20))
        if op.access:
            copies = each * op.item_bytes / op.access.vector_bytes
            if op not in looped:
                once = max(once, copies)
            elif op.access.is_carried:
                carried += copies
            else:
                remade += copies
    values = 0.95 * live.anywhere + 0.71 * (live.wanted - live.anywhere) + 1.48 * temporary
    addresses = table.a_copy * (0.83 * carried + 0.12 * remade + 0.57 * once)
    return (
        table.base * (0.5 + 0.26 * bool(looped))
        + values
        + addresses
        + 0.66 * narrowed
        + 0.55 * staged
    )
