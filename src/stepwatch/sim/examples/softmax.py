"""Softmax along rows, in place in one buffer a tile."""

from __future__ import annotations

from stepwatch import sim
from stepwatch.sim import MTE2, MTE3, UB, VEC, Tensor, Tile, barrier, set_flag, wait_flag
from stepwatch.sim.examples.common import (
    check_buffers,
    check_sizes,
    clear_free,
    mark_free,
    vector_share,
)


def softmax(
    rows: int = 4096, cols: int = 1024, tile_rows: int = 8, buffers: int = 3, dtype: str = "f32"
) -> None:
    check_sizes(rows=rows, cols=cols, tile_rows=tile_rows)
    check_buffers(8, buffers=buffers)
    x, y = (Tensor((rows, cols), dtype, name) for name in "xy")
    if not sim.is_vector():
        return
    tiles = [
        (Tile(UB, (tile_rows, cols), dtype), Tile(UB, (tile_rows, 1), dtype))
        for _ in range(buffers)
    ]
    mark_free(MTE3, MTE2, buffers)
    for turn, start in enumerate(vector_share(rows, tile_rows)):
        slot, part = turn % buffers, slice(start, start + tile_rows)
        values, a_row = (each[: min(tile_rows, rows - start), :] for each in tiles[slot])

        wait_flag(MTE3, MTE2, slot)
        sim.TLOAD(values, x[part])
        set_flag(MTE2, VEC, slot)

        wait_flag(MTE2, VEC, slot)
        sim.TROWMAX(a_row, values)
        barrier(VEC)
        sim.TROWEXPANDSUB(values, values, a_row)
        barrier(VEC)
        sim.TEXP(values, values)
        barrier(VEC)
        sim.TROWSUM(a_row, values)
        barrier(VEC)
        sim.TROWEXPANDDIV(values, values, a_row)
        set_flag(VEC, MTE3, slot)

        wait_flag(VEC, MTE3, slot)
        sim.TSTORE(y[part], values)
        set_flag(MTE3, MTE2, slot)
    clear_free(MTE3, MTE2, buffers)
