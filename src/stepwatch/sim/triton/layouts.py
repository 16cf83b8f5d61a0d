"""How Triton spreads each tile over a block's threads, and where it moves one between them."""

from __future__ import annotations

from functools import cache
from math import prod

from stepwatch.sim.triton.records import WARP, Layout, Loop, Op, ops_in

GROUP_WARPS, GROUP_ROWS, _WARP_ROWS = 4, 64, 16


@cache
def _blocked(shape: tuple[int, ...], inner: int | None, own: int, warps: int) -> Layout:
    """Threads fill the inner axis, then the rest from the first. With none, from the last."""
    rank, spare_lanes, spare_warps = len(shape), WARP, warps
    owns, lanes, across = [1] * rank, [1] * rank, [1] * rank
    for axis in sorted(range(rank), key=lambda axis: axis != inner)[:: -1 if inner is None else 1]:
        owns[axis] = min(own, shape[axis]) if axis == inner else 1
        lanes[axis] = min(spare_lanes, max(1, shape[axis] // owns[axis]))
        across[axis] = min(spare_warps, max(1, shape[axis] // owns[axis] // lanes[axis]))
        spare_lanes, spare_warps = spare_lanes // lanes[axis], spare_warps // across[axis]
    return Layout(tuple(owns), tuple(lanes), tuple(across))


def is_large(op: Op, warps: int) -> bool:
    """Whether a dot can use Hopper's asynchronous instruction, for four warps."""
    return (
        warps % GROUP_WARPS == 0
        and op.shape[-2] % GROUP_ROWS == 0
        and op.operand_type not in ("fp32", "fp64")
    )


def _chained(ops: list[Op]) -> set[Op]:
    """The dots that feed another's first operand, and those that are so fed."""
    after: dict[Op, set[Op]] = {}
    found: set[Op] = set()
    for op in ops:
        sources = op.operands[0] if op.operands else op.inputs
        earlier = set[Op]().union(*(after.get(each, ()) for each in sources))
        after[op] = {op} if op.operands else earlier
        if op.operands and earlier:
            found |= earlier | {op}
    return found


def _of_a_dot(op: Op, warps: int, is_chained: bool) -> Layout:
    """Each warp takes 16 rows, four threads to a row. Warps beyond the rows repeat others' work."""
    (rows, columns), batch, down = op.shape[-2:], (1,) * (len(op.shape) - 2), 1
    if is_large(op, warps):
        down = warps if is_chained else min(warps, rows // _WARP_ROWS)
    elif is_chained:
        down = warps if rows >= columns else 1
    else:  # each warp's part is kept near square
        for doublings in range(warps.bit_length() - 1):
            down *= 1 + (rows // down >= max(2 * _WARP_ROWS, columns * down >> doublings))
    return Layout((*batch, 1, 2), (*batch, 8, 4), (*batch, down, warps // down), is_of_a_dot=True)


def copies_of(op: Op) -> int:
    """How many warps work out each of its elements."""
    return max(1, _WARP_ROWS * op.layout.warps[-2] // op.shape[-2]) if op.layout.is_of_a_dot else 1


def _coalesce(accesses: list[Op], warps: int) -> None:
    """Loads give each thread as many neighbours as the widest access of their shape does."""
    widest: dict[object, int] = {}
    for op in accesses:
        assert op.access
        key = op.shape, op.access.inner
        widest[key] = max(widest.get(key, 1), op.access.aligned)
    for op in accesses:
        assert op.access
        own = widest[op.shape, op.access.inner] if op.kind == "load" else op.access.aligned
        own = min(own, max(1, prod(op.shape) // WARP // warps))
        op.layout = _blocked(op.shape, op.access.inner, own, warps)
        if not op.access.is_descriptor:
            op.access.vector_bytes = min(op.access.vector_bytes, own * op.item_bytes)


def lay_out(body: list[Op | Loop], warps: int) -> None:
    """A large access or a dot fixes a layout. Other work takes its input's, or is free to adapt."""
    ops, fixed = list(ops_in(body)), set[Op]()
    chained = _chained(ops)
    _coalesce([op for op in ops if op.access], warps)
    for op in ops:
        size = prod(op.shape)
        given = [each for each in op.inputs if each in fixed and each.result_size > 1]
        alike = [each for each in given if each.result_shape == op.shape == each.shape]
        if op.kind == "dot":
            op.layout = _of_a_dot(op, warps, op in chained)
        elif alike and not (op.access and size >= WARP * warps):
            op.layout = max(alike, key=lambda each: each.layout.is_of_a_dot).layout
        elif not op.access:
            near = [e for e in ops if e.access and e.shape == op.shape]
            op.layout = near[0].layout if near else _blocked(op.shape, None, 1, warps)
        if alike or op.kind == "dot" or (op.access and size >= WARP * warps):
            fixed.add(op)
        if op.kind != "dot" and size >= WARP * warps:
            # A vector that was loaded by itself lies otherwise than a row of a matrix does.
            spread = [each for each in op.spread if each in fixed and each.kind != "reduce"]
            differing = [each for each in alike if each.layout != op.layout]
            op.converts = (*differing, *(e for e in spread if not e.layout.is_of_a_dot))
    _repeat(ops, fixed)


def _repeat(ops: list[Op], fixed: set[Op]) -> None:
    """Rather than move a small vector, each thread loads and works out the parts that it needs."""
    for op in reversed(ops):
        for each in op.inputs:
            if each in fixed or each.kind not in ("load", "elementwise"):
                continue
            if shape := op.spread.get(each):
                threads = map(prod, zip(op.layout.lanes[::-1], op.layout.warps[::-1], strict=True))
                parts = (max(1, n / among) for n, among in zip(shape[::-1], threads, strict=False))
                each.repeated = max(each.repeated, prod(parts))
            elif op.kind == "elementwise" and each.result_size == op.result_size:
                each.repeated = max(each.repeated, op.repeated)
