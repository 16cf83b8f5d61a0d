"""What the assembler does to a block's instructions: it hoists loads, and fuses arithmetic."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from stepwatch.sim.triton.records import Loop, Op


def _is_a_wall(item: Op | Loop) -> bool:
    """No load moves over a store, which may be to the same place, or to before
    the threads meet."""
    return isinstance(item, Loop) or item.kind in ("store", "dot", "reduce")


def in_issue_order(body: list[Op | Loop]) -> Iterator[Op | Loop]:
    for is_a_wall, items in groupby(body, _is_a_wall):
        if is_a_wall:
            yield from items
            continue
        trips: dict[Op, int] = {}  # to memory, before it can start
        for op in items:
            assert isinstance(op, Op)
            earlier = (trips[e] + (e.kind == "load") for e in op.inputs if e in trips)
            trips[op] = max(earlier, default=0)
        yield from sorted(trips, key=trips.__getitem__)


def fused(ops: list[Op]) -> set[Op]:
    """The products that are only added to something. An addition takes in one."""
    users: defaultdict[Op, list[Op]] = defaultdict(list)
    for op in ops:
        for each in op.inputs:
            users[each].append(op)
    taken = {
        user: op
        for op in ops
        if op.name in ("mul", "truediv", "fdiv") and len(users[op]) == 1
        if (user := users[op][0]).name in ("add", "sub", "sum") and user.shape == op.shape
    }
    return set(taken.values())
