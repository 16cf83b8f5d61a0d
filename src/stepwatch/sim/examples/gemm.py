"""C = A @ B on the cube units: tiles of C in turn, with buffers in L1, L0A and L0B, and L0C."""

from __future__ import annotations

from itertools import cycle, product

from stepwatch import sim
from stepwatch.sim import (
    CUBE,
    FIXP,
    L0A,
    L0B,
    L0C,
    L1,
    MTE1,
    MTE2,
    Tensor,
    Tile,
    set_flag,
    wait_flag,
)
from stepwatch.sim.examples.common import check_buffers, check_sizes, clear_free, mark_free


def gemm(
    m: int = 1024,
    n: int = 1024,
    k: int = 1024,
    tile_m: int = 128,
    tile_n: int = 256,
    l1_k: int = 256,
    l0_k: int = 64,
    l1_buffers: int = 2,
    l0_buffers: int = 2,
    c_buffers: int = 1,
    dtype: str = "f16",
    persistent: bool = True,
) -> None:
    """If not `persistent`, each tile of C is a block of its own, and starts on an empty core."""
    check_sizes(m=m, n=n, k=k, tile_m=tile_m, tile_n=tile_n, l1_k=l1_k, l0_k=l0_k)
    check_buffers(8, l1_buffers=l1_buffers, l0_buffers=l0_buffers, c_buffers=c_buffers)
    a, b = Tensor((m, k), dtype, "a"), Tensor((k, n), dtype, "b")
    sum_type, c_type = ("i32", "i32") if a.dtype == "i8" else ("f32", dtype)
    c = Tensor((m, n), c_type, "c")
    if not sim.is_cube():
        return
    in_l1 = [
        (Tile(L1, (tile_m, l1_k), dtype), Tile(L1, (l1_k, tile_n), dtype))
        for _ in range(l1_buffers)
    ]
    in_l0 = [
        (Tile(L0A, (tile_m, l0_k), dtype), Tile(L0B, (l0_k, tile_n), dtype))
        for _ in range(l0_buffers)
    ]
    sums = [Tile(L0C, (tile_m, tile_n), sum_type) for _ in range(c_buffers)]
    l1_slots, l0_slots = cycle(range(l1_buffers)), cycle(range(l0_buffers))
    free_flags = ((MTE1, MTE2, l1_buffers), (CUBE, MTE1, l0_buffers), (FIXP, CUBE, c_buffers))
    for flags in free_flags:
        mark_free(*flags)

    corners = list(product(range(0, m, tile_m), range(0, n, tile_n)))
    for turn, (top, left) in enumerate(corners[sim.get_block_idx() :: sim.get_block_num()]):
        rows, cols = min(tile_m, m - top), min(tile_n, n - left)
        a_rows, b_cols, c_slot = a[top : top + rows], b[:, left : left + cols], turn % c_buffers
        c_tile = sums[c_slot][:rows, :cols]
        wait_flag(FIXP, CUBE, c_slot)
        for outer in range(0, k, l1_k):
            slot, depth = next(l1_slots), min(l1_k, k - outer)
            a1, b1 = in_l1[slot][0][:rows, :depth], in_l1[slot][1][:depth, :cols]
            wait_flag(MTE1, MTE2, slot)
            sim.TLOAD(a1, a_rows[:, outer : outer + depth])
            sim.TLOAD(b1, b_cols[outer : outer + depth])
            set_flag(MTE2, MTE1, slot)

            wait_flag(MTE2, MTE1, slot)
            for inner in range(0, depth, l0_k):
                side, part = next(l0_slots), min(l0_k, depth - inner)
                a0, b0 = in_l0[side]
                if (rows, part, cols) != (tile_m, l0_k, tile_n):
                    a0, b0 = a0[:rows, :part], b0[:part, :cols]
                wait_flag(CUBE, MTE1, side)
                sim.TEXTRACT(a0, a1, 0, inner)
                sim.TEXTRACT(b0, b1, inner, 0)
                set_flag(MTE1, CUBE, side)

                wait_flag(MTE1, CUBE, side)
                if outer + inner:
                    sim.TMATMUL_ACC(c_tile, a0, b0)
                else:
                    sim.TMATMUL(c_tile, a0, b0)
                set_flag(CUBE, MTE1, side)
            set_flag(MTE1, MTE2, slot)
        set_flag(CUBE, FIXP, c_slot)

        wait_flag(CUBE, FIXP, c_slot)
        sim.TSTORE(c[top : top + rows, left : left + cols], c_tile)
        set_flag(FIXP, CUBE, c_slot)
        if not persistent:
            sim.barrier(sim.ALL)

    for flags in free_flags:
        clear_free(*flags)
