"""c = a + b on the vector units, with loads and stores hidden behind each other."""

from __future__ import annotations

from stepwatch import sim
from stepwatch.sim import MTE2, MTE3, UB, VEC, Tensor, Tile, set_flag, wait_flag
from stepwatch.sim.examples.common import (
    check_buffers,
    check_sizes,
    clear_free,
    mark_free,
    vector_share,
)


def add(n: int = 1 << 22, tile: int = 8192, buffers: int = 2, dtype: str = "f16") -> None:
    check_sizes(n=n, tile=tile)
    check_buffers(8, buffers=buffers)
    a, b, c = (Tensor(n, dtype, name) for name in "abc")
    if not sim.is_vector():
        return
    tiles = [[Tile(UB, tile, dtype) for _ in range(3)] for _ in range(buffers)]
    mark_free(VEC, MTE2, buffers)
    mark_free(MTE3, VEC, buffers)
    for turn, start in enumerate(vector_share(n, tile)):
        slot, part = turn % buffers, slice(start, start + tile)
        x, y, z = (each[: min(tile, n - start)] for each in tiles[slot])

        wait_flag(VEC, MTE2, slot)
        sim.TLOAD(x, a[part])
        sim.TLOAD(y, b[part])
        set_flag(MTE2, VEC, slot)

        wait_flag(MTE2, VEC, slot)
        wait_flag(MTE3, VEC, slot)
        sim.TADD(z, x, y)
        set_flag(VEC, MTE2, slot)
        set_flag(VEC, MTE3, slot)

        wait_flag(VEC, MTE3, slot)
        sim.TSTORE(c[part], z)
        set_flag(MTE3, VEC, slot)
    clear_free(VEC, MTE2, buffers)
    clear_free(MTE3, VEC, buffers)
